import pandas as pd
import pytest

import bnscale
from bnscale import InputError

NAMES = list("abcdefghij")


def get_changes(table):
    return {(row.source, row.target): row.change for row in table.itertuples()}


def test_each_change_type_is_listed_once(make_result):
    same = ("i", "j", 0.9, 0.0, 0.9, 0.5)
    first = [("b", "a", 0.5, 0.45, 0.0, 0.5), ("e", "f", 0.9, 0.0, 0.9, 0.5), ("g", "h", 0.8, 0.0, 0.8, 0.5)]
    second = [("c", "d", 0.7, 0.0, 0.7, 0.5), ("f", "e", 0.9, 0.0, 0.9, 0.5), ("g", "h", 0.9, 0.0, 0.9, -0.5)]
    table = bnscale.compare(make_result([*first, same], NAMES), make_result([*second, same], NAMES[::-1]))
    assert list(get_changes(table).items()) == [
        (("b", "a"), "only in a"),
        (("e", "f"), "reversed"),
        (("g", "h"), "sign"),
        (("c", "d"), "only in b"),
    ]
    assert table["difference"].tolist() == pytest.approx([0.95, 0.9, 0.8, 0.7])


def test_difference_within_mcse_is_not_listed(make_result):
    def compare_with_mcse(error, **options):
        runs = [
            make_result([("a", "b", probability, 0.0, probability, 0.5, error)], **options)
            for probability in (0.7, 0.0)
        ]
        return get_changes(bnscale.compare(*runs))

    assert compare_with_mcse(0.05) == {("a", "b"): "only in a"}
    assert compare_with_mcse(0.2) == {}
    assert compare_with_mcse(0.07, method="bagged", diagnostics={"rms_mcse": 0.07, "steps": 60})
    assert not compare_with_mcse(0.07, method="bagged", diagnostics={"rms_mcse": 0.07, "steps": 6})


@pytest.mark.parametrize(
    ("high", "low", "expected_count"), [(0.85, 0.15, 0), (0.95, 0.05, 1), (0.75, 0.0, 1), (1.0, 0.4, 0)]
)
def test_bagged_difference_must_exceed_row_sampling_error(make_result, high, low, expected_count):
    options = {"method": "bagged", "diagnostics": {"rms_mcse": 0.01}}
    runs = [
        make_result([("a", "b", probability, 0.0, probability, 0.5, 0.01)], **options) for probability in (high, low)
    ]
    assert len(bnscale.compare(*runs)) == len(bnscale.compare(*runs[::-1])) == expected_count


def test_reversible_edges_and_insignificant_signs_are_not_changes(make_result):
    first = make_result([("a", "b", 0.9, 0.1, 0.0, 0.5), ("c", "d", 0.9, 0.0, 0.9, 0.02)])
    second = make_result([("b", "a", 0.9, 0.1, 0.0, 0.5), ("c", "d", 0.9, 0.0, 0.9, -0.5)])
    assert bnscale.compare(first, second).empty


def test_edges_of_unshared_variables_are_ignored(make_result):
    first = make_result([("a", "b", 0.9, 0.0, 0.9, 0.5), ("a", "c", 0.9, 0.0, 0.9, 0.5)], list("abcd"))
    second = make_result([], list("abd"))
    second.nodes.loc[1, "left_out"] = "constant"
    assert bnscale.compare(first, second).empty


def test_incomparable_runs_are_rejected(small_result, make_result, lagged_result):
    with pytest.raises(InputError, match=r"Run B \(search\) produced a single graph"):
        bnscale.compare(small_result, make_result([], list("AB"), method="search"))
    with pytest.raises(InputError, match="share fewer than 2"):
        bnscale.compare(small_result, make_result([], list("ab")))
    with pytest.raises(InputError, match="lagged"):
        bnscale.compare(small_result, lagged_result)
    with pytest.raises(InputError, match="from 0 to 1"):
        bnscale.compare(small_result, small_result, 50)
    assert bnscale.compare(lagged_result, lagged_result).empty


def test_compare_command_finds_lost_edge(client, run_directory, simulate_collider, run_command, tmp_path):
    replicate = bnscale.learn(simulate_collider(2), out=tmp_path / "replicate").folder
    assert run_command("compare", run_directory, replicate).stdout.startswith("No edge differs")
    treated = bnscale.learn(simulate_collider(3, slope=0.0), out=tmp_path / "treated").folder
    assert run_command("compare", run_directory, treated).stdout.splitlines()[1].split()[:5] == [
        "c",
        "d",
        "only",
        "in",
        "a",
    ]
    run_command("compare", treated, run_directory, "--out", tmp_path / "changes.csv")
    assert get_changes(pd.read_csv(tmp_path / "changes.csv")) == {("c", "d"): "only in b"}
