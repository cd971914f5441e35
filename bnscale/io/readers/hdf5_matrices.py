"""Matrices in HDF5 files and Zarr stores, which workers read one block of samples at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from bnscale.exceptions import InputError, format_install_hint
from bnscale.io.dataset import split_range
from bnscale.io.files import ZARR_ROOT_FILES, DataFile
from bnscale.io.matrix_shards import BlockedMatrix, MatrixBlock, concatenate_columns, reblock_matrix, split_into_blocks
from bnscale.io.numeric import to_native_byte_order

NONZEROS_PER_READ = 1 << 22  # when converting a CSC matrix to row blocks


@contextmanager
def open_array_store(file: DataFile) -> Iterator[h5py.Group]:
    """Open the HDF5 `file`, or the Zarr store whose root metadata it is. Zarr's groups have h5py's interface."""
    if file.name not in ZARR_ROOT_FILES:
        with file.open() as stream, h5py.File(stream, "r") as root:
            yield root
        return
    try:
        import zarr
    except ImportError as error:
        raise InputError(f"Reading Zarr stores requires anndata and zarr. {format_install_hint('anndata')}") from error
    with file.guard_read(RuntimeError):  # the codecs' error for a corrupt chunk
        yield zarr.open_group(file.filesystem.get_mapper(file.path.removesuffix(file.name)), mode="r")


def open_dense_matrix(file: DataFile, array: h5py.Dataset, genes_in_rows: bool = False) -> BlockedMatrix:
    """Open `array` as a samples × genes matrix, transposing it if `genes_in_rows` is true."""
    shape = array.shape[::-1] if genes_in_rows else array.shape
    loaders = [partial(_load_dense_block, file, array.name, rows, genes_in_rows) for rows in split_into_blocks(*shape)]
    return BlockedMatrix(shape, array.dtype, loaders, holds_rows=False)


def open_sparse_matrix(file: DataFile, group: h5py.Group, shape: tuple[int, int], is_csr: bool = True) -> BlockedMatrix:
    """Open the samples × genes matrix that `group` stores as `data`, `indices` and `indptr`, in CSR or CSC format."""
    sample_count, gene_count = shape
    dtype = group["data"].dtype
    if is_csr:
        blocks = split_into_blocks(*shape)
        loaders = [partial(_load_sparse_block, file, group.name, rows, gene_count) for rows in blocks]
        return BlockedMatrix(shape, dtype, loaders, holds_rows=False)
    # Every shard would have to read an entire CSC matrix, so it is converted to row blocks once.
    genes_per_read = max(NONZEROS_PER_READ * gene_count // max(group["data"].shape[0], 1), 1)
    parts = (_read_csr_rows(group, genes, sample_count).T for genes in split_range(gene_count, genes_per_read))
    return reblock_matrix(parts, concatenate_columns, shape, dtype)


def read_strings(values: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values[()].tolist()]


def _load_dense_block(file: DataFile, key: str, samples: slice, genes_in_rows: bool) -> MatrixBlock:
    with open_array_store(file) as root:
        return MatrixBlock(to_native_byte_order(root[key][:, samples].T if genes_in_rows else root[key][samples]))


def _load_sparse_block(file: DataFile, key: str, samples: slice, gene_count: int) -> MatrixBlock:
    with open_array_store(file) as root:
        return MatrixBlock(_read_csr_rows(root[key], samples, gene_count))


def _read_csr_rows(group: h5py.Group, rows: slice, column_count: int) -> sparse.csr_array:
    offsets = group["indptr"][rows.start : rows.stop + 1].astype(np.int64)
    entries = slice(offsets[0], offsets[-1])
    try:
        values, indices = (to_native_byte_order(group[key][entries]) for key in ("data", "indices"))
        offsets = (offsets - offsets[0]).astype(np.int32)  # with int64 offsets, SciPy would convert the indices too
        matrix = sparse.csr_array((values, indices, offsets), shape=(rows.stop - rows.start, column_count))
        matrix.check_format()  # SciPy's compiled routines do not check bounds
    except ValueError as error:
        raise OSError(f"its sparse matrix is malformed ({error})") from error
    return matrix
