"""Selecting a reader by a file's contents, because file extensions are unreliable."""

from collections.abc import Sequence

import h5py

from bnscale.exceptions import InputError, format_name_list
from bnscale.io.files import ZARR_ROOT_FILES, DataFile, find_files
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.excel import read_excel
from bnscale.io.readers.h5ad import read_h5ad
from bnscale.io.readers.hdf5_matrices import open_array_store
from bnscale.io.readers.loom import read_loom
from bnscale.io.readers.parquet import read_parquet
from bnscale.io.readers.tenx import is_matrix_market, read_10x_directory, read_10x_hdf5
from bnscale.io.readers.text import read_text


def read_path(location: str, context: ReadContext) -> RawTable:
    """Read the file, directory or glob `location` with the reader for its format."""
    files = find_files(location, context.path_setting)
    if root_file := next((file for file in files if file.name in ZARR_ROOT_FILES and not file.subdirectories), None):
        context.files.extend(files)
        with open_array_store(root_file) as root, root_file.guard_read(KeyError):
            if "obs" not in root or "var" not in root:
                raise InputError(f"The Zarr store {location} is not an AnnData. Save it with AnnData.write_zarr.")
            return read_h5ad(root_file, root, files, context)
    # A directory may contain other files, such as a README, next to the data.
    files = list(filter(_has_parquet_extension, files)) or list(filter(is_matrix_market, files)) or files
    context.files.extend(files)
    first, magic_bytes = files[0], files[0].read_magic_bytes()
    if magic_bytes.startswith((b"\x89HDF", b"MuData")):
        return _read_hdf5(_require_single_file(files, context), context)
    if context.settings.layer is not None:
        raise InputError(f"data.layer applies to h5ad and loom files, not to {first}. Remove the setting.")
    if magic_bytes.startswith(b"PK\x03\x04") and not first.name.endswith(".zip"):
        return read_excel(_require_single_file(files, context), context)
    if context.settings.sheet is not None:
        raise InputError(f"data.sheet applies to Excel workbooks, not to {first}. Remove the setting.")
    if is_matrix_market(first):
        return read_10x_directory(_require_single_file(files, context), context)
    if magic_bytes.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{first} is a legacy or encrypted Excel file. Save it as plain xlsx or as CSV.")
    is_parquet = magic_bytes.startswith(b"PAR1\x15") or _has_parquet_extension(first)
    return read_parquet(files, context) if is_parquet else read_text(files, context)


def _read_hdf5(file: DataFile, context: ReadContext) -> RawTable:
    with open_array_store(file) as root:
        genomes = [name for name, node in root.items() if isinstance(node, h5py.Group) and "barcodes" in node]
        try:
            if "obs" in root and "var" in root:
                return read_h5ad(file, root, [file], context)
            if "row_attrs" in root:
                return read_loom(file, root, context)
            if genomes:
                return read_10x_hdf5(file, root, genomes, context)
        except KeyError as error:
            raise file.make_read_error(error) from error
        raise InputError(
            f"The HDF5 file {file} contains {format_name_list(root)}, which is not the h5ad, loom or 10x layout. "
            "Export its matrix in one of those formats, or as CSV or Parquet."
        )


def _has_parquet_extension(file: DataFile) -> bool:
    return file.name.lower().endswith((".parquet", ".parq", ".pq"))


def _require_single_file(files: Sequence[DataFile], context: ReadContext) -> DataFile:
    if len(files) > 1:
        raise InputError(
            f"{context.path_setting} matches several datasets: {format_name_list(map(str, files), 3)}. Set it to one "
            "of them; only Parquet and text tables can span files."
        )
    return files[0]
