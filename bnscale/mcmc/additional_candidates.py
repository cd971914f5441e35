"""Additional candidates: parents that the chains have rarely tried, but that would improve a family they have sampled.

The redraw move rarely proposes such a parent, and then retains it for many sweeps. As a candidate it mixes quickly.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit

from bnscale.graph.dag import Edges, compute_topological_ranks
from bnscale.graph.matrices import build_edge_matrix
from bnscale.scores.problem import Problem
from bnscale.search.candidates import get_candidate_edges, make_empty_candidates, update_candidates

_CANDIDATES_PER_SIDE = 12  # among the nodes before a child in the order, and again among those after it


def find_additional_candidates(problem: Problem, dags: Sequence[Edges]) -> sparse.csr_array:
    """Return, for each node's highest-gain additions, the maximum over `dags` of the probability of adding the edge."""
    posterior, variable_count = problem.create_posterior(), problem.variable_count
    probabilities = sparse.csr_array((variable_count, variable_count))
    scanned = np.empty((0, variable_count))  # the log posteriors of the families already scanned
    for edges in dags:
        log_posteriors = problem.score_dag(edges).log_posteriors
        # Scan each family twice, since one order exposes only some of the nodes that could precede the child.
        children = np.flatnonzero(np.isclose(log_posteriors, scanned, rtol=1e-12, atol=0).sum(axis=0) < 2)
        scanned = np.vstack([scanned, log_posteriors])
        candidates = make_empty_candidates(variable_count, _CANDIDATES_PER_SIDE)
        ranks = np.random.default_rng(len(scanned)).permutation(variable_count)
        times = compute_topological_ranks(edges, ranks).astype(float)
        update_candidates(posterior, problem.build_dag(edges), times, children.astype(np.int32), candidates)
        additions, gains = get_candidate_edges(candidates)
        # A later node with a large gain is probably a descendant, which cannot be a parent.
        bounds = np.where(times[additions[:, 0]] > times[additions[:, 1]], 0.005, 1.0)
        dag_probabilities = build_edge_matrix(additions, variable_count, np.minimum(expit(gains), bounds))
        probabilities = probabilities.maximum(dag_probabilities)
    return probabilities
