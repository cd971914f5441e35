import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.exceptions import InputError
from bnscale.graph.constraints import get_required_edges, mark_allowed_edges
from bnscale.preprocessing.lags import find_windows

SERIES = {"series": "run", "time": "minutes"}


def make_labeled_series():
    """Each value encodes its series and time."""
    rows = [(run, 10.0 * step) for run, length in (("a", 4), ("b", 1), ("c", 3)) for step in range(length)]
    frame = pd.DataFrame(rows, columns=["run", "minutes"])
    return frame.assign(A=frame["minutes"] + 100.0 * frame["run"].map({"a": 1, "b": 2, "c": 3}), B=frame["run"] + "!")


def simulate_feedback(series=30, steps=12):
    rng, rows = np.random.default_rng(0), []
    for run in range(series):
        state, older = rng.normal(size=(2, 3))
        for step in range(steps):
            rows.append((run, step, *state))
            means = [0.5 * state[0] - 0.6 * state[1], 0.7 * state[0], 0.8 * older[1]]
            state, older = means + rng.normal(size=3), state
    return pd.DataFrame(rows, columns=["run", "minutes", "A", "B", "C"])


@pytest.mark.parametrize("seed", range(3))
def test_rows_pair_within_their_series_in_any_order_and_split(preprocess, seed):
    frame = make_labeled_series().sample(frac=1, random_state=seed)
    output = preprocess(frame, [2, 5], annotations=SERIES)
    assert output.values["A"].tolist() == [110, 120, 130, 310, 320]
    assert output.values["A (t-1)"].tolist() == [100, 110, 120, 300, 310]
    assert output.values["B (t-1)"].tolist() == ["a!"] * 3 + ["c!"] * 2
    assert "too short (1)" in output.notes


def test_longer_lags_and_the_design_follow_the_current_row(preprocess):
    frame = make_labeled_series().assign(target=[None, None, None, "A", "A", None, "A", None])
    output = preprocess(frame, annotations=SERIES | {"lags": 2, "groups": "run", "interventions": "target"})
    assert output.values[["A", "A (t-1)", "A (t-2)"]].to_numpy().tolist() == [
        [120, 110, 100],
        [130, 120, 110],
        [320, 310, 300],
    ]
    assert output.design.groups.tolist() == [0, 0, 1]
    assert output.design.regimes.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "format_times",
    [
        lambda minutes: (minutes * 5).astype(str),
        lambda minutes: pd.to_datetime(minutes, unit="D"),
        lambda minutes: pd.to_datetime(minutes, unit="D").astype(str),
    ],
)
def test_times_may_be_text_or_dates(preprocess, format_times):
    frame = make_labeled_series()
    output = preprocess(frame.assign(minutes=format_times(frame["minutes"]))[::-1], annotations=SERIES)
    assert output.values["A"].tolist() == [110, 120, 130, 310, 320]


def test_knowledge_applies_to_the_lagged_copies(preprocess):
    frame = simulate_feedback(2).assign(D=1.5, E=2.5)
    knowledge = {
        "regulators": ["A", "B", "C"],
        "roots": ["E"],
        "tiers": [["A", "B"], ["C"]],
        "forbidden": [["A", "D"]],
        "required": [["A", "B"], ["B", "A"], ["C", "C"]],
    }
    dataset_spec = preprocess(frame, annotations=SERIES | {"lags": 2}, knowledge=knowledge).dataset_spec
    names, pairs = np.array(dataset_spec.names), np.argwhere(np.ones((len(dataset_spec.names),) * 2))
    children = {"A": "ABC", "B": "ABCD", "C": "CD"}
    expected = {(f"{source} (t-{lag})", target) for source in children for target in children[source] for lag in (1, 2)}
    assert set(map(tuple, names[pairs[mark_allowed_edges(dataset_spec.constraints, pairs)]])) == expected
    assert set(map(tuple, names[get_required_edges(dataset_spec.constraints)])) == {
        ("A (t-1)", "B"),
        ("B (t-1)", "A"),
        ("C (t-1)", "C"),
    }


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"minutes": "2h"}, {}, "must hold numbers or dates"),
        ({"minutes": np.nan}, {}, "Only 0 rows"),
        ({}, {"lags": 9}, "Only 0 rows"),
    ],
)
def test_invalid_series_raise_input_errors(preprocess, change, settings, message):
    with pytest.raises(InputError, match=message):
        preprocess(make_labeled_series().assign(**change), annotations=SERIES | settings)


def test_a_run_reports_the_feedback_loop_with_unlagged_names(client):
    result = bnscale.learn(simulate_feedback(), annotations=SERIES | {"lags": 2})
    expected = {("A", "A", 1), ("B", "A", 1), ("A", "B", 1), ("B", "C", 2)}
    for table in (result.best_dag, result.cpdag, result.edges.query("probability > 0.9")):
        assert set(table[["source", "target", "lag"]].itertuples(index=False)) == expected
    assert result.edges["lag"].min() == 1
    assert result.nodes[["name", "parents", "children"]].to_numpy().tolist() == [["A", 2, 2], ["B", 1, 2], ["C", 1, 0]]
    assert result.run["variables"] == 3


@pytest.mark.parametrize("lags", [1, 2])
def test_windows_step_through_distinct_times_despite_ties(lags):
    rng = np.random.default_rng(0)
    series, times = rng.integers(3, size=200).astype(np.int32), rng.exponential(size=200).round(1)
    windows = find_windows(series, pd.Series(times), lags)[0]
    earlier = [np.unique(times[(series == series[row]) & (times <= times[row])])[::-1] for row in range(200)]
    assert sorted(windows[:, 0]) == [row for row in range(200) if len(earlier[row]) > lags]
    for window in windows:
        assert times[window].tolist() == earlier[window[0]][: lags + 1].tolist()
        assert len(set(series[window])) == 1


def test_unlabeled_replicates_are_paired_in_file_order_with_a_warning(caplog):
    caplog.set_level("WARNING", "bnscale")
    windows = find_windows(np.zeros(6, np.int32), pd.Series([0, 1, 2, 0, 1, 2]), 1)[0]
    assert windows.tolist() == [[1, 0], [4, 3], [2, 1], [5, 4]]
    assert "annotations.series" in caplog.text


def test_each_time_column_is_a_branch(preprocess):
    nan = np.nan
    frame = pd.DataFrame({"x": np.arange(7) + 0.5, "y": np.arange(7) + 10.5})
    frame = frame.assign(left=[0, 0.1, 0.5, 0.6, nan, nan, np.inf], right=[0, 0.2, nan, nan, 0.3, 0.9, nan])
    values = preprocess(frame, annotations={"time": ["left", "right"]}).values
    assert (values[["x", "x (t-1)"]] - 0.5).to_numpy().tolist() == [[1, 0], [2, 1], [3, 2], [4, 1], [5, 4]]
