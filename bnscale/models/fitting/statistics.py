"""The sufficient statistics of a network's families: observed sums, and expected sums where values are missing.

A row in which a variable was set by an intervention does not count for that variable's parameters.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array
from bnscale.models.additive import Additive, Logistic
from bnscale.models.cpd import Columns
from bnscale.models.fitting.logistic import compute_information
from bnscale.models.inference.continuous import GaussianBlock
from bnscale.models.inference.exact import ExactInference
from bnscale.models.network import UNOBSERVED, Discrete, Gaussian, Network, Node, remove_incoming_edges
from bnscale.models.rows import EncodedRows, compute_cell_indices, find_missing
from bnscale.stats.contingency import count_table
from bnscale.stats.gram import make_full_slice
from bnscale.stats.grouped import GroupedGramStatistic

SumsByNode = Mapping[str, FloatArray]  # each node's counts, moments or information; 0 if absent


@dataclass(frozen=True)
class TrainingBatch:
    rows: EncodedRows
    regimes: Int32Array | None = None  # by row
    targets: Sequence[Sequence[str]] = ((),)  # the intervened variables of each regime

    def select(self, mask: BoolArray) -> "TrainingBatch":
        if mask.all():
            return self
        return TrainingBatch(self.rows.select(mask), None if self.regimes is None else self.regimes[mask], self.targets)

    def copy(self) -> "TrainingBatch":
        return TrainingBatch(EncodedRows(self.rows.codes.copy(), self.rows.values.copy()), self.regimes, self.targets)

    def iter_regimes(self) -> Iterator[tuple[BoolArray, Sequence[str]]]:
        """Yield each regime's row mask, which may be a scalar, and its intervened variables."""
        if self.regimes is None:
            yield np.ones((), np.bool_), ()
            return
        for regime in np.unique(self.regimes):
            yield self.regimes == regime, self.targets[regime]

    def split_by_regime(self) -> Iterator[tuple[EncodedRows, Sequence[str]]]:
        return ((self.select(mask).rows, targets) for mask, targets in self.iter_regimes())


@dataclass(frozen=True)
class FamilySums:
    complete: SumsByNode = field(default_factory=dict)  # of the rows without missing values
    incomplete: SumsByNode = field(default_factory=dict)  # of the others: their observed families, or expectations
    incomplete_row_count: int = 0
    log_likelihood: float = 0.0  # of the incomplete rows; only the E step computes it

    def __add__(self, other: "FamilySums") -> "FamilySums":
        sums = add_sums(self.complete, other.complete), add_sums(self.incomplete, other.incomplete)
        row_count = self.incomplete_row_count + other.incomplete_row_count
        return FamilySums(*sums, row_count, self.log_likelihood + other.log_likelihood)


class FamilyStatistic:
    """The `Statistic` of the observed sums. Batches refer to the network, so that it is sent to each worker once."""

    def __init__(self, network: Network) -> None:
        self._byte_count = 2 * sum(_make_zero_sums(network, node).nbytes for node in network.nodes.values())

    def chunk(self, batches: Iterable[tuple[Network, TrainingBatch]]) -> FamilySums:
        return sum(starmap(compute_observed_sums, batches), FamilySums())

    def combine(self, first: FamilySums, second: FamilySums) -> FamilySums:
        return first + second

    def finalize(self, state: FamilySums) -> FamilySums:
        return state

    def estimate_memory(self) -> int:
        return self._byte_count


def add_sums(first: SumsByNode, second: SumsByNode) -> SumsByNode:
    return {**first, **second, **{name: first[name] + second[name] for name in first if name in second}}


def compute_observed_sums(network: Network, batch: TrainingBatch) -> FamilySums:
    """Sum each family of `network` over the rows of `batch` that observe all of it. Overwrites the batch's values."""
    is_incomplete = batch.rows.is_incomplete
    complete, incomplete = (_sum_additive(network, batch, mask) for mask in (~is_incomplete, is_incomplete))
    origins = np.array([node.origin for node in network.continuous.values()])
    np.subtract(batch.rows.values, origins[:, None], out=batch.rows.values)
    complete |= _sum_families(network, batch.select(~is_incomplete), has_missing=False)
    incomplete |= _sum_families(network, batch.select(is_incomplete), has_missing=True)
    return FamilySums(complete, incomplete, int(np.count_nonzero(is_incomplete)))


def sum_batches(network: Network, batches: Iterable[TrainingBatch]) -> FamilySums:
    """Add up `compute_observed_sums` of `network` over `batches`, without changing them."""
    return sum((compute_observed_sums(network, batch.copy()) for batch in batches), FamilySums())


def gather_family(network: Network, node: Node, batches: Iterable[TrainingBatch]) -> Columns:
    """Return the columns of the family of `node` of `network`, in the rows of `batches` that count for it."""
    parts = [_select_family(network, node, batch, np.ones(batch.rows.row_count, np.bool_)) for batch in batches]
    return {member: np.concatenate([part[member] for part in parts]) for member in node.family}


