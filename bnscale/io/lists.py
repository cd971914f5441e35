"""Readers for small user-written text files: name lists and edge tables."""

import csv
import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import fsspec

from bnscale.exceptions import InputError

_DELIMITERS = "\t;,|"
_SOURCE_HEADINGS = {"source", "from", "parent", "tf", "regulator", "gene1"}
_TARGET_HEADINGS = {"target", "to", "child", "gene2"}


def read_names(names: Sequence[str] | str, known_names: Collection[str]) -> list[str]:
    """Return the distinct entries of `names`, which is a list or the path of a file.

    A file has all names on one line, or one per line in its first column; a line in `known_names` is never split.
    A leading column of row numbers (as R writes) or of the species (as in AnimalTFDB) is skipped. Of a line
    ID|SYMBOL, the part that is in `known_names` is used.
    """
    if not isinstance(names, str):
        return list(dict.fromkeys(names))
    lines = _read_lines(names)
    if len(lines) == 1 and lines[0] not in known_names:
        return list(dict.fromkeys(filter(None, split_line(lines[0], detect_delimiter(lines)))))
    delimiter = detect_delimiter(lines)
    rows = [[line] if line in known_names else split_line(line, delimiter) for line in lines]
    if numbered_rows := _find_numbered_rows(rows, known_names):
        return list(dict.fromkeys(row[1] for row in numbered_rows))
    if delimiter == " ":  # names may contain spaces
        rows = [[line] if line in known_names else split_line(line, "\t") for line in lines]
    elif delimiter == "|":
        rows = [[cell for cell in row if cell in known_names] or row for row in rows]
    heading, *first_column = [row[0] for row in rows] or [""]
    has_species = heading.casefold() in ("species", "organism") and len(set(first_column)) == 1 < len(first_column)
    return list(dict.fromkeys(row[1 if has_species and len(row) > 1 else 0] for row in rows))


def read_possible_names(names: Sequence[str] | str) -> list[str]:
    """Like `read_names` before the data's names are known: a line ID|SYMBOL may be one name or either of two."""
    lines = _read_lines(names) if isinstance(names, str) else []
    barred_lines = [line.strip('" ') for line in lines] if detect_delimiter(lines) == "|" else []
    return [*read_names(names, ()), *(name for line in barred_lines for name in (line, *line.split("|")))]


def read_edge_table(path: str) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
    """Return the (source, target) pairs of the table at `path`, and its other columns by lowercase heading.

    Without a header, the first two columns are the pair, and the others are named "2", "3" and so on.
    """
    lines = _read_lines(path)
    delimiter = detect_delimiter(lines)
    rows = [split_line(line, delimiter) for line in lines]
    header_index = next((index for index, row in enumerate(rows[:10]) if is_header_row(row)), None)
    if header_index is None or _is_edge_between_numbered_genes(rows[header_index], rows):
        header = ["source", "target", *map(str, range(2, len(rows[0]) if rows else 2))]
    else:
        header, rows = list(map(_normalize_heading, rows[header_index])), rows[header_index + 1 :]
    columns = {name: [row[index] if index < len(row) else "" for row in rows] for index, name in enumerate(header)}
    pairs = list(zip(columns.pop("source"), columns.pop("target"), strict=True))
    for row, pair in zip(rows, pairs, strict=True):
        if not all(pair):
            raise InputError(
                f"{path}: the line {delimiter.join(row)!r} has no source and target. "
                "Write one edge per line, under the header source, target."
            )
    return pairs, columns


def read_numbers(cells: Sequence[str], path: str) -> list[float]:
    """Parse `cells`, a column of the edge table at `path`, as finite numbers."""
    numbers = []
    for edge_number, cell in enumerate(cells, start=1):
        with suppress(ValueError):  # probabilities, scores and labels have no thousands separators
            numbers.append(float(cell.replace(",", ".").replace("−", "-")))
        if len(numbers) < edge_number or not math.isfinite(numbers[-1]):
            raise InputError(f"{path}: edge {edge_number} has {cell!r} where a number should be.")
    return numbers


def _read_lines(path: str) -> list[str]:
    """Return the lines that are neither blank nor comments."""
    try:
        with fsspec.open(path, "rt", encoding="utf-8-sig", compression="infer", expand=False) as file:
            lines = file.read().splitlines()
    except (OSError, EOFError) as error:
        hint = "" if "." in path.rpartition("/")[2] else " If that is a variable name, put it in a list, as in [A]."
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.{hint}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 and try again.") from error
    return [line for line in lines if line.strip(_DELIMITERS + ' "') and not line.startswith("#")]


def _find_numbered_rows(rows: Sequence[Sequence[str]], known_names: Collection[str]) -> Sequence[Sequence[str]]:
    """Return `rows` without their header if they begin with row numbers, and otherwise nothing."""
    # R writes no heading for the row numbers, and pandas an empty one.
    has_header = len(rows) > 1 and (not rows[0][0] or len(rows[0]) == len(rows[1]) - 1)
    body = rows[has_header:]
    if not all(len(row) > 1 and row[0].isdecimal() for row in body):
        return []
    is_consecutive = [int(row[0]) for row in body] == list(range(1, len(body) + 1))
    number_matches, name_matches = (sum(row[index] in known_names for row in body) for index in (0, 1))
    return body if (has_header or is_consecutive) and number_matches <= name_matches else []


def detect_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter of `lines`. It occurs in a majority of them, so that a title line cannot decide."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    counts = {symbol: sum(symbol in line for line in unquoted) for symbol in _DELIMITERS}
    candidates = [symbol for symbol in _DELIMITERS if 2 * counts[symbol] > len(lines)]
    # Cells may contain the other symbols, but not in every line, and not before the end of the first name.
    return min(
        candidates,
        key=lambda symbol: (
            symbol != "\t",
            symbol == "|",
            -counts[symbol],
            sum(line.find(symbol) for line in unquoted),
        ),
        default=" ",
    )


def split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))]


def _normalize_heading(heading: str) -> str:
    heading = heading.casefold()
    return "source" if heading in _SOURCE_HEADINGS else "target" if heading in _TARGET_HEADINGS else heading


def is_header_row(row: Sequence[str]) -> bool:
    return {"source", "target"} <= set(map(_normalize_heading, row))


def _is_edge_between_numbered_genes(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """The row "Gene1, Gene2" is the header of BEELINE's tables, but an ordinary edge if genes are named that way."""
    matching = [row for row in rows if any(re.fullmatch(r"gene\d+", cell.casefold()) for cell in row)]
    has_numbered_genes = len(rows) == 1 or len(matching) > 1
    return header in matching and has_numbered_genes and {"type", "label"}.isdisjoint(map(str.casefold, header))
