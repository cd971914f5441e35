import tracemalloc

import numpy as np
import pandas as pd
import pytest

from bnscale import InputError
from bnscale.models import Discrete, Inference, Network, predict, query, random_network, simulate
from bnscale.models.inference import conditioning, schedule

MEMORY = 2e-4  # in GB; 25,000 cells


@pytest.fixture
def schedules(monkeypatch):
    found = []

    def record_schedule(*arguments):
        found.append(schedule.schedule_tree(*arguments))
        return found[-1]

    monkeypatch.setattr(conditioning, "schedule_tree", record_schedule)
    return found


def add_zeros(network, seed):
    """Return `network` with the least probable state of some configurations ruled out."""
    rng, nodes = np.random.default_rng(seed), []
    for node in network.nodes.values():
        is_removed = (node.table == node.table.min(axis=-1, keepdims=True)) & (rng.random(node.table.shape) < 0.5)
        table = np.where(is_removed, 0.0, node.table)
        nodes.append(Discrete(node.name, node.states, table / table.sum(axis=-1, keepdims=True), node.parents))
    return Network(nodes)


@pytest.mark.parametrize("seed", range(3))
def test_all_kinds_of_query_match_the_junction_tree(schedules, seed):
    network = add_zeros(random_network(26, 5, 3, seed), seed)
    given = dict(list(simulate(network, 1, seed).to_pylist()[0].items())[:3])
    unbounded, bounded = Inference(network), Inference(network, method="exact", memory=MEMORY)
    expected, actual = (pd.DataFrame(inference.marginals(given=given)) for inference in (unbounded, bounded))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-9)
    assert any(part.cutset for part in schedules[0].parts)
    last = [name for name in network.order if name not in given][-5:]
    pd.testing.assert_frame_equal(bounded.joint(last[:3], given), unbounded.joint(last[:3], given), rtol=0, atol=1e-9)
    for names in (None, last):
        state, log_posterior = unbounded.most_probable(names, given)
        assert bounded.most_probable(names, given) == (state, pytest.approx(log_posterior, abs=1e-9))


def test_predictions_match_the_junction_tree(client, schedules):
    network = random_network(26, 5, 3, 0)
    names, rows = list(network.nodes), simulate(network, 3).to_pandas()
    expected, actual = (predict(network, rows[names[:2]], names[2:], memory=memory) for memory in (2, MEMORY))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-9)
    assert len(schedules) == 3


def make_grids(count, side):
    """Return a chain of `count` square grids, each attached to the previous one by a single edge."""
    rng, nodes = np.random.default_rng(1), []
    for grid, row, column in np.ndindex(count, side, side):
        neighbors = [(grid, row - 1, column), (grid, row, column - 1)] if row or column else [(grid - 1, side - 1, 0)]
        parents = [str(neighbor) for neighbor in neighbors if min(neighbor) >= 0]
        nodes.append(Discrete(str((grid, row, column)), "abcd", rng.dirichlet([1] * 4, [4] * len(parents)), parents))
    return Network(nodes)


def test_conditioning_is_local_and_respects_the_memory_limit(schedules):
    network, memory = make_grids(6, 7), 2e-3
    expected = pd.DataFrame(query(network))
    query(make_grids(1, 6), memory=MEMORY)  # loads the kernels
    tracemalloc.start()
    actual = query(network, method="exact", memory=memory)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pd.testing.assert_frame_equal(pd.DataFrame(actual), expected, rtol=0, atol=1e-9)
    assert peak_bytes < memory * 1e9 + 5000 * len(network.nodes)  # plus the Python objects of each bucket
    assert sum(bool(part.cutset) for part in schedules[-1].parts) >= 3


def test_evidence_below_the_smallest_float_does_not_underflow(schedules):
    grid = make_grids(1, 6)
    first, last = grid.order[0], grid.order[-1]
    # The evidence on each side favors a different state by a factor of 1e400.
    rare, common = [1e-100, 1 - 1e-100], [0.5, 0.5]
    sensors = [Discrete(f"sensor {shift} {index}", "xy", np.roll([common, rare, rare, rare], shift, 0), [name])
               for shift, name in [(0, first), (1, first), (2, last)] for index in range(4)]  # fmt: skip
    network, given = Network([*grid.nodes.values(), *sensors]), {sensor.name: "x" for sensor in sensors}
    expected, actual = (pd.DataFrame(query(network, given=given, memory=memory)) for memory in (2, MEMORY))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-9)
    assert schedules[0]


def test_map_and_predictions_are_sampled_where_conditioning_is_too_slow(client, monkeypatch, logged_warnings):
    network = random_network(26, 5, 3, 0)
    names, rows = list(network.nodes), simulate(network, 3).to_pandas()
    given = rows[names[:4]].iloc[0].to_dict()
    states, log_posterior = Inference(network).most_probable(given=given)
    expected_risks = predict(network, rows[names[:2]], names[2:])
    monkeypatch.setattr("bnscale.models.inference.exact.propagate_by_conditioning", lambda *arguments: None)
    actual = Inference(network, memory=1e-6).most_probable(given=given)
    assert actual == (states, pytest.approx(log_posterior, abs=0.1))
    assert "falling back to sampling" in logged_warnings[0]
    risks = predict(network, rows[names[:2]], names[2:], memory=1e-6)
    errors = (risks.filter(like="=") - expected_risks.filter(like="=")).abs().to_numpy()
    assert 1e-4 < errors.mean() < 0.02
    with pytest.raises(InputError, match=r"requires .* GB"):
        Inference(network, method="exact", memory=1e-6).most_probable(given=given)
