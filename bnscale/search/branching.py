"""The maximum branching: the highest-scoring DAG with at most one parent per node (Chu and Liu 1965; Edmonds 1967).

Without constraints this is a spanning tree. A spanning tree algorithm cannot handle edges allowed in one direction.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.math import NEG_INF
from bnscale.graph.dag import Edges


@dataclass(eq=False)
class _Supernode:
    """A node or a contracted cycle of supernodes, with its best incoming edge."""

    nodes: IntArray
    members: list["_Supernode"] = field(default_factory=list)
    container: "_Supernode | None" = None
    edge: tuple[int, int] = (-1, -1)


def find_maximum_branching(variable_count: int, get_gains: Callable[[int], FloatArray]) -> Edges:
    """Return the maximum branching. `get_gains(child)` gives the gain of each parent, then that of having none.

    Best incoming edges are followed backward to a finished node. Only the supernodes on that path store gains.
    """
    leaves = [_Supernode(np.array([node])) for node in range(variable_count)]
    is_finished = np.arange(variable_count + 1) == variable_count
    depths = np.full(variable_count + 1, -1)
    roots: list[_Supernode] = []
    for source in range(variable_count):
        path: list[tuple[_Supernode, FloatArray, IntArray]] = []  # with gains and edge targets, by source
        while not is_finished[source]:
            if (depth := depths[source]) < 0:
                supernode, gains, targets = leaves[source], get_gains(source), np.full(variable_count + 1, source)
            else:
                supernode, gains, targets = _merge_cycle(path[depth:])
                del path[depth:]
            gains[supernode.nodes], depths[supernode.nodes] = NEG_INF, len(path)
            source = int(gains.argmax())
            supernode.edge = (source, targets[source])
            path.append((supernode, gains - gains[source], targets))
        for supernode, _, _ in path:
            is_finished[supernode.nodes] = True
            roots.append(supernode)

    edges = []
    while roots:
        supernode = roots.pop()
        edges.append(supernode.edge)
        # The edge breaks each cycle that it enters. The other members of those cycles keep their incoming edges.
        entered = leaves[supernode.edge[1]]
        while entered is not supernode and entered.container:
            roots += [member for member in entered.container.members if member is not entered]
            entered = entered.container
    return np.array([edge for edge in edges if edge[0] < variable_count], np.int32).reshape(-1, 2)


def _merge_cycle(cycle: list[tuple[_Supernode, FloatArray, IntArray]]) -> tuple[_Supernode, FloatArray, IntArray]:
    members, gains, targets = zip(*cycle, strict=True)
    supernode = _Supernode(np.concatenate([member.nodes for member in members]), list(members))
    for member in members:
        member.container = supernode
    best_indices = np.argmax(gains, axis=0), np.arange(len(gains[0]))
    return supernode, np.array(gains)[best_indices], np.array(targets)[best_indices]
