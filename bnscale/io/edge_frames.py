"""Reads an edge table of millions of rows into a DataFrame, without a Python object for each cell."""

from itertools import islice

import fsspec
import pandas as pd

from bnscale.exceptions import InputError
from bnscale.io.lists import detect_delimiter, is_header_row, split_line

_INSPECTED_LINE_COUNT = 200


def read_edge_frame(path: str) -> pd.DataFrame:
    """Read the Parquet or text file `path`. Without a header, the columns are source, target, "2", "3" and so on."""
    try:
        return pd.read_parquet(path) if path.lower().endswith(".parquet") else _read_text(path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 text or as Parquet.") from error
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or str(error).strip()}.") from error


def _read_text(path: str) -> pd.DataFrame:
    location = fsspec.open(path, "rt", encoding="utf-8-sig", compression="infer", expand=False)
    with location as file:
        head = enumerate(line.rstrip("\n") for line in islice(file, _INSPECTED_LINE_COUNT))
        lines = {index: line for index, line in head if line.strip() and not line.startswith("#")}
    delimiter = detect_delimiter(list(lines.values()))
    rows = {index: split_line(line, delimiter) for index, line in lines.items()}
    header_index = next((index for index, row in rows.items() if is_header_row(row)), None)
    if header_index is None:
        headings = ["source", "target", *map(str, range(2, max(map(len, rows.values()), default=2)))]
    else:
        headings = rows[header_index]
    with location as file:
        frame = pd.read_csv(
            file, sep=delimiter, names=range(len(headings)), skiprows=0 if header_index is None else header_index + 1,
            dtype="category", comment="#", keep_default_na=False, na_values=[""], skipinitialspace=True,
            low_memory=False,
        )  # fmt: skip
    return frame.set_axis(headings, axis=1).dropna(how="all")
