"""The sampled DAGs that a run stores, and their equivalence classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, NodeIndices
from bnscale._utils.jit import kernel
from bnscale.graph.dag import Edges
from bnscale.mcmc.edge_counts import decode_edges
from bnscale.scores.gaussian import GaussianScore, compute_residual_dof, draw_slopes
from bnscale.scores.problem import Problem

MAX_REPORTED_CLASSES = 20
_MIN_CLASS_OCCURRENCES = 5


@dataclass(frozen=True)
class DagSamples:
    """Concatenated DAGs. Within each, a node's incoming edges are contiguous and precede its outgoing edges."""

    variable_count: int
    offsets: IntArray  # of each DAG's edges, followed by the total edge count
    edges: Edges
    compelled: BoolArray
    coefficients: FloatArray | None = None  # drawn from their posterior, in the units of the data

    @classmethod
    def from_codes(cls, dags: Sequence[IntArray], variable_count: int) -> "DagSamples":
        """Concatenate `dags` on `variable_count` nodes, each encoded by `encode_dag`."""
        return cls(variable_count, np.cumsum([0, *map(len, dags)]), *decode_edges(np.concatenate(dags), variable_count))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dag_indices(self) -> IntArray:
        """For each edge, the index of its DAG."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each edge of each DAG, with variables as indices."""
        sources, targets = self.edges.T
        columns = {"sample": self.dag_indices, "source": sources, "target": targets, "directed": self.compelled}
        return pd.DataFrame(columns | ({} if self.coefficients is None else {"coefficient": self.coefficients}))


def draw_coefficients(problem: Problem, samples: DagSamples, rng: np.random.Generator) -> DagSamples:
    """Return `samples` with regression coefficients drawn from their posterior by `rng`, if `problem` is numeric."""
    regressions = problem.local_model.to_regressions(samples.edges[:0])
    if regressions is None or (regressions[1] < 0).any():
        return samples
    model, columns, _ = regressions
    sources, targets = np.ascontiguousarray(columns[samples.edges].T, np.int32)
    offsets = np.flatnonzero(np.diff(samples.dag_indices * len(model.diagonal) + targets, prepend=-1, append=-1))
    score = model.create_score(problem.max_parents)
    chi_squares = rng.chisquare(compute_residual_dof(score, targets[offsets[:-1]], np.diff(offsets)))
    slopes = rng.standard_normal(len(sources))
    _draw_family_slopes(score, offsets, sources, targets, chi_squares, slopes)
    return replace(samples, coefficients=slopes * model.scales[targets] / model.scales[sources])


def build_class_table(samples: DagSamples) -> pd.DataFrame | None:
    """Return the most frequent CPDAGs in `samples`, a row for each edge, or None if none recurs often enough."""
    pairs = np.where(samples.compelled[:, None], samples.edges, np.sort(samples.edges, axis=1)).astype(np.int64)
    codes = 2 * (pairs[:, 0] * samples.variable_count + pairs[:, 1]) + samples.compelled
    class_counts = Counter(np.sort(dag).tobytes() for dag in np.split(codes, samples.offsets[1:-1]))
    rows = []
    for rank, (key, count) in enumerate(class_counts.most_common(MAX_REPORTED_CLASSES), start=1):
        if count >= _MIN_CLASS_OCCURRENCES:
            edges, directed = decode_edges(np.frombuffer(key, np.int64), samples.variable_count)
            edge_rows = list(zip(*edges.T.tolist(), directed.tolist(), strict=True)) or [(-1, -1, False)]
            rows += [(rank, count / len(samples), *edge_row) for edge_row in edge_rows]
    return pd.DataFrame(rows, columns=["rank", "probability", "source", "target", "directed"]) if rows else None


@kernel
def _draw_family_slopes(
    score: GaussianScore, offsets: IntArray, sources: NodeIndices, targets: NodeIndices, chi_squares: FloatArray,
    slopes: FloatArray,
) -> None:  # fmt: skip
    for family in range(len(chi_squares)):
        start, end = offsets[family], offsets[family + 1]
        draw_slopes(score, targets[start], sources[start:end], chi_squares[family], slopes[start:end])
