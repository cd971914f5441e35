"""Time series as a lagged network: edges run from earlier to current values, so feedback needs no cycle."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale._utils.progress import log
from bnscale.config.knowledge import KnowledgeSettings
from bnscale.config.preprocessing import AnnotationSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.constraints import FORBIDDEN, EdgeConstraints
from bnscale.io.dataset import CELLS_PER_BATCH, Dataset, Shard
from bnscale.io.lists import read_edge_table
from bnscale.parallel.executor import Executor
from bnscale.preprocessing.knowledge import build_constraints, get_variable_indices
from bnscale.preprocessing.shards import NumericShard, iter_row_batches

LagOrigins = Mapping[str, tuple[str, int]]  # for each lagged copy, its variable and its lag


@dataclass(frozen=True)
class LaggedShard(NumericShard):
    origins: LagOrigins
    windows: IntArray  # shape (rows, lags + 1): the source row of each output row, and its predecessors
    first_rows: Sequence[int]
    inner: Sequence[Shard]  # the source shards that hold those rows

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        names, lags = zip(*(self.origins.get(name, (name, 0)) for name in columns), strict=True)
        source_columns, distinct = pd.factorize(np.array(names, object))
        by_lag = {lag: np.flatnonzero(np.array(lags) == lag) for lag in set(lags)}
        output = np.empty((len(self.windows), len(columns)), order="F")
        for shard, first_row in zip(self.inner, self.first_rows, strict=True):
            for batch in iter_row_batches(shard, first_row, distinct.tolist()):
                for lag, lag_columns in by_lag.items():
                    offsets = self.windows[:, lag] - batch.row_indices[0]
                    rows = np.flatnonzero((offsets >= 0) & (offsets < len(batch.values)))
                    output[np.ix_(rows, lag_columns)] = batch.values[np.ix_(offsets[rows], source_columns[lag_columns])]
        yield output


def build_lagged_constraints(
    settings: KnowledgeSettings, names: Sequence[str], annotations: AnnotationSettings, max_parents: int
) -> tuple[LagOrigins, EdgeConstraints]:
    """Return the lagged copies that may be parents, and the constraints for `names` followed by those copies.

    A forbidden edge is forbidden at every lag; a required edge or an edge prior applies at lag 1. The variables
    `annotations.nodes` are not lagged: they act within their row.
    """
    unlagged = build_constraints(settings.model_copy(update={"required": []}), names, max_parents)
    nodes, index_of = unlagged.nodes, {name: index for index, name in enumerate(names)}
    required = read_edge_table(settings.required)[0] if isinstance(settings.required, str) else settings.required
    get_variable_indices((name for pair in required for name in pair), index_of, "knowledge.required")
    parents = [name for name, is_parent in zip(names, nodes["may_be_parent"], strict=True) if is_parent]
    copies = {
        name: [name] if name in annotations.nodes else [f"{name} (t-{lag + 1})" for lag in range(annotations.lags)]
        for name in sorted({*parents, *(source for source, _ in required)}, key=index_of.__getitem__)
    }
    origins = {copy: (name, lag) for name in copies for lag, copy in enumerate(copies[name], start=1) if copy != name}
    if collisions := [copy for copy in origins if copy in index_of]:
        raise InputError(f"Columns {format_name_list(collisions)} collide with the lagged variables. Rename them.")
    pairs = [(names[source], names[target], log_odds) for source, target, log_odds in unlagged.pairs.tolist()]
    tiers = [np.array(names, object)[nodes["tier"] == tier] for tier in range(len(settings.tiers))]
    lagged = KnowledgeSettings(
        regulators=[copy for name in parents for copy in copies[name]],
        roots=[*(names[index] for index in np.flatnonzero(~nodes["may_be_child"]).tolist()), *origins],
        tiers=[[copy for name in tier for copy in {name, *copies.get(name, ())}] for tier in tiers],
        required=[(copies[source][0], target) for source, target in required],
        edge_priors=[
            (copy, target, expit(log_odds))
            for source, target, log_odds in pairs
            for copy in copies.get(source, [])[: None if log_odds == FORBIDDEN else 1]
        ],
    )
    return origins, build_constraints(lagged, [*names, *origins], max_parents)


def find_lag_sources(names: Sequence[str], may_be_child: BoolArray) -> IntArray:
    """Return, for each of `names`, the index of the variable of which it is a lagged copy, or else its own index.

    The copies are the trailing variables that have the names of `build_lagged_constraints` and not `may_be_child`.
    """
    index_of, sources = {name: index for index, name in enumerate(names)}, np.arange(len(names))
    for index in reversed(range(len(names))):
        match = re.fullmatch(r"(.*) \(t-\d+\)", names[index], re.DOTALL)
        if may_be_child[index] or not match or index_of.get(match[1], index) >= index:
            break
        sources[index] = index_of[match[1]]
    return sources


def find_windows(series: Int32Array, times: pd.Series | pd.DataFrame, lags: int) -> tuple[IntArray, list[str]]:
    """Return each row that has `lags` predecessors in its `series`, followed by them (latest first), and notes.

    Each column of `times` is a branch of a trajectory, and is missing in the rows of other branches. A row that
    branches share is used once, with its predecessors in the first of them.
    """
    branches = [_link_rows(series, _to_timestamps(column), lags) for _, column in pd.DataFrame(times).items()]
    windows = np.concatenate([branch.windows for branch in branches])
    windows = windows[np.sort(np.unique(windows[:, 0], return_index=True)[1])]
    if len(windows) < 2:
        raise InputError(
            f"Only {len(windows)} rows have {lags} predecessors in their series; a network needs at least 2. "
            "Check annotations.series, annotations.time and annotations.lags."
        )
    series_count = sum(len(np.unique(series[branch.windows[:, 0]])) for branch in branches)
    notes = [f"Built {len(windows):,} lagged rows from {series_count:,} series (lags={lags})."]
    if unused_count := len(times) - len(np.unique(np.concatenate([branch.used_rows for branch in branches]))):
        notes.append(f"Dropped rows that lack a time or a series, or whose series is too short ({unused_count:,}).")
    steps = np.concatenate([branch.steps for branch in branches])
    if not np.isclose(steps.min(), steps.max(), rtol=0.01, atol=0):
        notes.append(f"Time steps range from {steps.min():g} to {steps.max():g}; each counts as one lag.")
    if tied_count := sum(branch.tied_count for branch in branches):
        notes.append(f"Paired {tied_count:,} rows that tie in time with rows of the previous time, in file order.")
    if tied_count > len(steps):
        log.warning(
            "%s rows share only %s time steps, so lagged edges mostly reflect the mean at each time and their "
            "probabilities are too high; if the rows are replicates, add the column that identifies them to "
            "annotations.series", f"{len(windows):,}", f"{len(steps):,}",
        )  # fmt: skip
    return windows, notes


class _Branch(NamedTuple):
    windows: IntArray
    used_rows: IntArray  # the rows of the series that have a window
    steps: FloatArray  # between the distinct times of each series
    tied_count: int  # rows that repeat an earlier row's series and time


def _link_rows(series: Int32Array, timestamps: FloatArray, lags: int) -> _Branch:
    """Link each row to a row at the previous time of its series. Tied rows are spread evenly over those rows."""
    valid_rows = np.flatnonzero(~np.isnan(timestamps) & (series >= 0))
    order = valid_rows[np.lexsort((timestamps[valid_rows], series[valid_rows]))]
    is_new_series = np.diff(series[order], prepend=-1) != 0
    is_new_time = is_new_series | (np.diff(timestamps[order], prepend=np.nan) != 0)
    # A time point is a run of tied rows in `order`.
    starts, points = np.flatnonzero(is_new_time), np.cumsum(is_new_time) - 1
    sizes, point_series = np.diff(starts, append=len(order)), series[order[starts]]
    ends = np.flatnonzero((points >= lags) & (point_series[np.maximum(points - lags, 0)] == series[order]))
    earlier = points[ends, None] - np.arange(lags + 1)
    ranks = (ends - starts[points[ends]])[:, None] * sizes[earlier] // sizes[earlier[:, :1]]
    is_used = np.isin(series[order], series[order[ends]])
    steps = np.diff(timestamps[order[starts]])[(~is_new_series & is_used)[starts[1:]]]
    return _Branch(order[starts[earlier] + ranks], order[is_used], steps, int(np.sum(is_used & ~is_new_time)))


def lag_dataset(dataset: Dataset, origins: LagOrigins, windows: IntArray, executor: Executor) -> Dataset:
    """Return `dataset` with a row for each of the `windows`. The caller sets the schema."""
    step = max(4 * CELLS_PER_BATCH // (len(dataset.schema) + len(origins)), 1024)
    shard_windows = np.split(windows, range(step, len(windows), step))
    shared, first_rows = executor.broadcast_value(dict(origins)), np.array(dataset.shard_offsets)
    shards = []
    for chunk in shard_windows:
        indices = np.unique(first_rows.searchsorted(chunk, side="right") - 1)
        inner = [dataset.shards[index] for index in indices]
        shards.append(executor.submit(_make_lagged_shard, shared, chunk, first_rows[indices], *inner))
    return replace(dataset, shards=shards, shard_row_counts=[len(chunk) for chunk in shard_windows])


def _make_lagged_shard(origins: LagOrigins, windows: IntArray, first_rows: Sequence[int], *inner: Shard) -> LaggedShard:
    return LaggedShard(origins, windows, first_rows, inner)


def _to_timestamps(times: pd.Series) -> np.ndarray:
    if times.dtype.kind in "mM":
        return (times - times.min()).dt.total_seconds().to_numpy()
    numbers = pd.to_numeric(times.astype(object), errors="coerce").to_numpy(np.float64)
    if (is_invalid := times.notna() & np.isnan(numbers)).any():
        dates = pd.to_datetime(times.astype(object), errors="coerce", format="ISO8601", utc=True)
        if dates.count() == times.count():
            return _to_timestamps(dates)
        raise InputError(
            f"annotations.time: {times.name!r} must hold numbers or dates, not "
            f"{format_name_list(map(str, times[is_invalid].unique()), 3)}. Use one unit, without a unit suffix."
        )
    return np.where(np.isinf(numbers), np.nan, numbers)  # scanpy gives unreachable cells an infinite pseudotime
