"""Numba's private API for caching and compiling. Each use has a fallback, so a change of it only costs speed."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

import locket
import numba
from numba.extending import register_jitable

from bnscale._utils.kernel_cache import compute_source_digest, select_cache_directory


@cache
def _log_once(level: int, message: str) -> None:
    logging.getLogger("bnscale").log(level, message)


@contextmanager
def _try_feature(feature: str) -> Iterator[None]:
    """Turn any error in the block into a warning, and continue after the block."""
    try:
        yield
    except Exception:
        if not numba.config.DISABLE_JIT:
            _log_once(logging.WARNING, f"{feature} is unavailable with Numba {numba.__version__}, which costs speed")


def _import_private(name: str) -> Any:
    """Import `name` from numba.core. If it is missing, return `object`, which is still a valid base class."""
    with _try_feature(f"numba.core.{name}"):
        return resolve_name(f"numba.core.{name}")
    return object


_Compiler: Any = _import_private("compiler.Compiler")
_CodeLibrary: Any = _import_private("codegen.JITCodeLibrary")
_CacheLocator: Any = _import_private("caching.UserProvidedCacheLocator")
_COMPILER_LOCK = _import_private("compiler_lock.global_compiler_lock")

# No reference counting and no C wrapper.
PRIVATE_OPTIONS = {
    name: value
    for name, value in {"_nrt": False, "no_cfunc_wrapper": True}.items()
    if _import_private(f"cpu.CPUTargetOptions.{name}") is not object
}


class SourceHashLocator(_CacheLocator):
    """Stores compiled code under a hash of its sources, so that it remains valid wherever they are installed."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)
        self._module = function.__module__

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "SourceHashLocator":
        return cls(function, path)

    def get_cache_path(self) -> str:
        return _get_cache_path(self._module)

    def get_source_stamp(self) -> str:
        return compute_source_digest(self._module)


def _get_cache_path(module: str) -> str:
    # Numba versions that shared a directory would discard each other's code.
    return str(select_cache_directory(numba.config.CACHE_DIR, f"{compute_source_digest(module)}-{numba.__version__}"))


def create_cached_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Apply `numba.njit` with `options` to `function`, with a disk cache only if `SourceHashLocator` controls it."""
    with _try_feature("the kernel cache"), ExitStack() as stack:
        stack.callback(setattr, numba.config, "CACHE_LOCATOR_CLASSES", numba.config.CACHE_LOCATOR_CLASSES)
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.SourceHashLocator"
        dispatcher = numba.njit(cache=True, **options)(function)
        if dispatcher.stats.cache_path != _get_cache_path(function.__module__):
            raise LookupError("Numba's default cache misses changes to callees in other files")
        with _try_feature("the compile lock"):
            _add_compile_lock(dispatcher)
        return dispatcher
    return numba.njit(**options)(function)


def _add_compile_lock(dispatcher: Any) -> None:
    """Let one of the processes that share a cache compile the kernel, while the others wait and then load it."""
    compile_or_load, disk_cache = dispatcher.compile, dispatcher._cache

    def compile_with_lock(signature: Any, *arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            with _try_feature("the compile lock"):
                stack.enter_context(_COMPILER_LOCK)
                key = disk_cache._index_key(signature, dispatcher.targetctx.codegen())
                if key not in disk_cache._cache_file._load_index():
                    _log_once(logging.INFO, "compiling kernels, which can take a minute; later runs use the cache")
                    with suppress(OSError):  # some network filesystems have no locks
                        os.makedirs(disk_cache.cache_path, exist_ok=True)
                        stack.enter_context(locket.lock_file(f"{disk_cache.cache_path}/{dispatcher.__name__}.lock"))
            return compile_or_load(signature, *arguments, **keywords)

    dispatcher.compile = compile_with_lock


def register_subroutine(function: Callable[..., Any], **options: Any) -> None:
    """Make the plain Python `function` callable from kernels, compiled with `options`."""
    with _try_feature("sharing subroutines between integer types"):
        dispatcher = numba.njit(**options)(function)
        # Numba would compile it again for each combination of int32, int64 and literal arguments.
        get_template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda types, *rest, **keywords: get_template(
            tuple(map(_promote_integer_type, types)), *rest, **keywords
        )
        vars(function).update(dispatcher=dispatcher, _numba_type_=numba.typeof(dispatcher))
        numba.typeof(function)  # raises if Numba ignores `_numba_type_`
        return
    vars(function).pop("_numba_type_", None)
    register_jitable(**options)(function)


def _promote_integer_type(numba_type: Any) -> Any:
    numba_type = numba.types.unliteral(numba_type)
    return numba.int64 if isinstance(numba_type, numba.types.Integer) and numba_type != numba.uint64 else numba_type


class _LinkOnlyLibrary(_CodeLibrary):
    """Code that is only linked into a kernel, and optimized there.

    Numba would optimize and emit each function together with all its callees, repeating the work at every call depth.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), function.__qualname__)
        compiled = super().compile_extra(function)
        entry_point = object().__sizeof__  # a placeholder: Numba only requires a distinct built-in function
        state.targetctx.insert_user_function(entry_point, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=entry_point)


@cache
def _select_compiler_class() -> Any:
    """Test `_LinkOnlyCompiler` on a trivial function. This runs on first use, so never when all kernels are cached."""
    with _try_feature("link-only compilation"):
        increment = numba.njit(pipeline_class=_LinkOnlyCompiler, **PRIVATE_OPTIONS)(lambda value: value + 1)
        if numba.njit(**PRIVATE_OPTIONS)(lambda value: increment(value))(1) == 2:
            return _LinkOnlyCompiler
    return _Compiler


def _create_compiler(*arguments: Any, **keywords: Any) -> Any:
    return _select_compiler_class()(*arguments, **keywords)


LINK_ONLY_OPTIONS = {} if _Compiler is object else {"pipeline_class": _create_compiler}
