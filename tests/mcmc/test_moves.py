"""Each move must leave the enumerated posterior invariant."""

import numpy as np
import pytest

from bnscale.mcmc import proposals
from bnscale.mcmc.edge_counts import decode_edges
from bnscale.mcmc.redraw import allocate_redraw_workspace
from bnscale.mcmc.segment import SegmentSpec, run_segment, start_chain
from bnscale.mcmc.sweep import MoveRates, allocate_sweep_workspace
from bnscale.posterior.diagnostics import compute_standard_errors
from bnscale.search.interactions import NO_INTERACTIONS
from tests.support import (
    build_test_problem,
    compute_edge_probabilities,
    compute_reference_bge,
    enumerate_posterior,
    get_equivalence_key,
    make_gaussian_frame,
    standardize_values,
)

pytestmark = pytest.mark.usefixtures("client")

VARIABLE_COUNT = 4
FRAME = make_gaussian_frame(VARIABLE_COUNT, 12, seed=3, strength=0.3)  # weak edges, so that every move mixes


def compute_reference_posterior(space, is_allowed=lambda dag: True):
    return enumerate_posterior(
        list(FRAME),
        lambda *family: compute_reference_bge(standardize_values(FRAME), *family),
        "fair",
        space,
        is_allowed,
    )


def as_edges(dag):
    return np.array(list(dag), np.int32).reshape(-1, 2)


def build_tables(problem, dags):
    return proposals.build_proposal_tables(
        problem, proposals.AdaptationData([as_edges(dag) for dag in dags], [], NO_INTERACTIONS)
    )


def allocate_narrow_window_workspace(problem, tables):
    return allocate_sweep_workspace(problem, tables)._replace(redraw=allocate_redraw_workspace(problem.constraints, 2))


def assert_chain_matches_posterior(posterior, problem, tables, space, move_rates, initial_dag=()):
    state = start_chain(as_edges(initial_dag), VARIABLE_COUNT, space, np.random.default_rng(1))
    batch_size, batch_count = 1000, 60
    segment = run_segment(
        problem, tables, state, SegmentSpec(batch_size * batch_count, batch_size, 10**9, move_rates=move_rates)
    )
    means = np.zeros((batch_count, VARIABLE_COUNT, VARIABLE_COUNT))
    for batch_index, edge_counts in segment.edge_counts.items():
        edges, _ = decode_edges(edge_counts.codes, VARIABLE_COUNT)
        np.add.at(means[batch_index], tuple(edges.T), edge_counts.counts / batch_size)
    errors = compute_standard_errors(means.reshape(1, batch_count, -1))
    deviations = np.abs(means.mean(axis=0) - compute_edge_probabilities(posterior, VARIABLE_COUNT)).ravel()
    assert errors.max() < 0.02
    assert (deviations < 4.5 * errors + 1e-3).all()


@pytest.mark.parametrize(
    ("space", "move_rates"),
    [
        ("dag", MoveRates(blocks=0.5)),
        ("dag", MoveRates(shifts=4)),
        ("dag", MoveRates(redraws=3)),
        ("order", MoveRates(shifts=3)),
    ],
)
def test_single_move_samples_posterior(space, move_rates):
    problem, posterior = build_test_problem(FRAME), compute_reference_posterior(space)
    assert_chain_matches_posterior(posterior, problem, build_tables(problem, posterior), space, move_rates)


def test_reversal_move_samples_orientations_of_skeleton():
    initial_dag = frozenset({(0, 1), (0, 2), (1, 2), (2, 3)})
    problem = build_test_problem(FRAME)
    posterior = compute_reference_posterior(
        "dag", lambda dag: get_equivalence_key(dag)[0] == get_equivalence_key(initial_dag)[0]
    )
    assert_chain_matches_posterior(
        posterior, problem, build_tables(problem, [initial_dag]), "dag", MoveRates(reversals=2), initial_dag
    )


@pytest.mark.parametrize(
    ("space", "move_rates"),
    [
        ("dag", MoveRates(redraws=2, blocks=1)),
        ("dag", MoveRates(redraws=2, shifts=3)),
        ("order", MoveRates(redraws=3, shifts=6)),
    ],
)
def test_poor_candidates_and_few_parent_sets_preserve_posterior(monkeypatch, space, move_rates):
    monkeypatch.setattr(proposals, "MAX_PARENT_SETS", 3)
    monkeypatch.setattr("bnscale.mcmc.segment.allocate_sweep_workspace", allocate_narrow_window_workspace)
    problem = build_test_problem(FRAME)
    assert_chain_matches_posterior(
        compute_reference_posterior(space), problem, build_tables(problem, [{(3, 0), (1, 3)}]), space, move_rates
    )
