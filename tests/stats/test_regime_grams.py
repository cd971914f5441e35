"""Interventions on a tall table are scored from a Gram matrix for each regime, without its rows."""

import itertools

import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.scores.problem import build_problem
from bnscale.stats.resampling import BlockAssignment, HalfSample
from tests.support import build_run_context, score_named_family

pytestmark = pytest.mark.usefixtures("client")

NAMES = list("abcde")


def make_intervened_frame(is_mixed, row_count=12_000):
    """a → b → c → d and a, c → e. One regime has two targets, and one has a single row."""
    rng = np.random.default_rng(0)
    targets = rng.choice(["", "b", "c", "b,d"], row_count, p=[0.55, 0.15, 0.15, 0.15])
    targets[7] = "e"
    values = pd.DataFrame(rng.standard_normal((row_count, 5)), columns=NAMES)
    for child, parents in {"b": "a", "c": "b", "d": "c", "e": "ac"}.items():
        effect = 0.7 * values[list(parents)].sum(axis=1)
        values[child] += np.where([child in target for target in targets], 1.0, effect + is_mixed * np.cos(effect))
    if is_mixed:
        values["d"] = pd.cut(values["d"], [-np.inf, 0, 1, np.inf], labels=list("xyz")).astype(str)
    return values.assign(a=values["a"] + 1e6, target=targets)


def drop_rows(monkeypatch):
    monkeypatch.setattr("bnscale.stats.provider.collect.MAX_INTERVENED_ROW_BYTES", 0)
    monkeypatch.setattr("bnscale.stats.provider.collect._REGIME_BUDGET_BYTES", 0)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 15_000)


def score_families(problem):
    sets = [parents for size in range(3) for parents in itertools.combinations(NAMES, size)]
    return [score_named_family(problem, NAMES, child, one) for child in NAMES for one in sets if child not in one]


@pytest.mark.parametrize("kind", ["hard", "soft"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_every_family_scores_as_on_joined_rows(is_mixed, kind, monkeypatch):
    frame, annotations = make_intervened_frame(is_mixed), {"interventions": ["target"], "intervention_kind": kind}
    joined = build_run_context(frame, annotations=annotations)
    drop_rows(monkeypatch)
    sharded = build_run_context(frame, annotations=annotations)
    assert joined.statistics.resident.result().values is not None
    assert sharded.statistics.resident.result().values is None
    assert score_families(sharded.problem.result()) == pytest.approx(score_families(joined.problem.result()), abs=1e-4)


def test_a_half_sample_of_groups_scores_as_those_rows_alone(monkeypatch):
    frame = make_intervened_frame(False).assign(donor=np.arange(12_000) % 2)
    settings = {"annotations": {"interventions": ["target"], "groups": ["donor"]}, "model": {"score": "bge"}}

    def score_halves():
        context = build_run_context(frame, **settings)
        statistics, spec = context.statistics.resident.result(), context.problem_spec.result()
        halves = (statistics.select_half(HalfSample(0, "bag", index)) for index in range(2))
        return np.array(sorted(score_families(build_problem(spec, half)) for half in halves))

    expected = score_halves()
    drop_rows(monkeypatch)
    assert score_halves() == pytest.approx(expected, abs=1e-4)


def test_bags_of_a_mixed_table_orient_the_intervened_edges(monkeypatch):
    drop_rows(monkeypatch)
    settings = {"annotations": {"interventions": ["target"]}, "method": {"name": "bagged"}}
    edges = bnscale.learn(make_intervened_frame(True), **settings).edges.query("probability > 0.8")
    assert set(edges["source"] + edges["target"]) >= {"ab", "bc", "cd", "ce"}


def test_a_part_of_an_assignment_gives_the_blocks_of_the_whole():
    rng = np.random.default_rng(0)
    whole = BlockAssignment(1000, rng.integers(6, size=37)).split_by_regime(rng.integers(3, size=1000), 3)
    for start, stop in [(0, 1), (0, 1000), (333, 700), (999, 1000)]:
        assert (
            whole.select_rows(start, stop).get_blocks(start, stop).tolist()
            == whole.get_blocks(0, 1000)[start:stop].tolist()
        )
    assert whole.blocks.tolist() == sorted(set(whole.get_blocks(0, 1000)))
