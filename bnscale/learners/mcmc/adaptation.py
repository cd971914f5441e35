"""Adapts the proposals to what the chains have sampled, at growing intervals so that the bias vanishes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix
from bnscale.learners.mcmc.history import ChainSet
from bnscale.mcmc.edge_counts import decode_edges
from bnscale.mcmc.proposals import AdaptationData
from bnscale.posterior.estimates import EdgeEstimates

FIRST_ADAPTATION_SWEEP, ADAPTATION_GROWTH = 32, 1.7
_MAX_SCANNED_DAGS = 48


def adapt_proposals(
    previous: AdaptationData, starts: Sequence[Edges], chains: ChainSet, estimates: EdgeEstimates
) -> AdaptationData:
    """Update `previous` from the `starts`, samples and `estimates` of `chains`, and reset their outside counts."""
    current, variable_count = (
        [history.state.edges for history in chains.histories],
        len(chains.histories[0].state.times),
    )
    samples = chains.select_samples(int(np.clip(200_000 // variable_count, 32, 256)))
    dags = [*starts, *current, *(decode_edges(codes, variable_count)[0] for codes in samples)]
    stride = -len(samples) // min(4 + chains.sweep_count // 32, _MAX_SCANNED_DAGS)
    errors = build_edge_matrix(estimates.pairs, variable_count, estimates.max_errors)
    for history in chains.histories:
        history.outside_counts, history.adaptation_sweep = np.zeros(variable_count, np.int64), history.state.sweep_count
    return replace(previous, dags=dags, scanned_dags=dags[-1 : -len(samples) : stride] + current, errors=errors)
