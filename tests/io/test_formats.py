"""Every input format yields the same dataset."""

import gzip
import pickle
import tracemalloc

import anndata
import dask.dataframe as dd
import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from scipy import io, sparse

import bnscale
from bnscale import InputError
from bnscale.cli.main import main
from bnscale.config.data import DataSettings
from bnscale.io.numeric import iter_numeric_batches
from bnscale.io.open import open_dataset
from bnscale.parallel.capacity import get_cluster_capacity
from bnscale.parallel.executor import Executor


def as_anndata(frame, convert_matrix=np.asarray):
    return anndata.AnnData(
        convert_matrix(frame.to_numpy()), pd.DataFrame(index=frame.index), pd.DataFrame(index=frame.columns)
    )


def write_gct(frame, path):
    genes = frame.T.rename_axis("Name")
    genes.insert(0, "Description", "na")
    path.write_text(f"#1.2\n{frame.shape[1]}\t{len(frame)}\n" + genes.to_csv(sep="\t"))


def write_series_matrix(frame, path):
    strains = "\t".join(f'"strain: N{index % 2}"' for index in range(len(frame)))
    table = frame.T.rename_axis("ID_REF").to_csv(sep="\t")
    path.write_text(
        f'!Series_title\t"A, b"\n\n!Sample_characteristics_ch1\t{strains}\n'
        f"!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    )


def write_featurecounts(frame, path):
    genes = frame.T.rename_axis("Geneid")
    starts = [f"{index}" if index else "1;500" for index in range(len(genes))]
    fields = {"Chr": "1", "Start": starts, "End": starts, "Strand": "+", "Length": range(len(genes))}
    for index, (name, values) in enumerate(fields.items()):
        genes.insert(index, name, values)
    path.write_text('# Program:featureCounts; Command:"featureCounts" "-a"\n' + genes.to_csv(sep="\t"))


def write_10x_directory(frame, path, prefix="", feature_types=None):
    path.mkdir(exist_ok=True)
    with gzip.open(path / f"{prefix}matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_array(frame.to_numpy().T))
    feature_types = feature_types or ["Gene Expression"] * frame.shape[1]
    lines = [f"ENSG{index:011}\t{name}\t{feature_types[index]}\n" for index, name in enumerate(frame.columns)]
    (path / f"{prefix}features.tsv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    (path / f"{prefix}barcodes.tsv").write_text("\n".join(frame.index))


def write_10x_version_2(frame, path):
    matrix = sparse.csc_array(frame.to_numpy().T)
    with h5py.File(path, "w") as file:
        for key in ("data", "indices", "indptr", "shape"):
            file[f"mm10/{key}"] = getattr(matrix, key)
        file["mm10/barcodes"] = [name.encode() for name in frame.index]
        file["mm10/gene_names"] = [name.encode() for name in frame.columns]
        file["mm10/genes"] = [f"ENSG{index:011}".encode() for index in range(frame.shape[1])]


def write_loom(frame, path):
    with h5py.File(path, "w") as file:
        file["matrix"] = frame.to_numpy().T
        file["row_attrs/Gene"] = [name.encode("ascii", "xmlcharrefreplace") for name in frame.columns]
        file["col_attrs/CellID"] = list(frame.index)
        file["col_attrs/tSNE"] = np.zeros((len(frame), 2))


WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "tabs.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "genes_in_rows.txt": lambda frame, path: frame.T.to_csv(path, sep="\t"),
    "r.txt": lambda frame, path: frame.T.to_csv(path, sep=" ", index_label=False, quoting=2),
    "book.xlsx": lambda frame, path: frame.to_excel(path),
    "indented.xlsx": lambda frame, path: frame.T.to_excel(path, startrow=2, startcol=1),
    "matrix.gct": write_gct,
    "series_matrix.txt": write_series_matrix,
    "featurecounts.txt": write_featurecounts,
    "10x": write_10x_directory,
    "10x_from_geo": lambda frame, path: write_10x_directory(frame, path, "GSM1_"),
    "10x.h5": write_10x_version_2,
    "cells.loom": write_loom,
    "dense.h5ad": lambda frame, path: as_anndata(frame).write_h5ad(path),
    "csr.h5ad": lambda frame, path: as_anndata(frame, sparse.csr_matrix).write_h5ad(path, compression="gzip"),
    "csc.h5ad": lambda frame, path: as_anndata(frame, sparse.csc_matrix).write_h5ad(path),
    "pandas.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=7),
    "genes_in_rows.parquet": lambda frame, path: frame.T.to_parquet(path),
}
OBJECTS = {
    "pandas": lambda frame: frame,
    "pandas with genes in rows": lambda frame: frame.T,
    "sparse pandas": lambda frame: frame.astype(pd.SparseDtype(float, 0)),
    "arrow": pa.Table.from_pandas,
    "anndata": as_anndata,
    "sparse anndata": lambda frame: as_anndata(frame, sparse.csc_matrix),
}


@pytest.fixture
def input_data(request, expression, tmp_path):
    if request.param in OBJECTS:
        return OBJECTS[request.param](expression)
    WRITERS[request.param](expression, tmp_path / request.param)
    return tmp_path / request.param


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("input_data", [*WRITERS, *OBJECTS], indirect=True)
def test_every_format_gives_the_same_matrix(input_data, expression, read_dataset):
    variables, annotations = read_dataset(input_data)
    pd.testing.assert_frame_equal(variables, expression.reset_index(drop=True))
    assert list(annotations.iloc[:, 0]) == list(expression.index)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("input_data", [*WRITERS, *OBJECTS], indirect=True)
def test_shards_are_picklable_and_yield_new_matrices(input_data, expression):
    dataset = open_dataset(DataSettings(path=input_data if hasattr(input_data, "is_dir") else None), None, input_data)
    assert len(dataset.shards) > 1
    columns = ["007", "TP53"]
    for shards in (dataset.shards, dataset.shards, pickle.loads(pickle.dumps(dataset.shards))):
        blocks = [block for shard in shards for block in iter_numeric_batches(shard, columns)]
        np.testing.assert_array_equal(np.vstack(blocks), expression[columns])
        for block in blocks:
            block[:] = 0


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("input_data", WRITERS, indirect=True)
def test_convert_writes_a_matrix_that_pandas_and_bnscale_read(input_data, expression, read_dataset, tmp_path):
    output_path = tmp_path / "out.parquet"
    result = CliRunner().invoke(main, ["convert", str(input_data), str(output_path)])
    assert result.exit_code == 0, result.output
    converted = pd.read_parquet(output_path)
    assert list(converted.index.get_level_values(0)) == list(expression.index)
    pd.testing.assert_frame_equal(converted.reset_index(drop=True), expression.reset_index(drop=True))
    for from_parquet, from_original in zip(read_dataset(output_path), read_dataset(input_data), strict=True):
        pd.testing.assert_frame_equal(from_parquet, from_original)


@pytest.mark.usefixtures("client")
def test_every_format_gives_the_same_network(expression, tmp_path):
    for name, writer in WRITERS.items():
        writer(expression, tmp_path / name)
    inputs = [tmp_path / name for name in WRITERS] + [build_object(expression) for build_object in OBJECTS.values()]
    inputs.append(dd.from_pandas(expression, npartitions=1, sort=False))
    first, *others = (bnscale.learn(data, method={"name": "search"}) for data in inputs)
    assert len(first.best_dag) >= 5
    for result in others:
        pd.testing.assert_frame_equal(result.best_dag, first.best_dag)
        assert result.run["best_log_score"] == first.run["best_log_score"]


@pytest.mark.parametrize("name", [name for name in WRITERS if "10x" not in name or name.endswith("h5")])
def test_truncated_file_is_rejected(name, expression, tmp_path, read_dataset):
    WRITERS[name](expression, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    is_text = name.endswith((".csv", ".txt", ".gct"))
    (tmp_path / name).write_bytes(content[: -30 if is_text else len(content) // 2])
    with pytest.raises(InputError, match="truncated"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["matrix.gct", "series_matrix.txt"])
def test_truncation_at_a_line_boundary_is_rejected_if_detectable(name, expression, tmp_path, read_dataset):
    WRITERS[name](expression, tmp_path / name)
    (tmp_path / name).write_text("".join((tmp_path / name).read_text().splitlines(keepends=True)[:-2]))
    with pytest.raises(InputError, match="truncated"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["tabs.tsv.gz", "csr.h5ad", "pandas.parquet", "book.xlsx", "10x"])
def test_reads_from_urls(name, expression, tmp_path, read_dataset):
    WRITERS[name](expression, tmp_path / name)
    fsspec.filesystem("memory").put(str(tmp_path / name), f"/{tmp_path.name}/{name}", recursive=True)
    np.testing.assert_array_equal(read_dataset(f"memory://{tmp_path.name}/{name}")[0], expression)


@pytest.mark.parametrize("in_file", [True, False])
def test_anndata_layers_raw_and_obs(in_file, expression, tmp_path, read_dataset):
    data = as_anndata(expression)
    data.obs["phase"] = pd.Categorical(["G1", "S", None] * 20)
    data.obs["TP53"] = 1.5
    data.raw = data
    data = data[:, :3].copy()
    data.layers["counts"] = sparse.csr_matrix(np.arange(180).reshape(60, 3))
    if in_file:
        data.write_h5ad(tmp_path / "cells.h5ad")
        data = tmp_path / "cells.h5ad"
    variables, annotations = read_dataset(data)
    np.testing.assert_array_equal(variables, expression.iloc[:, :3])
    assert list(annotations) == ["obs_names", "phase", "TP53 (annotation)"]
    assert list(annotations["phase"][:3].fillna("none")) == ["G1", "S", "none"]
    assert read_dataset(data, layer="raw")[0].equals(expression.reset_index(drop=True))
    np.testing.assert_array_equal(read_dataset(data, layer="counts")[0], np.arange(180).reshape(60, 3))
    with pytest.raises(InputError, match=r"data\.layer to one of 'X', 'raw', 'counts'"):
        read_dataset(data, layer="count")


@pytest.mark.parametrize("sparse_format", ["csr", "csc"])
def test_sparse_file_is_never_fully_densified(sparse_format, tmp_path):
    matrix = sparse.random(60_000, 1000, 0.001, sparse_format, np.float32, np.random.default_rng(0))
    anndata.AnnData(matrix).write_h5ad(tmp_path / "cells.h5ad")
    tracemalloc.start()
    dataset = open_dataset(DataSettings(path=tmp_path / "cells.h5ad"), None)
    total = sum(block.sum() for shard in dataset.shards for block in iter_numeric_batches(shard, dataset.schema.names))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(matrix.data.sum(dtype=float))
    assert peak < 8 * 60_000 * 1000 / 4


def test_gene_name_field_is_selected_to_match_the_regulators(expression, read_dataset):
    data = as_anndata(expression.set_axis([f"ENSG{index:011}" for index in range(6)], axis=1))
    data.var["feature_name"] = pd.Categorical(expression.columns)
    assert list(read_dataset(data)[0]) == list(data.var_names)
    assert list(read_dataset(data, regulators=["TP53"])[0]) == list(expression)
    assert list(read_dataset(data, names="feature_name")[0]) == list(expression)


def test_10x_keeps_only_genes_and_deduplicates_symbols(expression, tmp_path, read_dataset):
    frame = expression.iloc[:, :4].set_axis(["A", "B", "A", "CD3_TotalSeq"], axis=1)
    write_10x_directory(frame, tmp_path / "run", feature_types=["Gene Expression"] * 3 + ["Antibody Capture"])
    variables, _ = read_dataset(tmp_path / "run")
    assert list(variables) == ["A", "B", "A (ENSG00000000002)"]
    np.testing.assert_array_equal(variables, frame.iloc[:, :3])
    assert next(iter(read_dataset(tmp_path / "run", names="id")[0])) == "ENSG00000000000"


def test_inconsistent_10x_files_are_rejected(expression, tmp_path, read_dataset):
    write_10x_directory(expression, tmp_path)
    matrix = tmp_path / "matrix.mtx.gz"
    matrix.write_bytes(gzip.compress(b"\n".join(gzip.decompress(matrix.read_bytes()).splitlines()[:-5])))
    with pytest.raises(InputError, match="truncated"):
        read_dataset(tmp_path)
    (tmp_path / "barcodes.tsv").write_text("a\nb\n")
    with pytest.raises(InputError, match=r"barcodes\.tsv 2"):
        read_dataset(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(InputError, match=r"barcodes\.tsv"):
        read_dataset(tmp_path)


def test_workbooks_with_several_sheets(expression, tmp_path, read_dataset):
    path = tmp_path / "book.xlsx"
    for doubled in (False, True):
        with pd.ExcelWriter(path) as workbook:
            pd.DataFrame({"Notes": ["Read me"]}).to_excel(workbook, sheet_name="notes", index=False)
            expression.to_excel(workbook, sheet_name="values")
            if doubled:
                (2 * expression).to_excel(workbook, sheet_name="doubled")
        if not doubled:
            np.testing.assert_array_equal(read_dataset(path)[0], expression)
    with pytest.raises(InputError, match=r"'values', 'doubled'\. Set data\.sheet"):
        read_dataset(path)
    np.testing.assert_array_equal(read_dataset(path, sheet="doubled")[0], 2 * expression)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xd0\xcf\x11\xe0 old workbook", "Save it as plain xlsx"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("é,b\n1,2\n".encode("latin-1"), "UTF-8"),
        (gzip.compress(b"X\n\0\0\0\3 an R object", mtime=0), "UTF-8"),
    ],
)
def test_unsupported_files_are_rejected(content, message, write_file, read_dataset):
    with pytest.raises(InputError, match=message):
        read_dataset(write_file(content))


def test_mistyped_path_inapplicable_setting_and_unsupported_object(write_file, read_dataset):
    path = write_file("a,b\n1,2\n3,4\n")
    with pytest.raises(InputError, match=r"Did you mean 'data\.csv'"):
        read_dataset(path.with_name("dta.csv"))
    with pytest.raises(InputError, match=r"data\.layer applies to"):
        read_dataset(path, layer="raw")
    with pytest.raises(InputError, match="Cannot learn from a ndarray"):
        read_dataset(np.eye(3))


def test_worker_processes_receive_rows_that_the_client_parsed(expression, tmp_path):
    for name in ("genes_in_rows.txt", "csr.h5ad"):
        WRITERS[name](expression, tmp_path / name)
    (tmp_path / "samples.csv").write_text("dose\n" + "".join(f"{row}\n" for row in range(60)))
    with (
        LocalCluster(n_workers=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        executor = Executor(client)
        for data in (tmp_path / "genes_in_rows.txt", tmp_path / "csr.h5ad", expression):
            settings = DataSettings(path=None if data is expression else data, samples=tmp_path / "samples.csv")
            (shard,) = open_dataset(settings, executor, data).shards
            actual = executor.call(lambda shard: next(shard.iter_batches(["dose", "NO"])).to_pydict(), shard)
            assert actual == {"dose": list(range(60)), "NO": list(expression["NO"])}
        assert 0 < get_cluster_capacity(executor).worker_memory <= cluster.workers[0].memory_manager.memory_limit
