"""Excel reader. The sheet is converted to text, so that it is interpreted exactly like its CSV export."""

import csv
import datetime
import re
import warnings
import zipfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.files import DataFile
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.text import read_text


def read_excel(file: DataFile, context: ReadContext) -> RawTable:
    from openpyxl import load_workbook  # imported lazily: it takes 0.25 s

    with file.open() as stream, warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles
        try:
            sheet = _select_sheet(file, load_workbook(stream, read_only=True, data_only=True), context)
            rows = [[_format_cell(value) for value in row] for row in sheet.values]
            if uncomputed := _find_uncomputed_formulas(stream, sheet):
                raise InputError(
                    f"{file} has formulas without cached values, in the cells {format_name_list(uncomputed, 3)} of "
                    f"sheet {sheet.title!r}. Recalculate and save it in a spreadsheet program, or store the values."
                )
        except (KeyError, SyntaxError, zipfile.BadZipFile) as error:
            raise file.make_read_error(error) from error
    if context.settings.decimal == "auto":
        context = replace(context, settings=context.settings.model_copy(update={"decimal": "point"}))
    column_count = max(map(len, rows), default=0)
    with TemporaryDirectory() as directory:
        path = Path(directory, "sheet.tsv")
        with path.open("w", newline="", encoding="utf-8") as output:
            csv.writer(output, delimiter="\t").writerows(row + [""] * (column_count - len(row)) for row in rows)
        del rows
        return read_text([DataFile(LocalFileSystem(), str(path), label=f"{file} (sheet {sheet.title!r})")], context)


def _select_sheet(file: DataFile, workbook: Any, context: ReadContext) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs record wrong dimensions, which would truncate the table
    name = context.settings.sheet
    if name is None:
        titles = [title for title, sheet in sheets.items() if _contains_table(sheet)] or list(sheets)[:1]
        if len(titles) > 1 and context.sample_count is None:
            raise InputError(
                f"{file} has tables on the sheets {format_name_list(titles, 20)}. Set data.sheet to one of them."
            )
        name = titles[0]
        if len(sheets) > 1:
            log.info("reading sheet %r of %s", name, file)
    if name not in sheets:
        raise InputError(f"{file} has no sheet {name!r}. Set data.sheet to one of {format_name_list(sheets, 20)}.")
    return sheets[name]


def _find_uncomputed_formulas(stream: IO[bytes], sheet: Any) -> list[str]:
    """Return the coordinates of the formulas in `sheet` whose results the workbook `stream` does not store."""
    from openpyxl import load_workbook

    archive = zipfile.ZipFile(stream)
    parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
    if not any(re.search(rb"[<:]f[ >]", part) for part in parts):  # far faster than parsing the sheet again
        return []
    formula_sheet = load_workbook(stream, read_only=True)[sheet.title]
    formula_sheet.reset_dimensions()
    results = {
        formula.coordinate: result
        for formula_row, row in zip(formula_sheet.rows, sheet.rows, strict=True)
        for formula, result in zip(formula_row, row, strict=True)
        if formula.data_type == "f"
    }
    # XlsxWriter stores 0 as every result, and asks the spreadsheet program to recalculate.
    if all(result.value == 0 for result in results.values()) and b"fullCalcOnLoad" in archive.read("xl/workbook.xml"):
        return list(results)
    return [coordinate for coordinate, result in results.items() if result.value is None and result.data_type == "n"]


def _contains_table(sheet: Any) -> bool:
    return sum(sum(value is not None for value in row) > 1 for row in islice(sheet.values, 100)) > 2


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
