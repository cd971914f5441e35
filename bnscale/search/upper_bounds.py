"""Prunes parents that cannot improve a penalized likelihood, without counting tables (de Campos and Ji 2011).

Adding X to the parents P of Y gains at most row_count * min(H(X), H(Y | P)) in log-likelihood, and multiplies the
penalty by the level count of X. The larger the table, the more likely the added penalty exceeds that bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import inline
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.posterior import Posterior
from bnscale.scores.problem import Problem


class ScoreUpperBounds(NamedTuple):
    penalty: float  # per parameter; 0 disables pruning
    level_counts: FloatArray
    entropies: FloatArray  # multiplied by the row count


NO_UPPER_BOUNDS = ScoreUpperBounds(0.0, np.empty(0), np.empty(0))


def compute_upper_bounds(problem: Problem) -> ScoreUpperBounds:
    has_soft_priors = np.isfinite(problem.constraints.pairs["log_odds"]).any()
    model = problem.local_model
    if not isinstance(model, DiscreteModel) or not model.parameters.penalty or model.tables or has_soft_priors:
        return NO_UPPER_BOUNDS
    columns = model.columns
    counts = np.bitwise_count(columns.bitmaps).sum(axis=1)
    entropies = np.add.reduceat(-xlogy(counts, counts / problem.row_count), columns.bitmap_offsets)
    return ScoreUpperBounds(model.parameters.penalty, columns.level_counts.astype(float), entropies)


@inline
def prune_candidates(
    posterior: Posterior, bounds: ScoreUpperBounds, child: int, parents: NodeIndices, log_posterior: float,
    candidates: NodeIndices,
) -> int:  # fmt: skip
    """Move the `candidates` that could raise the family's `log_posterior` to the front, and return their count."""
    if bounds.penalty == 0 or len(candidates) == 0:
        return len(candidates)
    family_penalty = bounds.penalty * (bounds.level_counts[child] - 1)
    for parent in parents:
        family_penalty *= bounds.level_counts[parent]
    prior = posterior.size_prior[child, len(parents)]
    conditional_entropy = prior - family_penalty - log_posterior
    prior_gain = posterior.size_prior[child, len(parents) + 1] - prior
    count = 0
    for candidate in candidates:
        candidates[count] = candidate
        max_gain = min(conditional_entropy, bounds.entropies[candidate]) + prior_gain
        count += max_gain > family_penalty * (bounds.level_counts[candidate] - 1)
    return count
