"""Column sums of rows of bits, kept as bit planes and added with carry-save adders (Muła, Kurz and Lemire 2018).

Plane k of a counter holds bit k of each column's sum, so one vector operation works on `LANE_BITS` columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bnscale._utils.arrays import Int32Array, UInt64Array
from bnscale._utils.jit import inline

LANE_WORDS = 4
LANE_BITS = 64 * LANE_WORDS
ROWS_PER_ADDITION = 32
PLANE_COUNT = 12
MAX_ADDITIONS = ((1 << PLANE_COUNT) - 1) // ROWS_PER_ADDITION  # between two calls of `flush_counter`


@intrinsic
def add_rows(_typing: Any, planes: Any, words: Any, row_offsets: Any) -> Any:
    """Add one lane of `ROWS_PER_ADDITION` rows, which start at `row_offsets` in `words`, to the lane's `planes`.

    All three arrays must be contiguous. LLVM does not vectorize the equivalent loop, which has too many pointers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        planes, words, offsets = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        index_type, lane_type = ir.IntType(64), ir.VectorType(ir.IntType(64), LANE_WORDS)

        def get_lane_pointer(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), lane_type.as_pointer())

        pointers = [get_lane_pointer(planes, index_type(plane * LANE_WORDS)) for plane in range(PLANE_COUNT)]
        sums, pending = [builder.load(pointer, align=8) for pointer in pointers], dict[int, Any]()
        for row in range(ROWS_PER_ADDITION):
            offset = builder.zext(builder.load(builder.gep(offsets, [index_type(row)])), index_type)
            carry, plane = builder.load(get_lane_pointer(words, offset), align=8), 0
            while (other := pending.pop(plane, None)) is not None:  # a full adder for every two inputs of a plane
                parity, both = builder.xor(other, carry), builder.and_(other, carry)
                carry = builder.or_(both, builder.and_(parity, sums[plane]))
                sums[plane], plane = builder.xor(parity, sums[plane]), plane + 1
            pending[plane] = carry
        for higher in range(plane, PLANE_COUNT):
            sums[higher], carry = builder.xor(sums[higher], carry), builder.and_(sums[higher], carry)
        for pointer, value in zip(pointers, sums, strict=True):
            builder.store(value, pointer, align=8)

    return types.void(planes, words, row_offsets), generate_code


@inline
def flush_counter(counter: UInt64Array, counts: Int32Array) -> None:
    """Add `counter`, of shape (lanes, planes, `LANE_WORDS`), to the column sums `counts`, and reset it."""
    for start in range(0, len(counts), 32):
        lane, word, columns = start // LANE_BITS, start % LANE_BITS // 64, counts[start : start + 32]
        for plane in range(PLANE_COUNT):
            bits = np.uint32(counter[lane, plane, word] >> np.uint64(start % 64))
            if bits:
                for column in range(len(columns)):
                    columns[column] += np.int32(np.uint32(bits >> np.uint32(column)) & 1) << plane
    counter[:] = 0
