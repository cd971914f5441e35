"""The decorators and Numba options with which kernels are compiled.

Kernels never allocate: the caller passes their scratch space in. They can therefore run without Numba's reference
counting, which would otherwise dominate their inner loops and their compile time.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from bnscale._utils import numba_compat

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON_OPTIONS = {"error_model": "numpy"} | numba_compat.PRIVATE_OPTIONS
SUBROUTINE_OPTIONS = _COMMON_OPTIONS | numba_compat.LINK_ONLY_OPTIONS


def kernel(function: Function) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and is cached on disk."""
    return cast(Function, numba_compat.create_cached_dispatcher(function, nogil=True, **_COMMON_OPTIONS))


def subroutine(function: Function, **options: Any) -> Function:
    """Compile `function` for calls from kernels, with extra Numba `options`. Calls from Python remain interpreted."""
    numba_compat.register_subroutine(function, **SUBROUTINE_OPTIONS, **options)
    return function


def inline(function: Function) -> Function:
    """Like `subroutine`, for a `function` so short that passing its arguments would cost more than its body."""
    return subroutine(function, forceinline=True)


def inline_view(function: Function) -> Function:
    """Like `inline`, for a `function` that returns an array view, which Numba allows only when it inlines the IR."""
    return cast(Function, numba.njit(inline="always")(function))
