"""Locates and reads the columns that the `annotations` settings name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import Int32Array
from bnscale.config.preprocessing import AnnotationSettings
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.annotations import move_to_annotations
from bnscale.io.dataset import CELLS_PER_BATCH, Dataset, Shard, is_text, split_range
from bnscale.io.missing import warn_of_suspect_levels
from bnscale.parallel.executor import Executor

MIN_RECOMMENDED_GROUPS = 8
EncodedLabels = tuple[list[Any], np.ndarray]  # the labels, and each row's index into them


def apply_annotation_roles(dataset: Dataset, settings: AnnotationSettings) -> Dataset:
    """Move the columns that `settings` name to the annotations of `dataset`, and append the nodes to its variables."""
    roles = _get_columns_by_role(settings)
    if not any(roles.values()):
        return dataset
    annotations = dataset.annotations.names
    known = dict.fromkeys([*annotations, *dataset.schema.names])
    for role, columns in roles.items():
        if unknown := [name for name in columns if name not in known]:
            hint = f"The annotations are {format_name_list(annotations, 12)}."
            raise InputError(
                f"annotations.{role} names {format_name_list(unknown)}, not among the annotation or data columns."
                f"{format_suggestion(unknown[0], known)} {hint if annotations else 'Is data.samples set?'}"
            )
    dataset = move_to_annotations(dataset, list_role_columns(settings))
    return replace(dataset, schema=pa.schema([*dataset.schema, *map(dataset.annotations.field, settings.nodes)]))


def list_role_columns(settings: AnnotationSettings) -> list[str]:
    """Return the columns to which `settings` give a role."""
    return [name for columns in _get_columns_by_role(settings).values() for name in columns]


def read_annotations(dataset: Dataset, settings: AnnotationSettings, executor: Executor) -> pd.DataFrame:
    """Read the columns that `settings` name, except the nodes. Text becomes sorted categories."""
    roles = _get_columns_by_role(settings)
    columns = list(dict.fromkeys(name for role in roles if role != "nodes" for name in roles[role]))
    if not columns:
        return pd.DataFrame()
    types = {name: dataset.annotations.field(name).type for name in columns}
    categorical = [name for name in columns if is_text(types[name]) or pa.types.is_dictionary(types[name])]
    others, parts = [name for name in columns if name not in categorical], dict[str, Any]()
    if others:
        tables = executor.gather([executor.submit(read_shard_columns, shard, others) for shard in dataset.shards])
        table = pa.concat_tables(tables, promote_options="permissive")
        for name, column in table.to_pandas(ignore_metadata=True).items():
            parts[name] = column.astype(float) if pa.types.is_decimal(table[name].type) else column
    if categorical:
        shards = executor.gather([executor.submit(_encode_labels, shard, categorical) for shard in dataset.shards])
        for name, batches in zip(categorical, zip(*chain(*shards), strict=True), strict=True):
            parts[name] = _join_labels(batches)
            if name not in settings.interventions:  # targets and controls are matched in any letter case
                warn_of_suspect_levels({name: parts[name].categories})
    return pd.DataFrame({name: parts[name] for name in columns}, copy=False)


def read_shard_columns(shard: Shard, columns: Sequence[str]) -> pa.Table:
    """Read all rows of `columns` from `shard`, with dictionaries decoded."""
    tables = []
    for batch in shard.iter_batches(columns):
        arrays = [array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in batch.columns]
        tables.append(pa.table(arrays, names=list(columns)))
    return pa.concat_tables(tables, promote_options="permissive")


def format_label(label: object) -> str | None:
    """Return `label` as stripped text, the same for 2 and 2.0, or None if it is missing or empty."""
    if pd.isna(label):
        return None
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip() or None


def assign_groups(labels: pd.DataFrame) -> tuple[Int32Array, str]:
    """Return each row's index among the sorted combinations of `labels`, and a note."""
    for name, is_missing in labels.isna().items():
        if is_missing.any():
            raise InputError(
                f"annotations.groups: {name!r} is empty in {is_missing.sum():,} rows (first in row "
                f"{is_missing.idxmax() + 1:,}). Give every row a label."
            )
    groups, columns = number_combinations(labels)[0], format_name_list(labels)
    if (group_count := int(groups.max()) + 1) < 2:
        raise InputError(f"annotations.groups: all rows have the same {columns}. Name another column, or unset it.")
    note = f"Assigned the rows to {group_count:,} groups by {columns}."
    if group_count < MIN_RECOMMENDED_GROUPS:
        note += f" Fewer than {MIN_RECOMMENDED_GROUPS} groups give few distinct bags and coarse bagged probabilities."
    return groups, note


def number_combinations(labels: pd.DataFrame) -> tuple[Int32Array, pd.DataFrame]:
    """Return each row's index among the sorted distinct rows of `labels`, and those rows."""
    first = labels.iloc[:, 0]
    if labels.shape[1] > 1 or first.dtype != "category":
        indices = labels.groupby(list(labels), observed=True, dropna=False).ngroup().to_numpy(np.int32)
    else:  # grouping takes 24 bytes for each row; missing values, with code -1, go last
        is_used = np.zeros(len(first.cat.categories) + 1, bool)
        is_used[codes := first.array.codes] = True
        indices = (np.cumsum(is_used) - 1).astype(np.int32)[codes]
    rows = np.zeros(int(indices.max()) + 1, np.int64)
    for chunk in split_range(len(indices), CELLS_PER_BATCH):
        rows[indices[chunk]] = np.arange(chunk.start, chunk.stop)
    return indices, labels.iloc[rows]


def _get_columns_by_role(settings: AnnotationSettings) -> dict[str, list[str]]:
    roles = ("covariates", "nodes", "groups", "interventions", "series")
    times = [settings.time] if settings.time and isinstance(settings.time, str) else list(settings.time or [])
    return {role: getattr(settings, role) for role in roles} | {"time": times}


def _encode_labels(shard: Shard, columns: Sequence[str]) -> list[list[EncodedLabels]]:
    """Return the `columns` of each batch of `shard`. Labels are stripped, and an empty or unused one is None."""

    def encode_column(column: pa.Array) -> EncodedLabels:
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        labels = [label.strip() or None if isinstance(label, str) else label for label in column.dictionary.to_pylist()]
        codes = column.indices.cast(pa.int64()).fill_null(len(labels)).to_numpy()
        counts = np.bincount(codes, minlength=len(labels) + 1)
        used = [label if count else None for label, count in zip([*labels, None], counts, strict=True)]
        return used, codes.astype(np.min_scalar_type(len(labels)))

    return [list(map(encode_column, batch.columns)) for batch in shard.iter_batches(columns)]


def _join_labels(batches: Sequence[EncodedLabels]) -> pd.Categorical:
    indices, categories = pd.factorize(np.array([label for part in batches for label in part[0]], object), sort=True)
    indices = indices.astype(np.min_scalar_type(-len(categories) - 1))
    mappings = np.split(indices, np.cumsum([len(labels) for labels, _ in batches])[:-1])
    codes = np.concatenate([mapping.take(codes) for mapping, (_, codes) in zip(mappings, batches, strict=True)])
    return pd.Categorical.from_codes(codes, categories)
