"""Arrow string views, Zarr stores, Dask-backed AnnData, MuData and big-endian arrays."""

from types import SimpleNamespace

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from anndata.io import write_elem
from scipy import sparse

from bnscale import InputError
from bnscale.config.loader import make_config
from bnscale.io.convert import convert_data

VALUES = np.arange(24, dtype=np.float32).reshape(6, 4)
OBS = pd.DataFrame({"donor": pd.Categorical([7, 8] * 3)}, [f"c{row}" for row in range(6)])


def make_anndata(values=VALUES):
    return anndata.AnnData(values, OBS.copy(), pd.DataFrame(index=list("ABCD")))


def check_dataset(variables, annotations):
    np.testing.assert_array_equal(variables[list("ABCD")], VALUES)
    assert annotations["donor"].dtype == "category"
    assert list(annotations["donor"]) == list(OBS["donor"])


@pytest.mark.parametrize("is_file", [False, True])
def test_string_views(is_file, tmp_path, read_dataset):
    words = pa.array(["x", "a word of more than twelve bytes", None] * 3, pa.string_view())
    table = pa.table({"word": words})
    if is_file:
        pq.write_table(table, tmp_path / "data.parquet")
    else:  # as Polars exports a categorical
        table = table.append_column(
            "level", pa.DictionaryArray.from_arrays(pa.array([0, 1, None] * 3, pa.uint32()), words[:2])
        )
    for _, column in read_dataset(tmp_path / "data.parquet" if is_file else table)[0].items():
        assert pa.array(column).to_pylist() == words.to_pylist()


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_zarr_store(convert_matrix, tmp_path, read_dataset, small_blocks):
    make_anndata(convert_matrix(VALUES)).write_zarr(tmp_path / "data.zarr")
    check_dataset(*read_dataset(tmp_path / "data.zarr"))


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_matrix])
def test_dask_backed_anndata(convert_matrix, read_dataset):
    check_dataset(*read_dataset(make_anndata(da.from_array(convert_matrix(VALUES), chunks=(4, 4), asarray=False))))


@pytest.mark.parametrize("is_file", [False, True])
def test_rna_modality_of_mudata(is_file, tmp_path, read_dataset):
    def make_mudata(name):
        modalities = {"prot": make_anndata(-VALUES), name: make_anndata()}
        obs = pd.DataFrame({"age": range(7)}, ["other", *OBS.index[::-1]])
        if not is_file:
            return SimpleNamespace(mod=modalities, obs=obs, var_names=[])
        with h5py.File(tmp_path / "data.h5mu", "w", userblock_size=512) as root:
            for key, value in {"mod": modalities, "obs": obs, "var": pd.DataFrame(index=["A"])}.items():
                write_elem(root, key, value)
        with open(tmp_path / "data.h5mu", "r+b") as file:
            file.write(b"MuData (format-version=0.1.0)")
        return tmp_path / "data.h5mu"

    variables, annotations = read_dataset(make_mudata("rna"))
    check_dataset(variables, annotations)
    assert list(annotations["age"]) == [6, 5, 4, 3, 2, 1]
    with pytest.raises(InputError, match="not exactly one called 'rna'"):
        read_dataset(make_mudata("atac"))


def test_categories_of_numbers_survive_h5ad_and_conversion(tmp_path, read_dataset):
    make_anndata().write_h5ad(tmp_path / "data.h5ad")
    convert_data(make_config({"data.path": tmp_path / "data.h5ad"}), str(tmp_path / "data.parquet"))
    check_dataset(*read_dataset(tmp_path / "data.parquet"))


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_big_endian_hdf5(convert_matrix, tmp_path, read_dataset):
    adata = make_anndata(convert_matrix(VALUES))
    adata.obs["age"] = np.arange(6).astype(">i4")
    adata.write_h5ad(tmp_path / "data.h5ad")
    with h5py.File(tmp_path / "data.h5ad", "r+") as root:
        for key in ["X"] if convert_matrix is np.asarray else ["X/data", "X/indices", "X/indptr"]:
            values = root.pop(key)[()]
            root[key] = values.astype(values.dtype.newbyteorder(">"))
    variables, annotations = read_dataset(tmp_path / "data.h5ad")
    check_dataset(variables, annotations)
    assert list(annotations["age"]) == list(range(6))
