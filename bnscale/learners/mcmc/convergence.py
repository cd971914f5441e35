"""The stopping rule of the chains, and the diagnostics and tables that report on it."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray
from bnscale.learners.mcmc.history import ChainSet
from bnscale.posterior import diagnostics
from bnscale.posterior.diagnostics import ACCEPTED_RISK, compute_exceedance_risk
from bnscale.posterior.estimates import EdgeEstimates, estimate_edge_probabilities

MIN_SWEEPS = 256
MAX_R_HAT = 1.1
_TRACE_POINTS = 500


@dataclass(frozen=True)
class ConvergenceCheck:
    estimates: EdgeEstimates
    traces: FloatArray  # log posteriors after the warm-up, shape (chains, sweeps)
    warm_up_sweeps: int
    r_hat: float
    is_converged: bool
    needed_sweeps: int

    @property
    def stuck_fraction(self) -> float:
        """The fraction of the likely pairs whose adjacency differs by over 0.5 between two chains."""
        gaps = self.estimates.gaps["adjacency"][0, self.estimates.means["adjacency"][0] > 0.1]
        return np.count_nonzero(gaps > 0.5) / max(len(gaps), 1)

    def to_diagnostics(self) -> dict[str, Any]:
        """Return the entries for run.json."""
        return {
            "warm_up_steps": self.warm_up_sweeps,
            "steps_needed": self.needed_sweeps,
            "largest_mcse": self.estimates.max_errors.max(initial=0.0),
            "largest_adjacency_gap": self.estimates.gaps["adjacency"].max(initial=0.0),
            "largest_direction_gap": self.estimates.gaps["probability"].max(initial=0.0),
            "stuck_share": self.stuck_fraction,
            "score_r_hat": self.r_hat if math.isfinite(self.r_hat) else None,
            "score_ess": diagnostics.estimate_effective_sample_size(self.traces),
        }


def check_convergence(chains: ChainSet, tolerance: float) -> ConvergenceCheck:
    """Estimate the edge probabilities of `chains`, and test whether all are within `tolerance`."""
    batches, histories = chains.retained_batches, chains.histories
    counts = [[history.edge_counts[batch] for batch in batches] for history in histories]
    estimates = estimate_edge_probabilities(counts, len(histories[0].outside_counts))
    start, stop = batches.start * chains.batch_size, batches.stop * chains.batch_size
    traces = np.array([history.log_posteriors[start:stop] for history in histories])
    r_hat, errors = diagnostics.compute_split_r_hat(traces), estimates.max_errors
    is_converged = (
        stop >= MIN_SWEEPS and r_hat <= MAX_R_HAT and compute_exceedance_risk(errors, tolerance) <= ACCEPTED_RISK
    )
    growth = max(diagnostics.estimate_growth_factor(errors, tolerance), 2.0 if r_hat > MAX_R_HAT else 1.0)
    needed_sweeps = max(math.ceil(chains.sweep_count * growth), MIN_SWEEPS)
    return ConvergenceCheck(estimates, traces, start, r_hat, is_converged, needed_sweeps)


def are_chains_stuck(sweep_count: int, stuck_fraction: float) -> bool:
    """Return whether chains that disagree on `stuck_fraction` after `sweep_count` sweeps are unlikely ever to mix."""
    return sweep_count >= 2 * MIN_SWEEPS and stuck_fraction > 0.05


def list_unconverged_pairs(estimates: EdgeEstimates, tolerance: float) -> pd.DataFrame:
    """Return the fewest pairs without which `estimates` would meet `tolerance`, worst first."""
    order = np.argsort(-estimates.max_errors, kind="stable")
    errors = estimates.max_errors[order]
    count = bisect_left(
        range(len(errors)), True, key=lambda start: compute_exceedance_risk(errors[start:], tolerance) <= ACCEPTED_RISK
    )
    return pd.DataFrame(estimates.pairs[order[:count]], columns=["source", "target"]).assign(
        adjacency=estimates.means["adjacency"][0, order[:count]],
        largest_mcse=errors[:count],
        adjacency_gap=estimates.gaps["adjacency"][0, order[:count]],
        direction_gap=estimates.gaps["probability"][:, order[:count]].max(axis=0),
    )


def build_trace_table(chains: ChainSet) -> pd.DataFrame:
    """Return the thinned log posterior trace of each of `chains`."""
    rows = [
        (chain, sweep, trace[sweep])
        for chain, trace in enumerate(history.log_posteriors for history in chains.histories)
        for sweep in range(0, len(trace), -(-len(trace) // _TRACE_POINTS))
    ]
    return pd.DataFrame(rows, columns=["chain", "sweep", "log_weight"])
