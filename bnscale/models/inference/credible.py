"""Credible intervals of query answers, from posterior draws of the parameters."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.graph.separation import find_ancestral_set
from bnscale.models.inference.approximate import summarize_draws
from bnscale.models.inference.estimator import Assignment, PosteriorEstimator
from bnscale.models.inference.exact import Scope
from bnscale.models.inference.particles import normalize_weights
from bnscale.models.network import Network, remove_incoming_edges
from bnscale.models.posterior import draw_networks

MAX_REWEIGHTED_SAMPLES = 25_000
MIN_REWEIGHTED_FRACTION = 0.05  # of the samples; with a smaller effective size, a parameter draw is sampled anew


def compute_intervals(
    estimator: PosteriorEstimator, fitted: Network, do: Collection[str], scopes: Sequence[Scope], evidence: Assignment,
    is_sampled: bool, level: float, draw_count: int, seed: int,
) -> list[FloatArray]:  # fmt: skip
    """Return the central `level` interval of each value of each of `scopes` under `evidence`, with shape (values, 2).

    `estimator` answers for `fitted` without the edges into `do`, exactly unless `is_sampled`. The parameters are drawn
    `draw_count` times with the random `seed`.
    """
    if not scopes:
        return []
    # Ancestors from before the intervention, because the fitted nodes need all of their parents.
    names = [*(name for scope in scopes for name in scope), *evidence]
    fitted = fitted.select_nodes(find_ancestral_set(fitted.parents, names))
    estimator = estimator.replace_network(remove_incoming_edges(fitted, do))
    reweight, answers = _create_reweighter(estimator, scopes, evidence) if is_sampled else None, []
    for draw in draw_networks(fitted, draw_count, seed):
        network = remove_incoming_edges(draw, do)
        if (values := reweight(network) if reweight else None) is None:
            estimates = estimator.replace_network(network).estimate_scopes(scopes, evidence, quiet=True)[1]
            values = [estimate.values for estimate in estimates]
        answers.append(values)
    tails = (1 - level) / 2, (1 + level) / 2
    return [np.quantile(values, tails, axis=0, method="weibull").T for values in zip(*answers, strict=True)]


def _create_reweighter(
    estimator: PosteriorEstimator, scopes: Sequence[Scope], evidence: Assignment
) -> Callable[[Network], list[FloatArray] | None]:
    """Return a function that estimates `scopes` under other parameters from one sample, or gives None.

    Sharing the sample keeps its Monte Carlo error out of the width of a credible interval.
    """
    sampler = estimator.create_sampler([name for scope in scopes for name in scope], evidence)
    rows = sampler.draw_posterior_rows()
    rows = rows.select(slice(None, None, -(-rows.row_count // MAX_REWEIGHTED_SAMPLES)))
    columns = rows.get_columns(estimator.network)
    columns |= {name: columns[name][:1] for name in evidence}
    names = [name for name in estimator.network.order if name in sampler.relevant]

    def compute_log_joint(network: Network) -> FloatArray:
        return sum((network[name].compute_log_density(columns) for name in names), np.zeros(rows.row_count))

    reference = compute_log_joint(estimator.network)

    def estimate_scopes(network: Network) -> list[FloatArray] | None:
        weights = normalize_weights(compute_log_joint(network) - reference)[0]
        if weights @ weights * len(weights) * MIN_REWEIGHTED_FRACTION > 1:
            return None
        summaries = {scope: summarize_draws(network, rows, weights, scope) for scope in scopes}
        return [
            values if scope[0] in network.discrete else np.array([values[0], math.sqrt(values[1])])
            for scope, values in summaries.items()
        ]

    return estimate_scopes
