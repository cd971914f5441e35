"""The additive score, with a probability table for the discrete parents of a discrete child, so that they can interact.

With D the child's discrete parents and C the others, the score is table(D) + additive(D ∪ C) − additive(D). Equivalent
DAGs induce equivalent subgraphs on the discrete variables, so score equivalence holds.
"""

from typing import NamedTuple

from bnscale._utils.arrays import BoolArray, FloatArray, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import NEG_INF
from bnscale.scores.local import Score, score_additions, score_family


class HybridScore(NamedTuple):
    additive: Score
    tables: Score
    is_discrete: BoolArray
    nodes: NodeIndices  # scratch rows: the discrete parents and the discrete candidates
    scratch: FloatArray  # rows: table scores and additive scores


@inline
def _select_discrete(is_discrete: BoolArray, nodes: NodeIndices, selected: NodeIndices) -> int:
    count = 0
    for node in nodes:
        selected[count] = node
        count += is_discrete[node]
    return count


@inline
def _combine_scores(table: float, additive: float, discrete_additive: float) -> float:
    return table + additive - discrete_additive if discrete_additive > NEG_INF else NEG_INF


@subroutine
def score_hybrid_family(score: HybridScore, child: int, parents: NodeIndices, scratch: FloatArray) -> float:
    if not score.is_discrete[child]:
        return score_family(score.additive, child, parents, scratch)
    discrete_parents = score.nodes[0, : _select_discrete(score.is_discrete, parents, score.nodes[0])]
    table = score_family(score.tables, child, discrete_parents, scratch)
    if len(discrete_parents) == len(parents):
        return table
    partial = score_family(score.additive, child, discrete_parents, scratch)
    return _combine_scores(table, score_family(score.additive, child, parents, scratch), partial)


@subroutine
def score_hybrid_additions(
    score: HybridScore, child: int, parents: NodeIndices, candidates: NodeIndices, scores: FloatArray
) -> None:
    if not score.is_discrete[child]:
        score_additions(score.additive, child, parents, candidates, scores)
        return
    tables, partials = score.scratch[0], score.scratch[1]
    discrete_parents = score.nodes[0, : _select_discrete(score.is_discrete, parents, score.nodes[0])]
    discrete_candidates = score.nodes[1, : _select_discrete(score.is_discrete, candidates, score.nodes[1])]
    is_mixed, table, partial = len(discrete_parents) < len(parents), 0.0, 0.0
    if len(discrete_candidates) < len(candidates):
        table = score_family(score.tables, child, discrete_parents, tables)
        partial = score_family(score.additive, child, discrete_parents, partials)
    score_additions(score.tables, child, discrete_parents, discrete_candidates, tables)
    if is_mixed:
        score_additions(score.additive, child, parents, candidates, scores)
        score_additions(score.additive, child, discrete_parents, discrete_candidates, partials)
    position = 0
    for index, candidate in enumerate(candidates):
        if score.is_discrete[candidate]:
            if is_mixed:
                scores[index] = _combine_scores(tables[position], scores[index], partials[position])
            else:
                scores[index] = tables[position]
            position += 1
        else:
            if not is_mixed:
                score_additions(score.additive, child, parents, candidates[index : index + 1], scores[index:])
            scores[index] = _combine_scores(table, scores[index], partial)
