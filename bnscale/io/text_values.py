"""Recognizing and parsing numbers and missing values in text cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.exceptions import InputError
from bnscale.io.levels import MAX_INFERRED_LEVELS
from bnscale.io.tables.name_patterns import match_cells

MISSING_MARKERS = ("", "?", ".", "*", "N/A", "n/a", "#N/A", "<NA>", "NaN")  # missing in any column
MISSING_WORDS = ("NA", "na", "nan", "NAN", "null", "NULL")  # missing among numbers; also regions, genes and genotypes
MISSING_TOKENS = (*MISSING_MARKERS, *MISSING_WORDS)
UNICODE_MINUS = "−"
SIGN = f"[-+{UNICODE_MINUS}]?"
EXPONENT = rf"([eE]{SIGN}\d+)?"
NUMBER = rf"{SIGN}((\d+\.?\d*|\.\d+){EXPONENT}|(?i:inf|infinity))"
_GROUPED_DIGITS = r"\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?"
# Includes numbers with units, currency signs or digit grouping, which are not safe to parse.
FORMATTED_NUMBER = rf"[-−$€£<>(]? ?({NUMBER}|\d+,\d+|{_GROUPED_DIGITS}) ?[-%€)]?"
# Digit strings that parsing would alter: leading zeros (007), or more digits than a float64 represents.
DIGIT_CODE = r"0\d+|\d{16,}"


def detect_decimal_comma(cells: pa.Array, delimiter: str) -> bool:
    """Return whether more of `cells` have a decimal comma than a decimal point."""
    with_comma = cells.filter(match_cells(cells, rf"{SIGN}\d+,\d+{EXPONENT}"))
    if len(with_comma) <= pc.sum(match_cells(cells, rf"{SIGN}\d*\.\d+{EXPONENT}"), min_count=0).as_py():
        return False
    if delimiter != ";" and pc.all(match_cells(with_comma, SIGN + r"[1-9]\d{0,2},\d{3}")).as_py():
        raise InputError(
            f"The comma in numbers such as {with_comma[0]} is ambiguous. If it is a decimal separator, set "
            "data.decimal to comma; if it is a thousands separator, save the file without it."
        )
    return True


def parse_numbers(cells: pa.Array, missing: pa.Array, has_decimal_comma: bool) -> tuple[FloatArray, BoolArray | None]:
    """Return the values, with NaN for `missing` tokens and non-numeric cells, and a mask of the latter if any."""
    cells = pc.if_else(pc.is_in(cells, missing), None, cells)
    if has_decimal_comma:
        # A point may then be a thousands separator, so it must not parse as a decimal point.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False), None
    except pa.ArrowInvalid:
        is_number = match_cells(cells, NUMBER)
        numbers = pc.replace_substring(pc.if_else(is_number, cells, None), UNICODE_MINUS, "-").cast(pa.float64())
        return numbers.to_numpy(zero_copy_only=False), ~np.asarray(is_number.fill_null(True))


def is_measurement(cells: pa.Array) -> bool:
    """Return whether the distinct values of a text column are mostly numbers, and too many to be levels."""
    cells = cells.drop_null()
    numbers = cells.filter(pc.and_not(match_cells(cells, FORMATTED_NUMBER), match_cells(cells, DIGIT_CODE)))
    number_count = len(numbers.unique())
    return 2 * number_count > len(cells.unique()) and number_count > min(MAX_INFERRED_LEVELS, max(len(cells) // 2, 2))
