"""Tables that could be misread: each gives the right values, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from bnscale import InputError
from bnscale.config.data import DataSettings
from bnscale.io.open import open_dataset


@pytest.mark.parametrize("regulators", [["0", "1"], ["0", "7"]])
@pytest.mark.parametrize("shape", [(5, 60), (60, 5)])
def test_regulators_that_match_both_axes(regulators, shape, write_file, read_dataset):
    frame = pd.DataFrame(np.random.default_rng(0).random(shape))
    with pytest.raises(InputError, match=r"Set data\.orientation"):
        read_dataset(write_file(frame.to_csv()), regulators)
    assert read_dataset(frame.rename(index=str), regulators)[0].shape == shape
    assert read_dataset(write_file(frame.to_csv(index_label="gene")), regulators)[0].shape == shape[::-1]


def make_gene_table(headings):
    values = np.random.default_rng(0).random((6, len(headings.split())))
    return pd.DataFrame(values, [f"G{index}" for index in range(6)], headings.split()).to_csv(sep="\t")


@pytest.mark.parametrize(
    ("headings", "message"),
    [
        ("length eff_length est_counts tpm", "single sample"),
        ("coverage FPKM FPKM_conf_lo FPKM_conf_hi", "single sample"),
        ("unstranded stranded_first stranded_second tpm_unstranded fpkm_unstranded", "single sample"),
        ("baseMean log2FoldChange lfcSE stat pvalue padj", "differential expression"),
        ("value_1 value_2 log2(fold_change) test_stat p_value q_value", "differential expression"),
        ("logFC AveExpr t P.Value adj.P.Val B", "differential expression"),
        ("p_val avg_log2FC pct.1 pct.2 p_val_adj cluster", "differential expression"),
        ("scores logfoldchanges pvals pvals_adj", "differential expression"),
        ("a_vs_b_log2FC a_vs_b_padj a_vs_c_log2FC a_vs_c_padj", "differential expression"),
    ],
)
def test_result_tables_are_rejected(headings, message, write_file, read_dataset):
    with pytest.raises(InputError, match=message):
        read_dataset(write_file(make_gene_table(headings)))


@pytest.mark.parametrize("samples", ["a_TPM b_TPM c_TPM", "ko1_log2FC ko2_log2FC ko3_log2FC"])
def test_samples_that_are_named_after_a_measure(samples, write_file, read_dataset):
    assert list(read_dataset(write_file(make_gene_table(samples)))[1]["sample"]) == samples.split()


def test_samples_beside_test_results(write_file, read_dataset):
    path = write_file(make_gene_table("a b c a_vs_b_log2FC a_vs_b_padj"))
    assert list(read_dataset(path)[1]["sample"]) == list("abc")


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_without_cached_values_are_rejected(engine, tmp_path, read_dataset):
    pd.DataFrame({"a": [1, 2], "b": ["=A2*2", "=A3*2"]}).to_excel(tmp_path / "data.xlsx", index=False, engine=engine)
    with pytest.raises(InputError, match="formulas without cached values, in the cells 'B2', 'B3'"):
        read_dataset(tmp_path / "data.xlsx")


def test_cached_values_of_formulas_are_read(tmp_path, read_dataset):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        for row in (1, 2):
            sheet.write(row, 0, row)
            sheet.write_formula(row, 1, f"=A{row + 1}-1", value=row - 1)
    assert read_dataset(tmp_path / "data.xlsx")[0].to_dict("list") == {"a": [1, 2], "b": [0, 1]}


@pytest.mark.parametrize("location", ["", "table", "table/data", "table/data/*.parquet"])
@pytest.mark.parametrize(
    ("name", "metadata"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_table_formats_that_keep_deleted_rows(location, name, metadata, tmp_path, expression, read_dataset):
    for path in (tmp_path / "table" / metadata, tmp_path / "table/data/0.parquet"):
        path.parent.mkdir(parents=True)
        expression.to_parquet(path)
    with pytest.raises(InputError, match=f"{name} table also contains deleted rows"):
        read_dataset(str(tmp_path / location))


def test_geo_channels_and_repeated_keys_are_all_kept(write_file, read_dataset):
    text = (
        "!Series_title\tx\n"
        "!Sample_characteristics_ch1\ttissue: liver\ttissue: lung\n"
        "!Sample_characteristics_ch1\tdrug: a\tdrug: b\n"
        "!Sample_characteristics_ch1\tdrug: c\tsample: u\n"
        "!Sample_characteristics_ch2\ttissue: pool\ttissue: pool\n"
        "!Sample_characteristics_ch2\tage: 3\tage: ?\n"
        "!series_matrix_table_begin\nID_REF\tGSM1\tGSM2\np1\t1.5\t2\np2\t3\t4.5\n!series_matrix_table_end\n"
    )
    assert read_dataset(write_file(text))[1].fillna("").to_dict("list") == {
        "sample": ["GSM1", "GSM2"],
        "tissue": ["liver", "lung"],
        "drug": ["a", "b"],
        "drug-1": ["c", ""],
        "sample-1": ["", "u"],
        "tissue_ch2": ["pool", "pool"],
        "age": [3, ""],
    }


def test_gct_with_many_and_repeated_fields(write_file, read_dataset):
    fields = "".join(f"dose\tna\t{index}\t{index}\n" for index in range(250))
    variables, annotations = read_dataset(
        write_file(f"#1.3\n2\t2\t1\t250\nid\tx\ts1\ts2\n{fields}A\ta\t1\t2\nB\tb\t3\t4\n")
    )
    assert variables.to_dict("list") == {"A": [1, 2], "B": [3, 4]}
    assert annotations.iloc[0].tolist() == ["s1", *range(250)]


@pytest.mark.parametrize("role_columns", [(), ("guide",)])
def test_only_an_unused_column_draws_a_warning_that_names_the_limit(role_columns, captured_log):
    frame = pd.DataFrame({"x": np.arange(900.0), "guide": [f"g{row % 300}" for row in range(900)]})
    open_dataset(DataSettings(), None, frame, None, role_columns)
    assert ("WARNING" in captured_log.text) == ("the limit is 255 levels" in captured_log.text) == (not role_columns)
