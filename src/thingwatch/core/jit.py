"""Kernels: Python functions that Numba compiles once, and that later runs load without Numba."""

import sys
import threading
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Record: TypeAlias = Any  # one row of a structured array; Numba reads its fields as attributes
Records: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBERS = {bool: np.dtype("?"), int: np.dtype("i8"), float: np.dtype("f8")}
_INT = np.generic, _NUMBERS[int]
_LLVM_LOCK = threading.Lock()
# The functions that kernels may call, each with the name of its decorator.
_DECLARED: list[tuple[Callable[..., Any], str]] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, once for each set of argument types."""
    entries: dict[Any, Callable[[tuple[Any, ...]], Any]] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        types = tuple(map(_type_of, arguments))
        if (entry := entries.get(types)) is None:
            with _LLVM_LOCK:
                if types not in entries:
                    entries[types] = _entry(cast(FunctionType, function), types)
            entry = entries[types]
        return entry(arguments)

    return cast(Function, call)


def step(function: Function) -> Function:
    """Let kernels call a function, which is compiled into them."""
    _DECLARED.append((function, "step"))
    return function


def rare_step(function: Function) -> Function:
    """A step off the hot path. It stays a call, which keeps compile time down."""
    _DECLARED.append((function, "rare_step"))
    return function


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function that writes LLVM code, as with Numba's own `intrinsic`."""
    _DECLARED.append((function, "intrinsic"))
    return function


def record(**fields: Any) -> np.dtype[np.void]:
    """A structured type, laid out as a C struct."""
    return np.dtype(list(fields.items()), align=True)


def _type_of(value: Any) -> tuple[Any, ...]:
    """The value's class, followed by all else that machine code assumes about it."""
    if type(value) is int:  # the commonest, and slow to reach below
        return _INT
    if isinstance(value, np.ndarray):
        flags = value.flags
        return np.ndarray, value.dtype, value.ndim, flags.c_contiguous, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_type_of, value)
    if isinstance(value, np.generic):
        return np.generic, value.dtype
    for plain, dtype in _NUMBERS.items():
        if isinstance(value, plain):
            return np.generic, dtype
    raise TypeError(f"a kernel takes numbers, arrays and tuples of them, not {type(value)}")


def _entry(function: FunctionType, types: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], Any]:
    from thingwatch.core import machine_code

    name = machine_code.name_of(function, types)
    if (code := machine_code.cached(name)) is None:
        _say_compiling(is_kept=machine_code.writable_folder() is not None)
        from thingwatch.core.compiler import compile_kernel, declare

        while _DECLARED:
            declare(*_DECLARED.pop())
        code = compile_kernel(function, types, name)
        machine_code.keep(name, code)
    return machine_code.load(name, code)


@cache
def _say_compiling(is_kept: bool) -> None:
    when = (
        "once for each new kind of input or job"
        if is_kept
        else "in every run, until NUMBA_CACHE_DIR names a folder that can be written"
    )
    print(f"thingwatch: compiling; this happens {when}", file=sys.stderr)
