"""Lets kernels call operations on a value without knowing its type, so that each is compiled once for all types.

A handle is an integer array with the address of each operation, followed by the value's native representation.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bnscale._utils.arrays import IntArray

_CAPACITY = 512  # words for the addresses and the value
_MAX_OPERATIONS = 8


class _Storage(bytearray):
    """The memory of a handle. It keeps the arrays of the value alive."""

    value: Any


def allocate_handle(value: Any) -> IntArray:
    """Return an empty handle for `value`, which a kernel must fill with `store_value` and `define_operation`."""
    storage = _Storage(8 * _CAPACITY)
    storage.value = value
    return np.frombuffer(storage, np.int64)


def get_value(handle: IntArray) -> Any:
    """Return the value for which `handle` was allocated."""
    return memoryview(handle.base).obj.value  # type: ignore[arg-type, attr-defined]


def _get_word_pointer(context: Any, builder: Any, handle_type: Any, handle: Any, index: int) -> Any:
    return builder.gep(context.make_array(handle_type)(context, builder, handle).data, [cgutils.intp_t(index)])


@intrinsic
def store_value(_context: Any, handle: Any, value: Any) -> Any:
    """Copy the native representation of `value`, which points into its arrays, into `handle`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        assert context.get_abi_sizeof(arguments[1].type) <= 8 * (_CAPACITY - _MAX_OPERATIONS)
        target = _get_word_pointer(context, builder, handle, arguments[0], _MAX_OPERATIONS)
        builder.store(arguments[1], builder.bitcast(target, arguments[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(handle, value), generate_code


def define_operation(index: int, result_type: Any, argument_types: Sequence[Any]) -> tuple[Callable, Callable]:
    """Return two functions for kernels: a binder (handle, value, function), and a caller (handle, *arguments).

    After binding, the caller runs `function(value, *arguments)`, for arguments of `argument_types`.
    """
    entry_types = (types.voidptr, *argument_types)

    @intrinsic
    def bind_operation(typing_context: Any, handle: Any, value: Any, function: Any) -> Any:
        inner = typing_context.resolve_function_type(function, (value, *argument_types), {})

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            convention = context.call_conv
            name = builder.module.get_unique_name("operation")
            entry = ir.Function(builder.module, convention.get_function_type(result_type, entry_types), name)
            entry.linkage, body = "internal", ir.IRBuilder(entry.append_basic_block("entry"))
            address, *rest = convention.decode_arguments(body, entry_types, entry)
            stored = body.load(body.bitcast(address, arguments[1].type.as_pointer()))
            result = context.get_function(function, inner)(body, [stored, *rest])
            convention.return_value(body, context.get_return_value(body, result_type, result))
            builder.store(
                builder.ptrtoint(entry, cgutils.intp_t),
                _get_word_pointer(context, builder, handle, arguments[0], index),
            )
            return context.get_dummy_value()

        return types.none(handle, value, function), generate_code

    @intrinsic
    def call_operation(_context: Any, handle: Any, *_arguments: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            convention = context.call_conv
            address = builder.load(_get_word_pointer(context, builder, handle, arguments[0], index))
            entry = builder.inttoptr(address, convention.get_function_type(result_type, entry_types).as_pointer())
            stored = _get_word_pointer(context, builder, handle, arguments[0], _MAX_OPERATIONS)
            values = [builder.bitcast(stored, cgutils.voidptr_t), *cgutils.unpack_tuple(builder, arguments[1])]
            return convention.call_function(builder, entry, result_type, entry_types, values)[1]

        return result_type(handle, types.Tuple(argument_types)), generate_code

    return bind_operation, call_operation
