"""Writing a table as CSV, TSV, Excel or Parquet, so that no spreadsheet interprets a name as a formula."""

import csv
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.atomic import PathLike, check_output, write_atomically

SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*SEPARATORS, ".xlsx", ".parquet")
FORMULA_PREFIX = r"\s*[=+\-@]"
MAX_XLSX_ROWS = 1_048_575  # excluding the header
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def get_suffix(path: PathLike) -> str:
    return Path(path).suffix.lower()


def check_destination(path: PathLike, suffixes: Collection[str], overwrite: bool) -> None:
    """Raise InputError unless `path` is a file name with one of `suffixes`, and is new or `overwrite` is true."""
    if get_suffix(path) not in suffixes:
        raise InputError(f"Cannot infer the output format of {path}. End the name in {' or '.join(suffixes)}.")
    if Path(path).is_dir():
        raise InputError(f"The output {path} is a directory. Specify a file.")
    check_output(path, overwrite)


def check_xml_characters(strings: Iterable[str]) -> None:
    if invalid := format_name_list(list(filter(_INVALID_XML_CHARACTER.search, strings))):
        raise InputError(f"XML-based formats do not allow the control characters in {invalid}. Write .csv instead.")


def write_table(table: pd.DataFrame, path: PathLike, overwrite: bool) -> None:
    """Write `table` atomically in the format that the suffix of `path` selects. `overwrite` allows replacing a file."""
    check_destination(path, TABLE_SUFFIXES, overwrite)
    suffix = get_suffix(path)
    with write_atomically(path, overwrite) as temporary_path:
        if suffix == ".parquet":
            table.to_parquet(temporary_path, index=False)
        elif suffix == ".xlsx":
            _write_xlsx(table, temporary_path)
        else:
            # Quoting keeps a name in one cell even if a spreadsheet splits on another separator.
            _escape_formulas(table).to_csv(
                temporary_path, sep=SEPARATORS[suffix], index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
            )


def get_unique_strings(table: pd.DataFrame) -> pd.Series:
    columns = [table[column].dropna().unique() for column in table if not is_numeric_dtype(table[column])]
    return pd.Series(list(dict.fromkeys(string for column in columns for string in column)), dtype=object)


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix formula-like strings with an apostrophe, and those that start with one too, to keep names distinct."""
    strings = get_unique_strings(table)
    unsafe = strings[strings.str.match(f"{FORMULA_PREFIX}|'")]
    if unsafe.empty:
        return table
    log.warning("Prefixed %s with an apostrophe for spreadsheets; .xlsx keeps names as is.", format_name_list(unsafe))
    return table.replace({string: f"'{string}" for string in unsafe})


def _write_xlsx(table: pd.DataFrame, path: Path) -> None:
    """Strings get the text number format, so that MARCH1 does not become a date even when its cell is edited."""
    from xlsxwriter import Workbook  # lazy: the other formats do not need it
    from xlsxwriter.exceptions import FileCreateError

    if len(table) > MAX_XLSX_ROWS:
        raise InputError(f"An .xlsx sheet has at most {MAX_XLSX_ROWS:,} rows, not {len(table):,}. Write .csv instead.")
    check_xml_characters(get_unique_strings(table))
    workbook = Workbook(path, {"constant_memory": True})
    sheet, text_format = workbook.add_worksheet("bnscale"), workbook.add_format({"num_format": "@"})
    sheet.freeze_panes(1, 0)
    sheet.write_row(0, 0, table.columns)
    for row_index, row in enumerate(table.itertuples(index=False, name=None), start=1):
        for column_index, value in enumerate(row):
            if isinstance(value, str) and value.startswith("<r>") and value.endswith("</r>"):
                # XlsxWriter would emit this string as rich-text XML, unescaped. It escapes rich-text fragments.
                sheet.write_rich_string(row_index, column_index, "<", "r", value[2:], text_format)
            elif isinstance(value, str):
                sheet.write_string(row_index, column_index, value, text_format)
            elif isinstance(value, bool):
                sheet.write_boolean(row_index, column_index, value)
            elif isinstance(value, int | float) and math.isfinite(value):  # null, NaN and infinity leave the cell empty
                sheet.write_number(row_index, column_index, value)
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # the wrapped OSError, such as a full disk
