"""Structure priors that depend on the size of a parent set."""

import numpy as np
from scipy.special import gammaln, logit

from bnscale._utils.arrays import FloatArray
from bnscale.config.model import ModelSettings
from bnscale.graph.constraints import EdgeConstraints, count_allowed_parents
from bnscale.scores.interventions import count_intervened_rows
from bnscale.scores.local_models.base import ProblemSpec
from bnscale.stats.sufficient import SufficientStatistics

_ROWS_PER_PARENT = 4
_MIN_UNPENALIZED_ROWS = 60
_LIMIT_PENALTY = 1e6  # for each excess parent; finite, because kernels subtract the prior again


def compute_size_prior(settings: ModelSettings, constraints: EdgeConstraints, max_parents: int) -> FloatArray:
    """Return the log prior by node and parent count up to `max_parents`. Edges with a soft prior are not counted."""
    variable_count, sizes = len(constraints.nodes), np.arange(max_parents + 1.0)
    if settings.prior == "fair":
        allowed_counts, soft_counts = count_allowed_parents(constraints)
        choices = (allowed_counts - soft_counts)[:, None]
        sizes = np.minimum(sizes, choices)
        return gammaln(sizes + 1) + gammaln(choices - sizes + 1) - gammaln(choices + 1)
    # The default expects about two parents for each node.
    probability = 0.5 if settings.prior == "uniform" else settings.edge_probability or min(0.5, 4 / variable_count)
    return np.tile(sizes * logit(probability), (variable_count, 1))


def compute_limit_penalties(spec: ProblemSpec, statistics: SufficientStatistics) -> FloatArray:
    """Return the log penalty, by node and total parent count, for small samples, which includes their parent limit.

    Few rows cannot distinguish a nearly saturated family from an empty one, to which the fair prior gives equal mass.
    """
    nodes, weight = spec.constraints.nodes, spec.features.row_weight if spec.features else 1.0
    row_counts = np.full(len(nodes), statistics.row_count)
    if not spec.is_soft:
        for target, row_count in count_intervened_rows(statistics, spec.targets).items():
            row_counts[target] -= row_count
    row_counts = np.rint(row_counts * weight).astype(np.int64)
    has_many_candidates = 2 * (nodes["may_be_parent"].sum() - nodes["may_be_parent"]) >= row_counts
    is_limited = (has_many_candidates & (spec.settings.max_parents is None)) | (row_counts < 2)
    limits = np.maximum(np.maximum(row_counts // _ROWS_PER_PARENT, row_counts > 1), nodes["required_parents"])
    sizes = np.arange(spec.size_prior.shape[1])
    excess_counts = np.maximum(sizes - limits[:, None], 0) * is_limited[:, None]
    return -_LIMIT_PENALTY * excess_counts - _compute_coincidence_penalty(spec) * sizes


def _compute_coincidence_penalty(spec: ProblemSpec) -> float:
    """In a few dozen rows, ties and skewed values coincide more often than the default scores assume."""
    settings, is_gaussian = spec.settings, spec.variables.is_continuous.all() and spec.features is None
    if is_gaussian or not (settings.score == "auto" and settings.adaptive and settings.prior == "fair"):
        return 0.0
    return 2 * max(np.log(_MIN_UNPENALIZED_ROWS / spec.variables.row_count), 0.0)
