"""Parquet as pandas, Spark and DuckDB write it, and as `convert` does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from bnscale import InputError
from bnscale.cli.main import main
from bnscale.config.data import DataSettings
from bnscale.io.open import open_dataset


def test_hive_partitions_are_annotations_unless_declared_as_variables(tmp_path, read_dataset):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "y": 1.0, "site": ["a/b", "a/b", None], "year": [1, 2, 1]})
    pq.write_to_dataset(pa.Table.from_pandas(frame), tmp_path, partition_cols=["site", "year"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.crc").write_text("checksum")
    for path in (tmp_path, str(tmp_path / "*/*/*.parquet")):
        variables, annotations = read_dataset(path)
        actual = pd.concat([variables, annotations], axis=1).sort_values("x", ignore_index=True)
        assert list(variables) == ["x", "y"]
        assert actual.fillna("none").equals(frame.fillna("none"))
    assert list(read_dataset(tmp_path, types={"site": "discrete"})[0]) == ["x", "y", "site"]


def test_column_types_are_promoted_across_files(tmp_path, read_dataset):
    first = {
        "level": pa.array(["b", "a"]).dictionary_encode(),
        "number": pa.array([1, None], pa.int16()),
        "flag": [True, None],
        "a.b": [None, None],
    }
    second = {"a.b": [1.5, 2.5], "level": pa.array(["c", "b"]).dictionary_encode(), "number": [0.5, 2.0]}
    pq.write_table(pa.table(first), tmp_path / "part-2")
    pq.write_table(pa.table(second | {"flag": [False, True]}), tmp_path / "part-10")
    assert read_dataset(tmp_path)[0].astype(object).where(lambda frame: frame.notna(), None).to_dict("list") == {
        "level": ["b", "a", "c", "b"],
        "number": [1, None, 0.5, 2],
        "flag": [True, None, False, True],
        "a.b": [None, None, 1.5, 2.5],
    }


def test_pandas_index_stored_in_only_some_files(tmp_path, read_dataset):
    frame = pd.DataFrame({"x": np.arange(6) / 2, "y": 1.0})
    frame[:3].to_parquet(tmp_path / "1.parquet")
    frame.iloc[[3, 5, 4]].to_parquet(tmp_path / "2.parquet")
    assert read_dataset(tmp_path)[0].equals(frame.iloc[[0, 1, 2, 3, 5, 4]].reset_index(drop=True))


@pytest.mark.parametrize(
    ("other", "message"),
    [({"x": [1, 2], "z": [1, 2]}, "'y', 'z' are in only one"), ({"x": [1, 2], "y": ["a", "b"]}, "Field y")],
)
def test_incompatible_schemas_are_rejected(other, message, tmp_path, read_dataset):
    pq.write_table(pa.table({"x": [1, 2], "y": [1, 2]}), tmp_path / "1.parquet")
    pq.write_table(pa.table(other), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_delta_table_is_rejected(tmp_path, read_dataset):
    pq.write_table(pa.table({"x": [1, 2], "y": [1, 2]}), tmp_path / "1.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").touch()
    with pytest.raises(InputError, match="deleted rows"):
        read_dataset(tmp_path)


def test_fingerprint_depends_on_the_contents_only(tmp_path, expression):
    def compute_fingerprint(frame, name):
        frame.to_parquet(tmp_path / name)
        return open_dataset(DataSettings(path=tmp_path / name), None).fingerprint

    assert (
        compute_fingerprint(expression, "a")
        == compute_fingerprint(expression, "b")
        != compute_fingerprint(expression + 1, "a")
    )


def run_convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def test_convert_splits_a_large_table_into_files(tmp_path, expression, small_blocks, monkeypatch):
    monkeypatch.setattr("bnscale.io.convert.MAX_CHUNKS_PER_FILE", 7)
    expression.to_csv(tmp_path / "data.csv")
    output_path = tmp_path / "out.parquet"
    assert run_convert(tmp_path / "data.csv", output_path).exit_code == 0
    assert [pq.read_metadata(part).num_rows for part in sorted(output_path.iterdir())] == [28, 28, 4]
    np.testing.assert_array_equal(pd.read_parquet(output_path), expression)
    assert (
        run_convert(tmp_path / "data.csv", output_path, "--overwrite", "--set", "data.variables=[NO, 007]").exit_code
        == 0
    )
    assert list(pd.read_parquet(output_path)) == ["NO", "007"]


def test_failed_convert_preserves_existing_files(tmp_path, write_file):
    data, output_path = write_file("a,b\n1,2\n3,4\n"), write_file("existing", "out.parquet")
    malformed = write_file("a,b\n1,2\n3,4\n5\n", "malformed.csv")
    (tmp_path / "directory").mkdir()
    notes = write_file("existing", "directory/notes.txt")
    for arguments in (
        [data, output_path],
        [malformed, output_path, "--overwrite"],
        [data, data, "--overwrite"],
        [data, notes.parent, "--overwrite"],
    ):
        assert run_convert(*arguments).exit_code == 2
    assert output_path.read_text() == notes.read_text() == "existing"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "directory", "malformed.csv", "out.parquet"]
