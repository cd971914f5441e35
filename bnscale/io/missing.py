"""Turning missing-value markers and the codes in data.missing into nulls, in the same way for every format."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from bnscale._utils.progress import log
from bnscale.exceptions import format_name_list
from bnscale.io.dataset import Dataset, Shard, cast_column, get_value_type, is_number, is_text
from bnscale.io.numeric import iter_matrices, iter_stored_matrices, to_matrix
from bnscale.io.read_context import INSPECTED_ROW_COUNT, ReadContext
from bnscale.io.tables.name_patterns import GENE_HEADING, SAMPLE_HEADING, UNNAMED_HEADING, match_cells
from bnscale.io.text_values import (
    DIGIT_CODE,
    MISSING_MARKERS,
    MISSING_TOKENS,
    NUMBER,
    SIGN,
    UNICODE_MINUS,
    parse_numbers,
)
from bnscale.parallel.executor import Future

_MAX_LISTED_LEVELS = 64


@dataclass(frozen=True)
class MaskedShard:
    """The rows of `inner`, with nulls for the markers and for the declared `codes`."""

    inner: Shard
    codes: Sequence[str]
    types: Mapping[str, pa.DataType]  # the new type of each text column that is a string view or holds numbers

    @property
    def holds_rows(self) -> bool:
        return getattr(self.inner, "holds_rows", False)

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.iter_batches(columns):
            yield pa.record_batch(list(map(self._mask_column, columns, batch.columns)), names=columns)

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        if not self.types.keys().isdisjoint(columns):
            return map(to_matrix, self.iter_batches(columns))
        matrices, numbers = iter_matrices(self.inner, columns), _parse_numeric_codes(self.codes)
        return (np.where(_match_codes(values, numbers), np.nan, values) for values in matrices) if numbers else matrices

    def iter_stored_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray | sparse.csr_array]:
        if _parse_numeric_codes(self.codes) or not self.types.keys().isdisjoint(columns):
            return self.iter_matrices(columns)
        return iter_stored_matrices(self.inner, columns)

    def _mask_column(self, name: str, column: pa.Array) -> pa.Array:
        codes = _select_codes(name, self.codes)
        if name in self.types:
            if is_number(self.types[name]):
                values = parse_numbers(cast_column(column, pa.string()), pa.array(codes, pa.string()), False)[0]
                column = pa.array(values, from_pandas=True)
            column = cast_column(column, self.types[name])
        is_missing = _find_missing(column, [*MISSING_MARKERS, *codes], _parse_numeric_codes(codes))
        return pc.if_else(is_missing, None, column) if is_missing is not None else column


def mask_missing_values(dataset: Dataset, context: ReadContext) -> Dataset:
    """Return `dataset` with nulls for missing values. Text that is numbers and markers becomes numbers."""
    codes = context.settings.missing_codes
    text_fields = [field for field in [*dataset.schema, *dataset.annotations] if is_text(field.type)]
    if not dataset.row_count or not (codes or text_fields):
        return dataset
    types = {
        field.name: pa.dictionary(pa.int32(), pa.string()) if pa.types.is_dictionary(field.type) else pa.string()
        for field in text_fields
        if pa.types.is_string_view(get_value_type(field.type))  # most of Arrow's kernels do not support views
    }
    names = [field.name for field in text_fields]
    head = context.fetch_columns(dataset, names, INSPECTED_ROW_COUNT) if names else {}
    marked_columns = defaultdict(list)
    for name in names:
        tokens = [*MISSING_TOKENS, *_select_codes(name, codes)]
        labels = pa.chunked_array([cast_column(chunk, pa.string()) for chunk in head[name].chunks]).unique()
        if not (found := set(labels.to_pylist()).intersection(tokens)):
            continue
        numeric_type = _infer_numeric_type(labels, tokens) and _scan_column(dataset, name, tokens, context)
        # Whole numbers that are declared categorical remain so.
        if numeric_type and (pa.types.is_floating(numeric_type) or not pa.types.is_dictionary(head[name].type)):
            types[name] = numeric_type
            continue
        for marker in sorted(found.intersection(MISSING_MARKERS).difference(codes, [""])):
            marked_columns[marker].append(name)
    for marker, marked_names in marked_columns.items():
        log.info("%r is read as a missing value in %s", marker, format_name_list(marked_names))
    shards = [
        context.executor.submit(MaskedShard, shard, tuple(codes), types)
        if isinstance(shard, Future) and context.executor
        else MaskedShard(cast(Shard, shard), codes, types)
        for shard in dataset.shards
    ]
    schema, annotations = (
        pa.schema([field.with_type(types[field.name]) if field.name in types else field for field in fields])
        for fields in (dataset.schema, dataset.annotations)
    )
    return replace(dataset, schema=schema, annotations=annotations, shards=shards)


def warn_of_suspect_levels(levels_by_column: Mapping[str, Iterable[Any]]) -> None:
    """Warn of levels in `levels_by_column` that may mean missing, or that are spelled almost alike."""
    columns_by_word, variants = defaultdict(list), []
    for name, levels in levels_by_column.items():
        spellings = defaultdict(list)
        for level in (level for level in levels if isinstance(level, str)):
            spellings[unicodedata.normalize("NFKC", level).strip().rstrip(".").casefold()].append(level)
            if level.strip().casefold() in map(str.casefold, MISSING_TOKENS):
                columns_by_word[level].append(name)
        variants += [f"{format_name_list(group)} in {name!r}" for group in spellings.values() if len(group) > 1]
    for word, names in columns_by_word.items():
        log.warning(
            "%s is read as a level of %s; if it means missing, add it to data.missing", word, format_name_list(names)
        )
    if variants:
        listed = "; ".join(variants[:5]) + (f"; and {len(variants) - 5:,} more" if len(variants) > 5 else "")
        log.warning("levels that differ only in letter case, spaces or a final period are kept distinct: %s", listed)


def _select_codes(name: str, codes: Sequence[str]) -> Sequence[str]:
    """Return the `codes` that apply to the column `name`. A sample called 0 is not missing where 0 is a code."""
    if codes and any(pattern.fullmatch(name) for pattern in (UNNAMED_HEADING, SAMPLE_HEADING, GENE_HEADING)):
        return [code for code in codes if not re.fullmatch(NUMBER, code)]
    return codes


def _parse_numeric_codes(codes: Sequence[str]) -> list[float]:
    return [float(code.replace(UNICODE_MINUS, "-")) for code in codes if re.fullmatch(NUMBER, code)]


def _match_codes(values: np.ndarray, numbers: Sequence[float]) -> np.ndarray:
    """Compare at the precision of `values`, in which -999.9 may be another number than in float64."""
    with np.errstate(over="ignore"):
        return np.isin(values, np.array(numbers, values.dtype if values.dtype.kind == "f" else float))


def _find_missing(column: pa.Array, tokens: Sequence[str], numbers: Sequence[float]) -> pa.Array | None:
    """Return a mask of the cells that are one of `tokens` or equal one of `numbers`, or None if there are none."""
    if pa.types.is_dictionary(column.type):
        is_short = len(column.dictionary) <= _MAX_LISTED_LEVELS  # an Arrow kernel call would take longer
        if is_short and not numbers and set(column.dictionary.to_pylist()).isdisjoint(tokens):
            return None
        is_missing_level = _find_missing(column.dictionary, tokens, numbers)
        return None if is_missing_level is None else is_missing_level.take(column.indices)
    if is_text(column.type):
        is_missing = pc.is_in(column, pa.array(tokens, column.type))
        if numbers:
            values = parse_numbers(column.cast(pa.string()), pa.array([""]), False)[0]
            is_missing = pc.or_(is_missing, pa.array(_match_codes(values, numbers)))
    elif numbers and is_number(column.type):
        values = column.to_numpy(zero_copy_only=False)
        is_missing = pa.array(_match_codes(values.astype(float) if values.dtype == object else values, numbers))
    else:
        return None
    return is_missing if is_missing.true_count else None


def _infer_numeric_type(cells: pa.Array, tokens: Sequence[str]) -> pa.DataType | None:
    """Return the type of `cells` if all are numbers or missing `tokens`; null if all are missing."""
    cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(tokens)))).drop_null()
    if not len(cells):
        return pa.null()
    if match_cells(cells, NUMBER).false_count or match_cells(cells, DIGIT_CODE).true_count:
        return None
    return pa.float64() if match_cells(cells, rf"{SIGN}\d+").false_count else pa.int64()


def _scan_column(dataset: Dataset, name: str, tokens: Sequence[str], context: ReadContext) -> pa.DataType | None:
    """Return the numeric type that all rows of the text column `name` have, if any."""
    types = set().union(
        *(context.apply_to_shard(_list_numeric_types, shard, name, tuple(tokens)) for shard in dataset.shards)
    )
    return None if None in types else next((dtype for dtype in (pa.float64(), pa.int64()) if dtype in types), None)


def _list_numeric_types(shard: Shard, name: str, tokens: Sequence[str]) -> set[pa.DataType | None]:
    return {_infer_numeric_type(cast_column(batch[0], pa.string()), tokens) for batch in shard.iter_batches([name])}
