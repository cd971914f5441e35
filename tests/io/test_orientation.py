"""Table orientation, gene names, column roles and regulator matching."""

import numpy as np
import pandas as pd
import pytest

from bnscale import InputError
from bnscale.io.variables import filter_measured_regulators

VALUES = np.arange(12).reshape(4, 3) / 4
ROWS, COLUMNS = ["w", "x", "y", "z"], ["a", "b", "c"]


def make_table(rows=ROWS, columns=COLUMNS, heading=None):
    return pd.DataFrame(VALUES, pd.Index(rows, name=heading), columns)


@pytest.mark.parametrize(
    ("frame", "settings", "genes_in_rows"),
    [
        (make_table(), {"orientation": "genes_in_rows"}, True),
        (make_table(heading="gene"), {"orientation": "samples_in_rows"}, False),
        (make_table(), {"regulators": ["x", "unmeasured"]}, True),
        (make_table(), {"regulators": ["X"]}, True),
        (make_table(), {"regulators": ["b"]}, False),
        (make_table(), {"variables": ["x", "y"]}, True),
        (make_table(heading="Gene symbol"), {}, True),
        (make_table(rows=[7157, 1, 10, 100], heading="GeneID"), {}, True),
        (make_table(heading="Sample_ID"), {}, False),
        (make_table(rows=[f"ENSG0000000000{index}.2" for index in range(4)]), {}, True),
        (make_table(rows=["YAL001C", "YAL002W", "x", "y"]), {}, True),
        (make_table(columns=["GSM1001", "GSM1002", "GSM1003"]), {}, True),
        (make_table(columns=["ZNF1", "b", "c"]), {}, False),
        (make_table(rows=["AAACCTGAGAAGGCCT-1", "AAACCTGAGACAGACC-1", "y", "z"]), {}, False),
        (make_table(rows=[1, 2, 3, 4], columns=["S1", "S2", "S3"]), {}, False),
    ],
)
def test_orientation(frame, settings, genes_in_rows, write_file, read_dataset, captured_log):
    variables, _ = read_dataset(write_file(frame.to_csv()), **settings)
    np.testing.assert_array_equal(variables, VALUES.T if genes_in_rows else VALUES)
    assert list(variables) == list(map(str, frame.index if genes_in_rows else frame.columns))
    assert ("genes are in rows" in captured_log.text) == genes_in_rows


def test_ambiguous_text_is_rejected_but_a_data_frame_defaults_to_samples_in_rows(write_file, read_dataset):
    with pytest.raises(InputError, match=r"Set data\.orientation"):
        read_dataset(write_file(make_table().to_csv()))
    assert list(read_dataset(make_table())[0]) == COLUMNS
    assert list(read_dataset(make_table(), regulators=["x"])[0]) == ROWS
    assert list(read_dataset(make_table(rows=["TP53", "MYC", "y", "z"]))[0]) == COLUMNS  # knockouts


def test_numeric_gene_metadata_columns_are_not_samples(write_file, read_dataset):
    path = write_file("gene,entrez_id,Length,score,wt,wt\nA,1,900,0.1,5,6\nB,20,1500,0.2,7,8\n__no_feature,3,0,0,9,9\n")
    variables, annotations = read_dataset(path, annotations=["score"])
    assert variables.to_dict("list") == {"A": [5, 6], "B": [7, 8]}
    assert list(annotations["sample"]) == ["wt", "wt-1"]


def test_duplicate_gene_names(write_file, read_dataset):
    with_ids = write_file("Gene,probe,s1,s2\nA,p1,1,2\nB,p2,3,4\nA,p3,5,6\n,p4,7,8\nC,p5,9,9\n")
    assert list(read_dataset(with_ids)[0]) == ["p1", "p2", "p3", "p4", "p5"]
    assert list(read_dataset(with_ids, regulators=["B"])[0]) == ["A", "B", "A (p3)", "p4", "C"]
    without_ids = write_file("Gene,s1,s2\n1-Mar,1,2\nB,3,4\n1-Mar,5,6\n")
    with pytest.raises(InputError, match=r"called '1-Mar'.*data\.repeats"):
        read_dataset(without_ids)
    assert list(read_dataset(without_ids, repeats="number")[0]) == ["1-Mar", "B", "1-Mar-1"]


