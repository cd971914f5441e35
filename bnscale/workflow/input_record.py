"""The `input` entry of run.json: which part of the data a job read, and which regulators it found there."""

from typing import Any

from bnscale.config.loader import Config
from bnscale.io.dataset import Dataset
from bnscale.io.lists import read_names
from bnscale.preprocessing.dataset_spec import DatasetSpec


def build_input_record(config: Config, dataset: Dataset, spec: DatasetSpec) -> dict[str, Any]:
    """Describe how `config` selected the variables of `spec` from `dataset`."""
    variables = set(spec.current_names)
    annotations = [name for name in dataset.annotations.names if not name.startswith("__index_level_")]
    record: dict[str, Any] = {
        **dataset.reader_choices,
        "columns": len(dataset.schema),
        "annotations": [name for name in annotations if name not in variables],
    }
    if config.knowledge.regulators is not None:
        listed = read_names(config.knowledge.regulators, variables)
        record |= {
            "listed_regulators": len(listed),
            "unmatched_regulators": [name for name in listed if name not in variables],
        }
    return record
