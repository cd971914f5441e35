"""Translating level codes from one numbering to another."""

import numpy as np

from bnscale._utils.arrays import UInt8Array
from bnscale._utils.jit import kernel

_MAX_COMPARED_CODES = 8


@kernel
def map_codes(mapping: UInt8Array, codes: UInt8Array, result: UInt8Array) -> None:
    """Write `mapping[codes]` to `result`, and 0 for a code beyond the end of `mapping`."""
    if len(mapping) > _MAX_COMPARED_CODES:
        for row in range(len(codes)):
            result[row] = mapping[codes[row]] if codes[row] < len(mapping) else 0
        return
    for row in range(len(codes)):
        result[row] = 0
    for code in range(len(mapping)):  # comparisons are vectorized, and lookups are not
        source, target = np.uint8(code), mapping[code]
        for row in range(len(codes)):
            result[row] |= target * np.uint8(codes[row] == source)
