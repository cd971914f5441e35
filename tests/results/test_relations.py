import pandas as pd
import pytest

import bnscale


def test_relations_command_reports_indirect_relations(run_directory, run_command, tmp_path):
    assert run_command("relations", run_directory, "a", "--out", tmp_path / "a.tsv").exit_code == 0
    table = pd.read_csv(tmp_path / "a.tsv", sep="\t").set_index("target")
    assert set(table["source"]) == {"a"}
    assert table.loc["d", "ancestor"] > 0.9
    assert table.loc["d", "total_effect"] == pytest.approx(0.8 * 0.8, abs=0.1)
    assert table.loc["b", "markov_blanket"] > 0.9
    assert len(run_command("relations", run_directory).stdout.splitlines()) == 1 + len(
        bnscale.load(run_directory).relations()
    )


def test_computed_lagged_relations_equal_stored_table(lagged_result):
    keys = ["source", "target", "lag"]
    computed, stored = (
        table.set_index(keys).sort_index() for table in (lagged_result.relations(), lagged_result.table("relations"))
    )
    pd.testing.assert_frame_equal(computed, stored, check_index_type=False)
    assert lagged_result.relations("y").set_index(keys).loc[("y", "x", 1), "total_effect"] == pytest.approx(
        -0.5, abs=0.1
    )


def test_invalid_relation_requests_are_rejected(run_directory, run_command, make_result):
    unknown = run_command("relations", run_directory, "A")
    assert (unknown.exit_code, "Did you mean 'a'" in unknown.stderr) == (2, True)
    reserved = run_command("relations", run_directory, "a", "--out", run_directory / "relations.parquet", "--overwrite")
    assert (reserved.exit_code, "is reserved" in reserved.stderr) == (2, True)
    with pytest.raises(bnscale.InputError, match="require DAG samples"):
        make_result([], list("ab"), method="search").relations()
