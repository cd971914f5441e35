"""Fitted preprocessing as a value: it can be saved, loaded and applied to new rows without the training data."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Dataset, Shard, is_number
from bnscale.io.readers.dataframe import convert_frame_to_arrow
from bnscale.io.table_shard import TableShard
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.annotations import read_shard_columns
from bnscale.preprocessing.covariates import encode_covariates
from bnscale.preprocessing.normalization import BinomialThinning, CountRecovery, DepthScaler, DetectionDepth
from bnscale.preprocessing.pipeline import TransformedShard, TransformPipeline
from bnscale.preprocessing.serialization import deserialize_fields, serialize_fields
from bnscale.preprocessing.shards import CodedShard, LabeledShard, Levels

MAX_LOG_EXPRESSION = 20.0


@dataclass(frozen=True)
class FittedPreprocessing:
    """The mapping from a row of the user's table to a row of the run's variables.

    Shuffling, lags and imputation are not part of it. A missing value stays missing, and an unseen level of a discrete
    variable becomes missing. An unseen covariate level gets the frequency-weighted mean effect of the training levels.
    Count normalization adds noise that is seeded by the row's position in the table.
    """

    output_names: Sequence[str]
    levels: Levels = field(default_factory=dict)  # of the discrete inputs; empty if the table is used unchanged
    labels: Levels = field(default_factory=dict)  # of the discrete outputs, including discretized variables
    pipeline: TransformPipeline = field(default_factory=TransformPipeline)

    @property
    def input_names(self) -> list[str]:
        """The required columns: the variables, other columns that contribute to the depth, and the covariates."""
        return list(dict.fromkeys([*self.output_names, *self.pipeline.input_names, *self.pipeline.covariate_names]))

    def to_bytes(self) -> bytes:
        """Return a zip file of JSON and .npy arrays. Equal values give equal bytes."""
        return serialize_fields(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FittedPreprocessing":
        """Load `data` that `to_bytes` returned, in this release or an earlier one."""
        return deserialize_fields(cls, data)

    def transform_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the `output_names` columns for the rows of `frame`, with its index. Other columns are ignored."""
        inputs = frame.loc[:, frame.columns.map(str).isin(self.input_names)]
        table = convert_frame_to_arrow(inputs, preserve_index=False)
        schema = self._build_output_schema(table.schema)
        if not len(frame):
            return schema.empty_table().to_pandas()
        batches = self._transform_shard(TableShard(table), 0).iter_batches(self.output_names)
        return pa.Table.from_batches(batches).to_pandas(ignore_metadata=True).set_axis(frame.index)

    def transform_dataset(self, dataset: Dataset, executor: Executor) -> Dataset:
        """Return `dataset` with the `output_names` columns. Its shards, on `executor`, transform rows when read."""
        schema = self._build_output_schema(pa.schema([*dataset.annotations, *dataset.schema]))
        shared, calls = executor.broadcast_value(self), zip(dataset.shards, dataset.shard_offsets, strict=True)
        shards = [executor.submit(FittedPreprocessing._transform_shard, shared, *call) for call in calls]
        fingerprint = hashlib.sha256(dataset.fingerprint.encode() + self.to_bytes()).hexdigest()
        return Dataset(schema, shards, dataset.shard_row_counts, fingerprint)

    def check_units(self, values: FloatArray) -> None:
        """Raise InputError if the rows `values` of the numeric inputs are clearly not in the training units."""
        steps = {type(transform): transform for transform in self.pipeline.transforms}
        values = values[np.isfinite(values) & (values != 0)]
        if not len(values) or steps.keys().isdisjoint([DepthScaler, BinomialThinning, DetectionDepth]):
            return
        is_integer, recovery = (values == values.round()).all(), steps.get(CountRecovery)
        is_logarithmic = isinstance(recovery, CountRecovery) and recovery.log_base > 0
        is_raw = recovery is None and DetectionDepth not in steps
        if (values < 0).mean() > 0.1:
            found = "scaled values"
        elif is_integer and not is_raw and (is_logarithmic or recovery is None):
            found = "raw counts"
        elif is_raw and not is_integer and values.max() < MAX_LOG_EXPRESSION:
            found = "log-normalized values"
        else:
            return
        expected = "raw counts" if is_raw else "normalized values"
        raise InputError(f"The run was fitted to {expected}, but the data has {found}. Select them with data.layer.")

    def _transform_shard(self, shard: Shard, first_row: int) -> Shard:
        covariates, pipeline = None, self.pipeline
        if pipeline.covariates:
            table = read_shard_columns(shard, pipeline.covariate_names).to_pandas(ignore_metadata=True)
            covariates = encode_covariates(pipeline.covariates, table)
        shard = CodedShard(shard, self.levels) if self.levels else shard
        shard = TransformedShard(shard, first_row, pipeline, covariates) if pipeline.output_names else shard
        return LabeledShard(shard, self.labels) if self.labels else shard

    def _build_output_schema(self, input_schema: pa.Schema) -> pa.Schema:
        types = dict(zip(input_schema.names, input_schema.types, strict=True))
        if absent := [name for name in self.input_names if name not in types]:
            raise InputError(f"The data lacks columns that the preprocessing needs: {format_name_list(absent)}.")
        for name in self.pipeline.input_names:
            if not (is_number(types[name]) or pa.types.is_null(types[name])):
                raise InputError(f"Column {name!r} has type {types[name]}, but was numeric in the training data.")
        if self.labels or self.pipeline.output_names:
            types = {name: pa.array(self.labels[name]).type if name in self.labels else pa.float64() for name in types}
        return pa.schema([(name, types[name]) for name in self.output_names])
