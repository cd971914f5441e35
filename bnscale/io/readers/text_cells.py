"""Splitting a text table into string cells, one bounded block of lines at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bnscale._utils.arrays import IntArray
from bnscale.exceptions import InputError
from bnscale.io.files import DataFile
from bnscale.io.readers.text_layout import DELIMITERS, TextLayout, is_comment, read_line

CHARACTERS_PER_BLOCK = 1 << 23
MAX_LINES_PER_CELL = 1000


@dataclass(frozen=True)
class CellBlock:
    """The cells of consecutive rows in one column-major array, so that wide tables cost no more than tall ones."""

    cells: pa.Array
    row_count: int

    def get_column(self, index: int) -> pa.Array:
        return self.cells.slice(index * self.row_count, self.row_count)

    def concatenate_columns(self, indices: IntArray) -> pa.Array:
        """Return the columns at the ascending `indices` as one array."""
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        parts = [self.cells.slice(run[0] * self.row_count, len(run) * self.row_count) for run in runs if len(run)]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts or [self.cells[:0]])


def iter_cell_blocks(file: DataFile, layout: TextLayout, keep_empty_rows: bool) -> Iterator[CellBlock]:
    """Yield the data rows of `file`, skipping comments and, unless `keep_empty_rows` is true, empty rows."""
    # Parsing has a fixed cost per column and block, so wide tables use longer blocks.
    block_size = min(max(CHARACTERS_PER_BLOCK, 1024 * len(layout.headings)), 4 * CHARACTERS_PER_BLOCK)
    is_complete = layout.end_marker is None
    with file.open_text() as stream:
        for _ in range(layout.header_line_count):
            stream.readline()
        while text := _read_block(file, stream, block_size):
            is_complete = is_complete or str(layout.end_marker) in text
            block = _parse_block(file, text, layout, keep_empty_rows)
            if block.row_count:
                yield block
    if not is_complete:
        raise file.make_read_error(f"it ends without the line {layout.end_marker}")


def _read_block(file: DataFile, stream: IO[str], size: int) -> str:
    """Read `size` characters, and continue to the next line end that is not inside quotes."""
    parts = [stream.read(size), read_line(file, stream)]
    quote_count = sum(part.count('"') for part in parts)
    while quote_count % 2 and parts[-1] and len(parts) < MAX_LINES_PER_CELL:
        parts.append(read_line(file, stream))
        quote_count += parts[-1].count('"')
    return "".join(parts)


def _parse_block(file: DataFile, text: str, layout: TextLayout, keep_empty_rows: bool) -> CellBlock:
    column_count = len(layout.headings)
    invalid_rows = []

    def handle_invalid_row(row: csv.InvalidRow) -> str:
        if row.text.strip(DELIMITERS) and not is_comment(row.text):
            invalid_rows.append(row)
            return "error"
        return "skip"

    content = text.encode()
    names = list(map(str, range(column_count)))
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=not (keep_empty_rows and column_count == 1),
                invalid_row_handler=handle_invalid_row,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"],
                strings_can_be_null=layout.has_quoted_text,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise file.make_read_error(error) from error
        raise InputError(
            f"{file}: the line that begins {invalid_rows[0].text[:50]!r} has {invalid_rows[0].actual_columns:,} cells; "
            f"expected {column_count:,}. If the file is truncated, copy it again; otherwise correct or remove the line."
        ) from error
    if text.count('"') % 2 and pc.any(pc.match_substring(table.column(column_count - 1), "\n")).as_py():
        raise InputError(f"{file} has a quotation mark that is never closed. Close or remove it.")
    if not keep_empty_rows or column_count > 1:
        table = _drop_empty_rows(table, only_comments=keep_empty_rows)
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks] or [pa.array([""])[:0]])
    return CellBlock(pc.utf8_trim_whitespace(cells), table.num_rows)


def _drop_empty_rows(table: pa.Table, only_comments: bool) -> pa.Table:
    """Drop empty rows and comments, which spreadsheet programs save with a delimiter for every column."""
    pattern = "^[#!]" if only_comments else r"^\s*$|^[#!]" if table.num_columns > 1 else r"^\s*$"
    is_empty = pc.match_substring_regex(table.column(0), pattern)
    for index in range(1, table.num_columns):
        if not pc.any(is_empty).as_py():
            return table
        is_empty = pc.and_(is_empty, pc.equal(pc.utf8_trim_whitespace(table.column(index)), ""))
    return table.filter(pc.invert(is_empty.fill_null(False)))
