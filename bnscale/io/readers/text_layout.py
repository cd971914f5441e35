"""Detecting the layout of a text table: its delimiter, and its header among titles and comments."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import check_column_count
from bnscale.io.files import DataFile
from bnscale.io.tables.name_patterns import is_identifier_heading
from bnscale.io.text_values import MISSING_TOKENS, NUMBER

DELIMITERS = "\t;,| "
MIN_HEAD_LINES = 24
MAX_HEAD_LINES = 200
MAX_HEAD_CHARACTERS = 1 << 19
MAX_LINE_LENGTH = 1 << 26

_NUMBER = re.compile(NUMBER)


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    headings: Sequence[str]
    header_line_count: int  # all lines above the first data row
    has_quoted_text: bool = False  # R quotes all text, so an unquoted NA is a missing value
    end_marker: str | None = None  # a final line that the format requires


def read_head(file: DataFile, min_line_count: int = MIN_HEAD_LINES) -> list[str]:
    """Return the first lines of `file`: all leading comments, and at least `min_line_count` other lines."""
    lines: list[str] = []
    line_count = character_count = 0  # excluding blank lines and comments
    with file.open_text() as stream:
        while line_count < min_line_count or (line_count < MAX_HEAD_LINES and character_count < MAX_HEAD_CHARACTERS):
            if not (line := read_line(file, stream)):
                break
            lines.append(line)
            if line.strip(DELIMITERS + "\n") and not is_comment(line):
                line_count, character_count = line_count + 1, character_count + len(line)
    if any("\0" in line for line in lines):
        raise InputError(f"{file} is not UTF-8 text or another supported format. Save it as UTF-8 CSV.")
    return lines


def read_line(file: DataFile, stream: IO[str]) -> str:
    line = stream.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(f"{file} has a line longer than the limit of {MAX_LINE_LENGTH >> 20} MB. Use Parquet or h5ad.")
    return line


def split_line(line: str, delimiter: str) -> list[str]:
    try:
        return list(map(str.strip, next(csv.reader([line.rstrip("\n")], delimiter=delimiter), [])))
    except csv.Error:  # a cell exceeds the csv module's size limit, so `delimiter` is the wrong one
        return [line]


def is_comment(line: str) -> bool:
    return line.lstrip('"').startswith(("#", "!"))


def detect_layout(file: DataFile, head: Sequence[str]) -> TextLayout:
    """Detect the layout of `file` from its first lines, `head`."""
    nonblank = {index: line for index, line in enumerate(head) if line.strip(DELIMITERS + '"\n')}
    content = {index: line for index, line in nonblank.items() if not is_comment(line)}
    if not content:
        raise InputError(f"{file} is empty: it has no header and no rows.")
    delimiter, column_count = _detect_delimiter(list(content.values()))
    check_column_count(column_count)
    rows = {index: split_line(line, delimiter) for index, line in content.items()}
    for index, row in rows.items():
        later_indices = [later for later in rows if later > index]
        body = [rows[later] for later in later_indices if len(rows[later]) == column_count]
        if (headings := _parse_headings(row, body, column_count)) is None:
            continue
        is_isolated = index + 1 not in nonblank and later_indices and later_indices[0] + 1 in nonblank
        if is_isolated and len(body) > 2 and _is_header(body[0], body[1:]):
            continue  # a title that happens to have as many cells as the table has columns
        # NumPy and other tools write the header as a comment.
        if index - 1 in nonblank and index - 1 not in content and not _is_header(row, body):
            comment = head[index - 1]
            cells = split_line(comment.lstrip("# "), delimiter)
            is_prose = comment.startswith(("# ", "!")) and not any(map(_is_number, row))
            if len(cells) == len(row) and all(cells) and not is_prose:
                return TextLayout(delimiter, cells, index)
        if _is_data_row(headings, body) or _has_levels_as_headings(headings, body):
            raise InputError(
                f"{file} has no header: its table begins with the values {format_name_list(row, 3)}. "
                "Add a line of column names above them, which differ from the values in their columns."
            )
        return TextLayout(delimiter, headings, index + 1, _is_fully_quoted(head[index]))
    raise InputError(f"{file} has no header that names its {column_count} columns. Add one above the values.")


def _is_fully_quoted(line: str) -> bool:
    return '"' in line and not re.sub(r'"[^"]*"', "", line).strip(DELIMITERS + "\n")


def _detect_delimiter(lines: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter that splits the most lines into the same number of cells, and that number."""
    max_line_count, best = 0, ("\t", 1)
    for delimiter in DELIMITERS:
        if max_line_count and (delimiter == " " or (delimiter == "," and _has_only_decimal_commas(lines[-1], best[0]))):
            continue
        widths = Counter(len(split_line(line, delimiter)) for line in lines if delimiter in line)
        del widths[1]
        line_count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
        if line_count > max_line_count and 2 * widths.total() >= len(lines):
            max_line_count, best = line_count, (delimiter, width)
    return best


