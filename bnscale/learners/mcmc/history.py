"""What the chains have sampled, in memory that does not grow with the length of the run."""

from dataclasses import dataclass, field

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.graph.dag import Edges
from bnscale.mcmc.edge_counts import EdgeCounts, merge_edge_counts
from bnscale.mcmc.segment import ChainState, Segment

MAX_BATCHES = 32
WARM_UP_FRACTION = 0.2


@dataclass
class ChainHistory:
    state: ChainState
    best_edges: Edges
    outside_counts: IntArray  # for each node, the sweeps with a non-candidate parent since `adaptation_sweep`
    adaptation_sweep: int = 0
    best_log_posterior: float = -np.inf
    edge_counts: dict[int, EdgeCounts] = field(default_factory=dict)  # by batch
    samples: dict[int, IntArray] = field(default_factory=dict)  # by sweep
    log_posteriors: FloatArray = field(default_factory=lambda: np.empty(0))  # of every sweep

    def append_segment(self, segment: Segment) -> None:
        """Add the sweeps of `segment`."""
        self.state = segment.state
        for batch, counts in segment.edge_counts.items():
            previous = self.edge_counts.get(batch)
            self.edge_counts[batch] = merge_edge_counts([previous, counts]) if previous else counts
        self.samples |= segment.samples
        self.log_posteriors = np.concatenate([self.log_posteriors, segment.log_posteriors])
        self.outside_counts += segment.outside_candidate_counts
        if segment.log_posteriors.max() > self.best_log_posterior:
            self.best_edges, self.best_log_posterior = segment.best_edges, segment.log_posteriors.max()


@dataclass
class ChainSet:
    """The batch size and the thinning interval, both in sweeps, double as the chains grow."""

    histories: list[ChainHistory]
    batch_size: int = 1
    thinning: int = 1

    @property
    def sweep_count(self) -> int:
        return min(history.state.sweep_count for history in self.histories)

    @property
    def retained_batches(self) -> range:
        """The batches after the warm-up that every chain has finished."""
        finished = self.sweep_count // self.batch_size
        return range(min(int(np.ceil(WARM_UP_FRACTION * finished)), finished - 1), finished)

    def resize_batches(self, target_sweep: int, max_samples: int) -> int:
        """Fit the batches and the thinning to `target_sweep` sweeps, and return that rounded up to whole batches."""
        while target_sweep > MAX_BATCHES * self.batch_size and not 0 < self.sweep_count < 2 * self.batch_size:
            self.batch_size *= 2
            for history in self.histories:
                counts = history.edge_counts
                history.edge_counts = {
                    batch: merge_edge_counts([counts[old] for old in (2 * batch, 2 * batch + 1) if old in counts])
                    for batch in dict.fromkeys(old // 2 for old in counts)
                }
        while target_sweep * len(self.histories) > max_samples * self.thinning:
            self.thinning *= 2
        for history in self.histories:
            history.samples = {sweep: codes for sweep, codes in history.samples.items() if sweep % self.thinning == 0}
        return -(-target_sweep // self.batch_size) * self.batch_size

    def select_samples(self, max_count: int) -> list[IntArray]:
        """Return up to `max_count` DAGs, evenly spaced over the chains and the sweeps after the warm-up."""
        start = self.retained_batches.start * self.batch_size
        samples = [codes for history in self.histories for sweep, codes in history.samples.items() if sweep >= start]
        samples = samples or [history.samples[max(history.samples)] for history in self.histories]
        indices = np.linspace(0, len(samples) - 1, min(max_count, len(samples))).round().astype(int)
        return [samples[index] for index in indices]
