"""Ancestral sampling: drawing rows from a network in topological order."""

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray, UInt8Array, UInt64Array
from bnscale._utils.jit import kernel
from bnscale._utils.random import create_rng, create_rng_state, draw_uniform
from bnscale.models.network import Discrete, Network
from bnscale.models.rows import EncodedRows, compute_cell_indices, make_unobserved_rows


class ForwardSampler:
    """Each variable has a separate random stream, so the rows do not depend on the batch size."""

    def __init__(self, network: Network, seed: int) -> None:
        self._network = network
        self._rngs = {name: create_rng(seed, "simulate", index) for index, name in enumerate(network.nodes)}
        self._rng_states = {name: create_rng_state(self._rngs[name]) for name in network.tabular}
        self._cdfs = {name: _compute_cdf(node) for name, node in network.tabular.items()}

    def draw_variable(self, rows: EncodedRows, name: str) -> None:
        """Draw the variable `name` into `rows`, which must already contain its parents."""
        node, index = self._network[name], self._network.index[name]
        if isinstance(node, Discrete):
            cells = compute_cell_indices(self._network, rows, node.parents)
            _draw_states(self._rng_states[name], self._cdfs[name], cells, rows.codes[index])
        else:
            columns = {member: rows.get_column(self._network, member) for member in node.family}
            columns[name][:] = node.draw_values(columns, (rows.row_count,), self._rngs[name])

    def draw_rows(self, row_count: int) -> EncodedRows:
        rows = make_unobserved_rows(self._network, row_count)
        for name in self._network.order:
            self.draw_variable(rows, name)
        return rows


def _compute_cdf(node: Discrete) -> FloatArray:
    # Ending on exactly 1 prevents rounding from selecting a last state of probability 0.
    totals = node.table.reshape(-1, len(node.states)).cumsum(axis=1)
    return totals / totals[:, -1:]


@kernel
def _draw_states(rng_state: UInt64Array, cumulative: FloatArray, cells: IntArray, codes: UInt8Array) -> None:
    for row in range(len(codes)):
        # Counting has no branch to mispredict, which makes it faster than a search.
        uniform, state = draw_uniform(rng_state), 0
        for code in range(cumulative.shape[1] - 1):
            state += cumulative[np.uint64(cells[row]), code] < uniform
        codes[row] = state
