"""Real files, compared with what pandas, SciPy, h5py and anndata read when given the layout explicitly."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy.io import mmread

from bnscale.cli.main import main


def make_text_reader(drop=(), **options):
    def read_text(path):
        table = pd.read_csv(path, float_precision="round_trip", **{"sep": "\t", "index_col": 0} | options)
        return table.drop(columns=list(drop)).T

    return read_text


def read_gct_13(path):
    return make_text_reader(skiprows=[0, 1, *range(3, 22)])(path).iloc[11:]


def read_10x(directory, genes="features", extension=".gz"):
    names = pd.read_csv(directory / f"{genes}.tsv{extension}", sep="\t", header=None)[1]
    cells = pd.read_csv(directory / f"barcodes.tsv{extension}", header=None)[0]
    return pd.DataFrame(mmread(directory / f"matrix.mtx{extension}", spmatrix=False).toarray().T, cells, names)


def read_loom(path):
    with h5py.File(path) as file:
        cells, genes = (file[name].asstr()[:] for name in ("col_attrs/CellID", "row_attrs/Gene"))
        return pd.DataFrame(file["matrix"][:].T, cells, genes)


FILES = {
    "GSE38196_series_matrix.txt": ((12, 22625), make_text_reader(comment="!")),
    "all_aml_train.gct": ((38, 5857), make_text_reader(["Description"], skiprows=2)),
    "p100_v1.3.gct": ((96, 96), read_gct_13),
    "featurecounts_counts.txt": ((9, 3683), make_text_reader(["Chr", "Start", "End", "Strand", "Length"], skiprows=1)),
    "r_short_header_counts.rpkm": ((12, 38828), make_text_reader(sep=",")),
    "genes_in_rows_normalized_counts.txt": ((8, 23368), make_text_reader()),
    "genes_in_rows_two_id_columns.txt": ((48, 11548), make_text_reader(["Gene"], index_col=1)),
    "10x_v1": ((12, 343), lambda path: read_10x(path, "genes", "")),
    "10x_v3": ((1107, 507), read_10x),
    "10x_v3_filtered_feature_bc_matrix.h5": ((1107, 507), lambda path: read_10x(path.with_name("10x_v3"))),
    "expr_mat.loom": ((100, 8146), read_loom),
    "pbmc68k_reduced.h5ad": ((700, 765), lambda path: anndata.read_h5ad(path).to_df()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_converts_to_the_expected_matrix(name, shared, tmp_path):
    shape, read_reference = FILES[name]
    result = CliRunner().invoke(main, ["convert", str(shared / "formats" / name), str(tmp_path / "out.parquet")])
    assert result.exit_code == 0, result.output
    actual, expected = (
        pq.ParquetFile(tmp_path / "out.parquet").read().to_pandas(),
        read_reference(shared / "formats" / name),
    )
    assert actual.shape == shape
    assert list(actual.columns) == list(expected.columns)
    assert list(actual.index.get_level_values(0)) == list(expected.index)
    np.testing.assert_array_equal(actual.to_numpy(float), expected.to_numpy(float))


def test_series_matrix_without_rows_is_rejected(shared, tmp_path):
    path = shared / "formats" / "GSE99709_series_matrix.txt.gz"
    result = CliRunner().invoke(main, ["convert", str(path), str(tmp_path / "out.parquet")])
    assert result.exit_code == 2
    assert "has no rows" in result.stderr


def test_annotations_and_raw_values(shared, read_dataset):
    variables, annotations = read_dataset(shared / "formats" / "pbmc68k_reduced.h5ad", layer="raw")
    np.testing.assert_array_equal(variables, pd.read_parquet(shared / "pbmc68k_reduced" / "data.parquet"))
    samples = pd.read_csv(shared / "pbmc68k_reduced" / "samples.tsv", sep="\t")
    assert list(annotations["bulk_labels"]) == list(samples["cell_type"])
    annotations = read_dataset(shared / "formats" / "p100_v1.3.gct")[1]
    assert list(annotations["pubchem_cid"][2:4]) == [679, 5287969]


def test_every_shared_sample_table(shared, read_dataset):
    for path in shared.rglob("*samples.tsv"):
        expected = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, skip_blank_lines=False)
        annotations = read_dataset(pd.DataFrame(np.zeros((len(expected), 2))), samples=path)[1]
        assert list(annotations) == list(expected)
        for name, column in annotations.items():
            cells = expected[name].mask(expected[name] == "")
            is_number = pd.api.types.is_numeric_dtype(column)
            assert list(column.fillna(-1)) == list((cells.astype(float) if is_number else cells).fillna(-1))
