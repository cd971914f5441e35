"""Missing-value markers and declared codes, in every format."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bnscale
from bnscale.config.loader import make_config, parse_assignments
from bnscale.io.convert import convert_data


@pytest.fixture(params=["frame", "csv", "parquet", "excel"])
def store_frame(request, tmp_path):
    def store_frame(frame):
        if request.param == "frame":
            return frame
        getattr(frame, f"to_{request.param}")(tmp_path / "data.xlsx", index=False)
        return tmp_path / "data.xlsx"

    return store_frame


def test_a_declared_code_matches_by_value(store_frame, read_dataset):
    columns = {"real": [1.5, -999.0, 2.5, 1.5], "count": [1, -999, 2, 1], "word": ["a", "-999.0", "b", "a"]}
    frame = pd.DataFrame(columns).assign(level=pd.Categorical([3, -999, 4, 3]))
    variables, _ = read_dataset(store_frame(frame), missing=[-999])
    assert variables.isna().sum(axis=1).tolist() == [0, 4, 0, 0]
    assert variables.iloc[2].tolist() == [2.5, 2, "b", 4]


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_matrix])
def test_a_declared_code_in_a_float32_matrix(convert_matrix, tmp_path, read_dataset):
    anndata.AnnData(convert_matrix(np.array([[1, -9.9], [0, 2]], np.float32))).write_h5ad(tmp_path / "data.h5ad")
    variables, annotations = read_dataset(tmp_path / "data.h5ad", missing=[-9.9, 0])
    np.testing.assert_array_equal(variables, [[1, np.nan], [np.nan, 2]])
    assert list(annotations["obs_names"]) == ["0", "1"]


def test_a_declared_code_with_genes_in_rows(write_file, read_dataset):
    variables, _ = read_dataset(write_file("gene,s1,s2\nA,1,-999.0\nB,3,4\n"), missing="-999")
    np.testing.assert_array_equal(variables, [[1, 3], [np.nan, 4]])


@pytest.mark.parametrize("marker", ["?", "N/A", ".", "*"])
def test_a_marker_is_missing_among_numbers_and_words(marker, store_frame, read_dataset):
    frame = pd.DataFrame({"real": ["1.5", marker, "−2.5"], "code": ["1", marker, "2"], "word": ["a", marker, "a"]})
    variables, _ = read_dataset(store_frame(frame))
    np.testing.assert_array_equal(variables[["real", "code"]], [[1.5, 1], [np.nan, np.nan], [-2.5, 2]])
    assert variables["word"].isna().tolist() == [False, True, False]


def test_markers_in_a_column_of_python_objects(read_dataset):
    variables, _ = read_dataset(pd.DataFrame({"a": [1.5, "?", "n.d.", 2]}), missing="n.d.")
    np.testing.assert_array_equal(variables["a"], [1.5, np.nan, np.nan, 2])


def test_a_column_with_a_word_after_the_inspected_rows_remains_text(read_dataset):
    variables, _ = read_dataset(pd.DataFrame({"children": ["1", "2", "?"] * 2000 + ["3+"]}))
    assert set(variables["children"].dropna()) == {"1", "2", "3+"}


def test_an_annotation_with_markers_is_numeric(write_file, read_dataset):
    samples = write_file("age,weight\n31,-999\n?,70.5\n45,.\n")
    _, annotations = read_dataset(pd.DataFrame({"x": [0.5, 1, 2]}), samples=samples, missing=[-999])
    np.testing.assert_array_equal(annotations, [[31, np.nan], [np.nan, 70.5], [45, np.nan]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("?", ["?"]), ("*", ["*"]), ("-", ["-"]), (".", ["."]), ("[?]", ["?"]), ("[?, -999]", ["?", "-999"])],
)
def test_symbols_can_be_set_on_the_command_line(text, expected):
    assert make_config(parse_assignments([f"data.missing={text}"])).data.missing_codes == expected


def test_shared_markers_make_no_edge_and_suspect_levels_are_reported(client, captured_log):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.choice(["yes", "no", "Yes"], 400), "b": rng.choice(["EU", "NA"], 400)})
    frame[rng.random(400) < 0.08] = "?"
    result = bnscale.learn(dd.from_pandas(frame, npartitions=2), method={"name": "search"})
    assert result.best_dag.empty
    assert "'Yes', 'yes' in 'a'" in captured_log.text
    assert "NA is read as a level of 'b'" in captured_log.text


@pytest.mark.parametrize(("missing", "expected_count"), [([], 1), (["NA"], 0)])
def test_convert_warns_of_na_levels_but_not_of_identifiers(tmp_path, captured_log, missing, expected_count):
    path = tmp_path / "data.csv"
    path.write_text("id,x,region\nNA,1.5,NA\nb,2.5,EU\nc,0.5,NA\nd,3.5,EU\ne,4.5,US\nf,0.1,US\n")
    convert_data(make_config({"data.path": path, "data.missing": missing}), str(tmp_path / "data.parquet"))
    assert captured_log.text.count("NA is read as a level of 'region';") == expected_count
    assert captured_log.text.count("is read as a level") == expected_count
