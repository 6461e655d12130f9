"""Numba, set up to avoid its traps. Importing this module imports Numba."""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Fusing multiplies and adds is the only liberty taken, so NaN and infinity survive.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def inlined(function: Function) -> Function:
    """A helper whose constant arguments fold away in each kernel that calls it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options, **OPTIONS))


def _cached(compile_with: Callable[..., Any], function: Callable[..., Any], variant: str) -> Any:
    # Variants that shared a name would share an index file, which two processes can garble.
    function.__qualname__ = f"{function.__name__}_{variant}"
    try:
        return compile_with(cache=True)(function)
    except RuntimeError:
        return compile_with(cache=False)(function)


def kernel(function: Function, variant: str) -> Function:
    """Compile on first call, and keep the result on disk if any folder is writable."""
    compile_with = partial(numba.njit, no_cfunc_wrapper=True, **OPTIONS)
    return cast(Function, _cached(compile_with, function, variant))


def callback(function: Callable[[int], None], variant: str | None) -> Any:
    """Compile now to a C function void(intp), found at `.address`. A variant is kept on disk."""
    options = {name: value for name, value in OPTIONS.items() if name != "nogil"}
    compile_with = partial(numba.cfunc, types.none(types.intp), **options)
    return _cached(compile_with, function, variant) if variant else compile_with()(function)


def source_stamp(*modules: ModuleType) -> int:
    """A number for a cached function to capture, since Numba notices no change in other files."""
    files = [__file__, *(str(module.__file__) for module in modules)]
    return sum(os.stat(file).st_mtime_ns for file in files) % 2**62


def _pointer_to(element: Any) -> Any:
    def as_pointer(_typing: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.intp), build

    return intrinsic(as_pointer)


# Pointers index without the check for negative indices that keeps array loops scalar.
doubles_at = _pointer_to(types.float64)
singles_at = _pointer_to(types.float32)
words_at = _pointer_to(types.intp)
int32s_at = _pointer_to(types.int32)


def _call(_typing: Any, address: Any, context: Any, start: Any, count: Any) -> Any:
    """Call a C function double(void*, intp, intp). An address, unlike a function, can be cached."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [arguments[0].type] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.float64(*[types.intp] * 4), build


call_at = intrinsic(_call)


def _prefetch(_typing: Any, address: Any) -> Any:
    """Start loading the cache line at this address, which need not be valid."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(types.intp), build


prefetch = intrinsic(_prefetch)
