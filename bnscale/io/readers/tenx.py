"""Readers for 10x Genomics Cell Ranger output: a directory of three files, or one HDF5 file."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any

import h5py
import numpy as np
import pyarrow as pa
from scipy.io import mmread

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.annotations import add_annotations
from bnscale.io.files import DataFile, compute_fingerprint
from bnscale.io.matrix_shards import reblock_matrix, sum_sparse_parts
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.hdf5_matrices import open_sparse_matrix, read_strings
from bnscale.io.tables.gene_names import choose_gene_names

CHARACTERS_PER_BLOCK = 1 << 25
_MATRIX_FILE_NAME = re.compile(r"(.*?)(matrix)?\.mtx(\.gz)?")
_GENE_TYPE = "Gene Expression"


def is_matrix_market(file: DataFile) -> bool:
    return bool(_MATRIX_FILE_NAME.fullmatch(file.name))


def read_10x_directory(file: DataFile, context: ReadContext) -> RawTable:
    """Read the Matrix Market `file`, and the feature and barcode files in the same directory."""
    features_file, barcodes_file = _find_sibling(file, "features", "genes"), _find_sibling(file, "barcodes")
    context.files.extend([features_file, barcodes_file])
    features, barcodes = _read_tsv(features_file), [row[0] for row in _read_tsv(barcodes_file)]
    with file.open_text() as stream:
        banner = stream.readline()
        sizes = next((line for line in iter(stream.readline, "") if line.strip() and line[0] != "%"), "").split()
        if "coordinate" not in banner.lower() or len(sizes) != 3 or not all(map(str.isdigit, sizes)):
            raise InputError(f"{file} has no valid sparse Matrix Market header. Export it again.")
        row_count, column_count, entry_count = map(int, sizes)
        shape = (len(barcodes), len(features))
        if sorted((row_count, column_count)) != sorted(shape):
            raise InputError(
                f"{file} is {row_count:,} by {column_count:,}, but {features_file.name} has {len(features):,} lines "
                f"and {barcodes_file.name} {len(barcodes):,}. Use the three files of one run, without header lines."
            )
        parts = _iter_matrix_parts(file, stream, f"{banner}{row_count} {column_count}", entry_count)
        if row_count == len(features):
            parts = (part.T for part in parts)
        dtype = np.dtype(np.int32 if "integer" in banner else np.float64)
        matrix = reblock_matrix(parts, sum_sparse_parts, shape, dtype)
    ids, *others = zip(*features, strict=False)
    names = _choose_feature_names(ids, others[0] if others else ids, others[1] if len(others) > 1 else (), context)
    dataset = matrix.to_dataset(names, compute_fingerprint([file, features_file, barcodes_file]))
    return RawTable(add_annotations(dataset, pa.table({"barcode": barcodes})), "always")


def read_10x_hdf5(file: DataFile, root: h5py.File, genomes: Sequence[str], context: ReadContext) -> RawTable:
    """Read one of the groups `genomes`. Version 3 has a single group, `matrix`; version 2 has one per genome."""
    genome = context.settings.layer or (genomes[0] if len(genomes) == 1 else None)
    if genome not in genomes:
        raise InputError(f"{file} contains the matrices {format_name_list(genomes)}. Set data.layer to one of them.")
    group = root[genome]
    gene_count, cell_count = map(int, group["shape"])
    keys = ["features/id", "features/name"] if "features" in group else ["genes", "gene_names"]
    ids, symbols = (read_strings(group[key]) for key in keys)
    types = read_strings(group["features/feature_type"]) if "features" in group else []
    matrix = open_sparse_matrix(file, group, (cell_count, gene_count))
    dataset = matrix.to_dataset(_choose_feature_names(ids, symbols, types, context), compute_fingerprint([file]))
    return RawTable(add_annotations(dataset, pa.table({"barcode": read_strings(group["barcodes"])})), "always")


def _choose_feature_names(
    ids: Sequence[str], symbols: Sequence[str], types: Sequence[str], context: ReadContext
) -> list[str | None]:
    """If there are genes, exclude (name as None) the antibodies, guides and peaks that the settings do not list."""
    kept = list(range(len(symbols)))
    if _GENE_TYPE in types:
        kept = [index for index in kept if types[index] == _GENE_TYPE or symbols[index] in context.declared_variables]
        for feature_type, count in (Counter(types) - Counter(types[index] for index in kept)).items():
            log.info("excluded %s features of type %r", f"{count:,}", feature_type)
    fields = {"name": [symbols[index] for index in kept], "id": [ids[index] for index in kept]}
    names = dict(zip(kept, choose_gene_names(fields, context, "name"), strict=True))
    return [names.get(index) for index in range(len(symbols))]


def _find_sibling(matrix_file: DataFile, *stems: str) -> DataFile:
    """Find a companion of `matrix_file` by one of its `stems`. GEO gives all three files the same prefix."""
    prefix = matrix_file.path.removesuffix(matrix_file.name) + _MATRIX_FILE_NAME.sub(r"\1", matrix_file.name, count=1)
    for path in (prefix + stem + extension for stem in stems for extension in (".tsv.gz", ".tsv")):
        if matrix_file.filesystem.isfile(path):
            return DataFile.from_path(matrix_file.filesystem, path, matrix_file.subdirectories)
    raise InputError(f"{matrix_file} requires {prefix}{stems[0]}.tsv or .tsv.gz, which does not exist.")


def _read_tsv(file: DataFile) -> list[list[str]]:
    with file.open_text() as stream:
        rows = [line.rstrip("\n").split("\t") for line in stream if line.strip()]
    if not rows:
        raise InputError(f"{file} is empty. Export the matrix again.")
    return rows


def _iter_matrix_parts(file: DataFile, stream: IO[str], header: str, expected_count: int) -> Iterator[Any]:
    """Yield sparse matrices that sum to the matrix. SciPy reads only complete files, so each block gets `header`."""
    entry_count = 0
    while True:
        lines = (stream.read(CHARACTERS_PER_BLOCK) + stream.readline()).strip()
        line_count = lines.count("\n") + bool(lines)
        try:
            yield mmread(io.BytesIO(f"{header} {line_count}\n{lines}\n".encode()), spmatrix=False)
        except (ValueError, OverflowError) as error:
            raise file.make_read_error(error) from error
        entry_count += line_count
        if not lines:
            break
    if entry_count != expected_count:
        raise file.make_read_error(f"it has {entry_count:,} entries, but its header declares {expected_count:,}")