def _has_only_decimal_commas(line: str, delimiter: str) -> bool:
    return all(_is_number(cell) for cell in split_line(line, delimiter) if "," in cell)


def _parse_headings(cells: list[str], body: Sequence[Sequence[str]], column_count: int) -> list[str] | None:
    """Return one heading per column, or None if `cells` is a title or a note above the rows `body`."""
    used_indices = [index for index in range(column_count) if not body or any(row[index] for row in body[:20])]
    while len(cells) > column_count and not cells[-1]:
        cells = cells[:-1]
    if len(cells) == column_count - 1 and column_count > 2:
        if column_count - 1 not in used_indices:
            return [*cells, ""]  # the rows end with a delimiter
        # R writes no heading for its column of row names.
        is_title = 2 * len({row[0] for row in body}) <= len(body) or (len(body) > 1 and _is_header(body[0], body[1:]))
        return None if is_title or not all(cells) else ["", *cells]
    if len(cells) != column_count:
        return None
    unnamed_count = sum(not cells[index] for index in used_indices[1:])
    is_mostly_unnamed = 2 * (unnamed_count + 1) > len(used_indices)
    is_title = unnamed_count > 0 and (is_mostly_unnamed or (len(body) > 1 and _is_header(body[0], body[1:])))
    return None if is_title else cells


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _is_header(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether `row` has no numbers, while `body` has a numeric column or levels that differ from `row`."""
    indices = [index for index, cell in enumerate(row) if cell not in MISSING_TOKENS]
    if not body or any(_is_number(row[index]) for index in indices):
        return False
    if any(all(_is_number(body_row[index]) for body_row in body[:5]) for index in indices):
        return True
    columns = [{body_row[index] for body_row in body} for index in indices]
    has_levels = any(len(column) < len(body) for column in columns)
    return has_levels and not any(row[index] in column for index, column in zip(indices, columns, strict=True))


def _has_levels_as_headings(headings: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether most categorical columns of `body` contain their own heading, and no numeric one has a name."""
    if is_identifier_heading(headings[0]):
        return False
    is_level = []
    for heading, column in zip(headings, zip(*body, strict=True), strict=False):
        cells = [cell for cell in column if cell not in MISSING_TOKENS]
        if heading in MISSING_TOKENS or _is_number(heading) or not cells:
            continue
        if 2 * sum(map(_is_number, cells[:20])) > len(cells[:20]):
            return False
        if 2 * len(set(cells)) <= len(cells) or heading in cells:
            is_level.append(heading in cells)
    return 2 * sum(is_level) > len(is_level)


def _is_data_row(headings: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether `headings` are data values, as opposed to numeric names such as time points or gene IDs."""
    numbers = [cell for cell in headings[1:] if cell not in MISSING_TOKENS]
    if not numbers or not all(map(_is_number, numbers)) or is_identifier_heading(headings[0]):
        return False
    if not all(map(str.isdigit, numbers)):
        return True
    offsets = [int(cell) - int(numbers[0]) for cell in numbers]
    is_consecutive = (len(numbers) > 2 or headings[0].isdigit()) and offsets == list(range(len(numbers)))
    has_integer_body = all(cell.isdigit() or cell in MISSING_TOKENS for row in body[:5] for cell in row[1:])
    return has_integer_body and not is_consecutive