@pytest.mark.parametrize("input_format", ["frame", "csv", "parquet"])
def test_identifiers_never_become_variables(input_format, tmp_path, read_dataset, captured_log):
    row_count = 600
    frame = pd.DataFrame({
        "n": range(1, row_count + 1),
        "x": np.arange(row_count) / 8,
        "code": [f"k{index}" for index in range(row_count)],
        "patient_id": np.arange(row_count) % 3,
        "town": [f"t{index % 280}" for index in range(row_count)],
        "when": pd.date_range("2020-01-01", periods=row_count),
        "smokes": ["yes", "no"] * (row_count // 2),
        "ID1": np.arange(row_count) % 5,
    })  # fmt: skip
    if input_format != "frame":
        getattr(frame, f"to_{input_format}")(tmp_path / "data", index=False)
    data = frame if input_format == "frame" else tmp_path / "data"
    variables, annotations = read_dataset(data)
    assert list(variables) == ["x", "smokes", "ID1"]
    assert list(annotations) == ["n", "code", "patient_id", "town", "when"]
    assert "'patient_id'" in captured_log.text
    assert list(read_dataset(data, numeric_only=True)[0]) == ["x", "ID1"]
    assert list(read_dataset(data, numeric_only=True, types={"smokes": "discrete"})[0]) == ["x", "ID1"]
    assert "patient_id" in read_dataset(data, variables=["x", "patient_id"])[0]
    assert list(read_dataset(data, annotations=["ID1"])[0]) == ["x", "smokes"]
    with pytest.raises(InputError, match="Did you mean 'smokes'"):
        read_dataset(data, annotations=["smoke"])


def test_intervals_are_levels(read_dataset):
    frame = pd.DataFrame({"x": np.arange(6.0), "half": pd.cut(np.arange(6), [-1, 2, 5])})
    assert list(read_dataset(frame)[0]["half"]) == ["(-1, 2]"] * 3 + ["(2, 5]"] * 3


def test_label_columns_in_an_expression_matrix_are_annotations(read_dataset):
    def make_labeled_frame(names):
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(10, len(names))), columns=names)
        return frame.assign(tissue=["liver", "lung"] * 5, batch=[1, 2] * 5)

    plain = [f"v{index}" for index in range(600)]
    assert list(read_dataset(make_labeled_frame(plain))[1]) == ["tissue", "batch"]
    assert list(read_dataset(make_labeled_frame(plain[:30]), regulators=["v1"])[1]) == ["tissue", "batch"]
    assert list(read_dataset(make_labeled_frame([f"ZNF{index}" for index in range(30)]))[1]) == ["tissue", "batch"]
    assert read_dataset(make_labeled_frame(plain[:30]))[1].empty


GENES = [f"Gene{index}" for index in range(200)]
ENSEMBL = [f"ENSG{index:011}" for index in range(200)]


@pytest.mark.parametrize(
    ("regulators", "names", "cause"),
    [
        (["GENE1", "GENE2"], GENES, "None of the 2.*'GENE1'.*'Gene1'.*letter case"),
        (["GENE1", "GENE2", "Gene3"], GENES, "Only 1 of the 3.*letter case"),
        (ENSEMBL[:5], [f"{name}.4" for name in ENSEMBL], "version"),
        (["TP53"], ENSEMBL, "'TP53'.*'ENSG00000000000'.*uses symbols and the data Ensembl IDs"),
        (["TP53"], ["GSM1001", "GSM1002"], "genes may be in rows"),
    ],
)
def test_regulators_that_do_not_match(regulators, names, cause):
    with pytest.raises(InputError, match=cause):
        filter_measured_regulators(regulators, names, "tfs.txt")


def test_regulators_that_match(captured_log):
    assert filter_measured_regulators(["Gene1", "other"], GENES, "tfs.txt") == ["Gene1"]
    assert "1 of the 2 regulators" in captured_log.text
    assert "WARNING" not in captured_log.text
    assert filter_measured_regulators(["Gene1", *ENSEMBL], GENES, "tfs.txt") == ["Gene1"]
    assert "only 1 of the 201 regulators" in captured_log.text
