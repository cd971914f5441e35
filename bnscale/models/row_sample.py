"""A bounded random sample of a table's rows, held by one worker, and regression features of its columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale._utils.progress import log
from bnscale._utils.random import create_rng
from bnscale.io.dataset import Shard
from bnscale.models.additive import Term
from bnscale.models.datasets import ShardedTable
from bnscale.models.encoding import encode_rows
from bnscale.models.fitting.fit import discover_states, require_columns
from bnscale.models.fitting.initialization import initialize_network
from bnscale.models.fitting.terms import choose_knots, get_state_values
from bnscale.models.network import Network
from bnscale.models.rows import EncodedRows, concatenate_rows, find_missing, make_unobserved_rows
from bnscale.models.units import UnitTransform
from bnscale.parallel.executor import Future

MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_CELLS = 20_000_000


@dataclass(frozen=True)
class RowSample:
    network: Network  # without edges: it only defines the kinds, states and transforms
    rows: EncodedRows
    groups: Int32Array | None
    regimes: Int32Array | None
    targets: Sequence[Sequence[str]]  # the intervened variables of each regime

    def get_column(self, name: str) -> np.ndarray:
        """Return the state codes or floats of the variable `name`."""
        return self.rows.get_column(self.network, name)

    def get_numbers(self, name: str) -> FloatArray:
        """Return the values of `name`, which must not be missing. States count as the numbers that they spell."""
        node = self.network.discrete.get(name)
        return get_state_values(node)[self.get_column(name)] if node else self.get_column(name)

    def find_usable_rows(self, observed: Collection[str], unperturbed: Collection[str]) -> BoolArray:
        """Return where all of `observed` have values and none of `unperturbed` was intervened on."""
        mask = ~np.any([find_missing(self.get_column(name)) for name in observed], axis=0)
        if self.regimes is not None:
            mask &= np.array([set(names).isdisjoint(unperturbed) for names in self.targets])[self.regimes]
        return mask

    def select_rows(self, mask: BoolArray) -> "RowSample":
        """Return the rows in `mask`."""
        if mask.all():
            return self
        groups, regimes = (None if labels is None else labels[mask] for labels in (self.groups, self.regimes))
        return replace(self, rows=self.rows.select(mask), groups=groups, regimes=regimes)


def submit_row_sample(
    data: ShardedTable, names: Sequence[str], kinds: Mapping[str, str], transforms: Mapping[str, UnitTransform]
) -> Future[RowSample]:
    """Sample the columns `names` of `data`, after `transforms`. `kinds` has those declared discrete or continuous."""
    require_columns(names, data)
    states, executor = discover_states(names, kinds, data), data.executor
    network = initialize_network(dict.fromkeys(names, ()), states, dict.fromkeys(names, (0.0, 1.0)))
    network.transforms = {name: transforms[name] for name in network.continuous if name in transforms}
    fraction = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(names)) / data.row_count
    if fraction < 1:
        log.info("using a random sample of about %s rows", f"{round(fraction * data.row_count):,}")
    shared, labels = executor.broadcast_value(network), zip_longest(data.shards, data.groups, data.regimes)
    calls = [(shared, fraction, index, *shard_labels) for index, shard_labels in enumerate(labels)]
    return executor.submit(_join_samples, shared, data.targets, list(executor.map_tasks(_sample_shard, calls)))


def compute_numeric_features(values: FloatArray, reference: FloatArray, is_curved: bool) -> FloatArray:
    """Return features of `values` in columns: a spline basis if `is_curved`, with knots or scale from `reference`."""
    if is_curved and len(knots := choose_knots(reference)) > 2:
        return Term("", np.zeros(len(knots)), knots=knots).compute_effect(values, np.eye(len(knots)))[1:].T
    return ((values - reference.mean()) / (reference.std() or 1.0))[:, None]


def encode_indicators(codes: np.ndarray, count: int) -> FloatArray:
    """Return a column for each of `count` codes, which is 1 where `codes` has it."""
    return (codes[:, None] == np.arange(count)).astype(np.float64)


def multiply_columns(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the product of each column of `first` with each column of `second`."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), first.shape[1] * second.shape[1])


def sum_by_group(values: FloatArray, groups: IntArray | Int32Array) -> FloatArray:
    """Return the sums of the rows of `values` for each of `groups`, which are numbered from 0."""
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def _sample_shard(network: Network, fraction: float, index: int, shard: Shard, *labels: Any) -> tuple[Any, ...]:
    rng, parts, masks = create_rng(1, "row sample", index), [make_unobserved_rows(network, 0)], [np.zeros(0, np.bool_)]
    for batch in shard.iter_batches(network.measured):
        masks.append(rng.random(batch.num_rows) < fraction)
        parts.append(encode_rows(network, batch, network.measured).select(masks[-1]))
    return concatenate_rows(parts), *(None if array is None else array[np.concatenate(masks)] for array in labels)


def _join_samples(network: Network, targets: Sequence[Sequence[str]], parts: Sequence[tuple[Any, ...]]) -> RowSample:
    rows, *labels = zip(*parts, strict=True)
    groups, regimes = (None if arrays[0] is None else np.concatenate(arrays) for arrays in labels)
    return RowSample(network, concatenate_rows(rows), groups, regimes, targets)