def compute_expected_sums(network: Network, batches: Iterable[TrainingBatch], memory: float) -> FamilySums:
    """The E step: return the sums of the incomplete `batches`, averaged over the posterior of their missing values."""
    total = FamilySums()
    for rows, targets in (regime for batch in batches for regime in batch.split_by_regime()):
        intervened = remove_incoming_edges(network, targets)
        families = [node.family for node in intervened.tabular.values()]
        for posteriors in ExactInference(intervened, intervened.nodes, memory, summed=families).run_in_batches(rows):
            sums = {name: _make_zero_sums(intervened, node) for name, node in intervened.nodes.items()}
            for name, counts in zip(intervened.discrete, posteriors.summed, strict=True):
                sums[name].reshape(-1)[:] = counts
            for block, weights in posteriors.blocks:
                _add_expected_moments(network, block, weights, sums)
            sums = {name: array for name, array in sums.items() if name not in targets}
            total += FamilySums({}, sums, len(posteriors.log_evidence), posteriors.log_evidence.sum())
    return total


def _make_zero_sums(network: Network, node: Node) -> FloatArray:
    if isinstance(node, Discrete):
        return np.zeros(node.table.shape)
    if not isinstance(node, Gaussian):
        return np.zeros((len(node.get_parameters()) + isinstance(node, Logistic),) * 2)
    return np.zeros((*network.shape(node.factors), len(node.regressors) + 2, len(node.regressors) + 2))


def _select_family(network: Network, node: Node, batch: TrainingBatch, is_selected: BoolArray) -> Columns:
    """Return the family of `node` in the selected rows that observe all of it and do not intervene on it."""
    columns, mask = {member: batch.rows.get_column(network, member) for member in node.family}, is_selected.copy()
    for column in columns.values():
        mask &= ~find_missing(column)
    if batch.regimes is not None:
        mask &= np.array([node.name not in targets for targets in batch.targets])[batch.regimes]
    return {member: column[mask] for member, column in columns.items()}


def _sum_additive(network: Network, batch: TrainingBatch, is_selected: BoolArray) -> dict[str, FloatArray]:
    """Sum each additive family over the selected rows that observe all of it."""
    sums = {}
    for name, node in network.additive.items():
        columns = _select_family(network, node, batch, is_selected)
        if isinstance(node, Additive):
            values = columns[name] - node.origin
            terms = np.vstack([np.ones(len(values)), node.compute_features(columns), values])
            sums[name] = terms @ terms.T
        else:
            sums[name] = compute_information(node, columns)
    return sums


def _sum_families(network: Network, batch: TrainingBatch, has_missing: bool) -> dict[str, FloatArray]:
    nodes = network.tabular | network.gaussian
    sums = {name: _make_zero_sums(network, node) for name, node in nodes.items()}
    # Families need few of the pairs of columns, so cached dot products are 2 to 5 times faster than a Gram matrix.
    columns = [np.ones(batch.rows.row_count), *batch.rows.values]
    multiply = cache(lambda first, second: columns[first] @ columns[second])
    for name, node in nodes.items() if batch.rows.row_count else ():
        if isinstance(node, Gaussian) and not (has_missing or node.factors):
            terms = [0, *(network.index[member] + 1 for member in (*node.regressors, name))]
            sums[name][:] = [[multiply(*sorted((first, second))) for second in terms] for first in terms]
        else:
            sums[name][:] = _sum_family(network, node, batch.rows, has_missing)
    for rows, targets in batch.split_by_regime():
        for name in nodes.keys() & targets:
            sums[name] -= _sum_family(network, nodes[name], rows, has_missing)
    return sums


def _sum_family(network: Network, node: Discrete | Gaussian, rows: EncodedRows, has_missing: bool) -> FloatArray:
    """Sum the family of `node` over the `rows` that observe all of it."""
    if isinstance(node, Discrete):
        return count_table(rows.codes, network.get_indices(node.family), node.table.shape, UNOBSERVED).astype(float)
    values = rows.values[network.get_indices([*node.regressors, node.name])]
    groups = compute_cell_indices(network, rows, node.factors).astype(np.int32)
    if has_missing:
        is_complete = ~EncodedRows(rows.codes[network.get_indices(node.factors)], values).is_incomplete
        values, groups = values.compress(is_complete, axis=1), groups[is_complete]
    moments = _make_zero_sums(network, node)
    for group, gram in GroupedGramStatistic(make_full_slice(len(values))).chunk([(values.T, groups)]).items():
        moments.reshape(-1, *moments.shape[-2:])[group] = gram.to_uncentered()
    return moments


def _add_expected_moments(network: Network, block: GaussianBlock, weights: FloatArray, sums: SumsByNode) -> None:
    terms = np.ones((*block.means.shape[:2], len(block.names) + 1))
    terms[:, :, 1:] = block.means - [network.continuous[name].origin for name in block.names]
    moments = (terms * weights.T[:, :, None]).mT @ terms
    hidden = slice(1, len(block.hidden) + 1)
    moments[:, hidden, hidden] += weights.sum(axis=0)[:, None, None] * block.covariances
    term_index = {name: index for index, name in enumerate(block.names, start=1)}
    for node, cells in zip(block.nodes, block.node_configurations, strict=True):
        family = [0, *(term_index[name] for name in node.regressors), term_index[node.name]]
        np.add.at(sums[node.name].reshape(-1, len(family), len(family)), cells, moments[:, family][:, :, family])
