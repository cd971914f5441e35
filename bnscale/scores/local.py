"""The three operations that searches and chains need from a score. Their kernels are compiled once for all scores."""

from numba import float64, int32, int64, types

from bnscale._utils.arrays import FloatArray, IntArray, NodeIndices
from bnscale._utils.jit import subroutine
from bnscale._utils.opaque import define_operation

Score = IntArray  # a handle from `bind_score`
_FAMILY, _ADDITIONS, _REMOVALS = range(3)
_NODES, _SCORES = int32[::1], float64[::1]

# (score, child, parents, scratch) -> the family's log score
bind_family, score_family = define_operation(_FAMILY, float64, (int64, _NODES, _SCORES))
# (score, child, parents, candidates, scores): with each candidate added
bind_additions, score_additions = define_operation(_ADDITIONS, types.none, (int64, _NODES, _NODES, _SCORES))
bind_removals, _score_bound_removals = define_operation(_REMOVALS, types.none, (int64, _NODES, _SCORES))


@subroutine
def score_removals(score: Score, child: int, parents: NodeIndices, scores: FloatArray) -> None:
    """Fill `scores` for each of `parents` removed, one family at a time unless `score` has bound a faster way."""
    if score[_REMOVALS]:
        _score_bound_removals(score, child, parents, scores)
        return
    for slot in range(len(parents)):
        parents[slot], parents[-1] = parents[-1], parents[slot]
        scores[slot] = score_family(score, child, parents[:-1], scores[slot:])
        parents[slot], parents[-1] = parents[-1], parents[slot]
