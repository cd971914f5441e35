"""Inferring column types from text cells, and parsing the cells into a spill file."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray
from bnscale.exceptions import InputError
from bnscale.io import text_values
from bnscale.io.dataset import Dataset
from bnscale.io.files import DataFile, compute_fingerprint
from bnscale.io.lists import read_names
from bnscale.io.matrix_shards import MatrixBlock, MatrixShard, group_blocks
from bnscale.io.read_context import ReadContext
from bnscale.io.readers.text_cells import CellBlock, iter_cell_blocks
from bnscale.io.readers.text_layout import TextLayout
from bnscale.io.spill import SpilledValue, SpillFile, downcast_to_float32
from bnscale.io.tables.gene_names import make_names_unique
from bnscale.io.tables.name_patterns import CHROMOSOME_HEADING, UNNAMED_HEADING, is_identifier_heading, match_cells

INSPECTED_CELL_COUNT = 1 << 18
_TOTAL_LABELS = ("total", "totals", "total:", "grand total", "sum")


def parse_text_files(
    layouts: Mapping[DataFile, TextLayout], text_indices: Collection[int], context: ReadContext
) -> Dataset:
    """Parse the files in `layouts` as one table. The columns at `text_indices` are known to be text."""
    layout = next(iter(layouts.values()))
    names = make_names_unique([heading or f"Unnamed: {index}" for index, heading in enumerate(layout.headings)])
    fingerprint = compute_fingerprint(list(layouts))
    is_text = np.isin(np.arange(len(names)), list(text_indices))
    keep_empty_rows = context.keep_empty_rows or context.sample_count is not None
    while True:
        parser = _ColumnParser(names, is_text, layout.delimiter, context)
        blocks = (block for file in layouts for block in iter_cell_blocks(file, layouts[file], keep_empty_rows))
        # If a column's first non-numeric cell is in a later block, the parser updates `is_text` and parsing restarts.
        if all(map(parser.add_block, blocks)):
            return parser.to_dataset(fingerprint)


class _ColumnParser:
    def __init__(self, names: Sequence[str], is_text: BoolArray, delimiter: str, context: ReadContext) -> None:
        self._names, self._is_text, self._delimiter, self._context = names, is_text, delimiter, context
        self._missing_tokens = pa.array([*text_values.MISSING_TOKENS, *context.settings.missing_codes])
        self._has_decimal_comma = context.settings.decimal == "comma"
        self._spill_file = SpillFile()
        self._blocks: list[SpilledValue] = []
        self._row_counts: list[int] = []
        self._is_integral, self._is_blank = np.ones(len(names), bool), np.ones(len(names), bool)
        self._minima, self._maxima = np.full(len(names), np.nan), np.full(len(names), np.nan)
        self._na_columns: set[str] = set()  # categorical columns that contain the string NA
        self._last_labels: list[str | None] = [None]  # the end of the first column
        self._has_numeric_na = self._has_empty_cells = False

    def add_block(self, block: CellBlock) -> bool:
        """Parse and store `block`. Return False if it shows that earlier blocks were parsed with a wrong type."""
        if not self._blocks:
            self._infer_formats(block)
        indices = np.flatnonzero(~self._is_text)
        cells = block.concatenate_columns(indices)
        values, is_invalid = text_values.parse_numbers(cells, self._missing_tokens, self._has_decimal_comma)
        values = values.reshape(len(indices), block.row_count)
        if is_invalid is not None and is_invalid.any():
            for index, mask in zip(indices.tolist(), is_invalid.reshape(values.shape), strict=True):
                if mask.any():
                    self._check_for_typos(self._names[index], block.get_column(index), mask)
                    self._is_text[index] = True
            return not self._blocks and self.add_block(block)
        self._update_numeric_summary(indices, values, cells)
        parsed = MatrixBlock(downcast_to_float32(values.T), self._encode_text_columns(block))
        self._blocks.append(self._spill_file.store(parsed))
        self._row_counts.append(block.row_count)
        self._last_labels = block.get_column(0)[-100:].to_pylist()
        return True

    def to_dataset(self, fingerprint: str) -> Dataset:
        *earlier, last = self._last_labels
        if last and last.casefold() in _TOTAL_LABELS and last not in earlier and not self._is_text.all():
            raise InputError(f"The table ends with the row {last!r}, which is not a sample or a gene. Remove it.")
        # If numeric columns use NA and no cell is empty, NA also means missing in categorical columns.
        na_columns = frozenset(self._na_columns if self._has_numeric_na and not self._has_empty_cells else ())
        has_floats = (~self._is_text & ~self._is_integral).any()
        # R writes 0.0 as 0, which must not make an unexpressed gene the only integer column among floats.
        is_integer = self._is_integral & ((self._maxima > self._minima) | ~has_floats)
        int64, float64 = pa.int64(), pa.float64()
        numeric_columns = {
            self._names[index]: (matrix_index, int64 if is_integer[index] else float64)
            for matrix_index, index in enumerate(np.flatnonzero(~self._is_text).tolist())
        }
        fields = [
            (name, numeric_columns[name][1] if name in numeric_columns else pa.string())
            for name, is_blank in zip(self._names, self._is_blank, strict=True)
            if not (is_blank and UNNAMED_HEADING.fullmatch(name))
        ]
        loaders = [partial(_load_block, block, na_columns) for block in self._blocks]
        groups = group_blocks(self._row_counts, len(fields))
        shards = [MatrixShard(loaders[group], numeric_columns) for group in groups]
        return Dataset(pa.schema(fields), shards, [sum(self._row_counts[group]) for group in groups], fingerprint)

    def _infer_formats(self, block: CellBlock) -> None:
        """Infer the decimal separator and the obvious column types from the first rows."""
        column_count = len(self._names)
        row_count = min(block.row_count, max(INSPECTED_CELL_COUNT // column_count, 4))
        cell_indices = np.arange(column_count)[:, None] * block.row_count + np.arange(row_count)
        head = block.cells.take(cell_indices.ravel()).fill_null("")

        def has_match(pattern: str) -> Any:
            return np.asarray(match_cells(head, pattern)).reshape(cell_indices.shape).any(axis=1)

        if self._context.sample_count:  # annotations may contain lists such as 1,2
            self._has_decimal_comma = self._delimiter == ";" and text_values.detect_decimal_comma(head, ";")
        elif self._context.settings.decimal == "auto":
            self._has_decimal_comma = text_values.detect_decimal_comma(head, self._delimiter)
        has_decimals = has_match(rf"{text_values.SIGN}\d*[.,]\d+{text_values.EXPONENT}")
        self._is_integral &= ~has_decimals
        self._is_text |= has_match(text_values.DIGIT_CODE) & ~has_decimals
        # Marking obvious text columns early avoids a slow, failing attempt to parse them.
        has_values = ~np.asarray(pc.is_in(head, self._missing_tokens)).reshape(cell_indices.shape).all(axis=1)
        self._is_text |= has_values & ~has_match(text_values.FORMATTED_NUMBER) & (row_count >= 100)

    def _check_for_typos(self, name: str, column: pa.Array, is_invalid: BoolArray) -> None:
        """Raise `InputError` if the non-numeric cells `is_invalid` are evidently mistakes in a numeric column."""
        settings = self._context.settings
        column_type = settings.types.get(name) if isinstance(settings.types, dict) else settings.types
        if self._context.sample_count or column_type == "discrete" or name in read_names(settings.annotations, [name]):
            return
        present = column.filter(pc.invert(pc.is_in(column, self._missing_tokens))).drop_null()
        invalid_count = int(is_invalid.sum())
        is_rare = 10 * invalid_count <= len(present) and invalid_count <= max(len(present) // 100, 1)
        is_label = is_identifier_heading(name) or CHROMOSOME_HEADING.fullmatch(name)
        if is_label or not (is_rare or text_values.is_measurement(present)):
            return
        row = int(is_invalid.argmax())
        cell = column[row]
        if match_cells(cell, text_values.FORMATTED_NUMBER).as_py():
            fix = "Write numbers with one decimal separator (see data.decimal), and without units or digit grouping."
        else:
            fix = "Correct it; or, if it means missing, add it to data.missing."
        raise InputError(
            f"Column {name!r} is numeric, but has {cell.as_py()!r} in data row {sum(self._row_counts) + row + 1:,}. "
            f"{fix} If the column is not a measurement, list it in data.annotations or make it discrete in data.types."
        )

    def _update_numeric_summary(self, indices: IntArray, values: FloatArray, cells: pa.Array) -> None:
        is_missing = np.isnan(values)
        self._is_blank[indices] &= is_missing.all(axis=1)
        is_integral = (np.rint(values) == values) & (np.abs(values) < 2**53)
        self._is_integral[indices] &= (is_missing | is_integral).all(axis=1)
        self._minima[indices] = np.fmin(self._minima[indices], np.fmin.reduce(values, axis=1))
        self._maxima[indices] = np.fmax(self._maxima[indices], np.fmax.reduce(values, axis=1))
        if is_missing.any():
            tokens = cells.filter(is_missing.ravel()).unique().to_pylist()
            self._has_numeric_na |= "NA" in tokens
            self._has_empty_cells |= "" in tokens or None in tokens

    def _encode_text_columns(self, block: CellBlock) -> pa.RecordBatch | None:
        columns = {}
        for index in np.flatnonzero(self._is_text).tolist():
            name = self._names[index]
            column = columns[name] = pc.dictionary_encode(block.get_column(index))
            levels = column.dictionary
            has_empty_level = levels.index("").as_py() >= 0
            self._has_empty_cells |= has_empty_level or column.null_count > 0
            self._is_blank[index] &= len(levels) == int(has_empty_level)
            if levels.index("NA").as_py() >= 0 and 2 * len(levels) <= block.row_count:
                self._na_columns.add(name)
        return pa.record_batch(columns) if columns else None


def _load_block(block: SpilledValue, na_columns: Collection[str]) -> MatrixBlock:
    """Load `block`, decoding empty text as null, and also NA in `na_columns`."""
    numbers, text = block.load()
    columns = {}
    for name in text.schema.names if text else ():
        levels = text[name].dictionary
        is_missing = pc.is_in(levels, pa.array(["", "NA"] if name in na_columns else [""]))
        columns[name] = pc.if_else(is_missing, None, levels).take(text[name].indices)
    return MatrixBlock(numbers, pa.record_batch(columns) if columns else None)
