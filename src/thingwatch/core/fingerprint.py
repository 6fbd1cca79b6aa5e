"""A checksum of all that is compiled into a kernel: its steps, and the constants that they name."""

import zlib
from enum import EnumType
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

_COMPILER = ("jit.py", "step_compiler.py", "machine.py")


@cache
def fingerprint(function: FunctionType) -> int:
    code, scope = function.__code__, function.__globals__
    values = [scope[name] for name in code.co_names if name in scope]
    modules = [each for each in values if isinstance(each, ModuleType) and _is_ours(each.__name__)]
    values += [vars(each)[name] for each in modules for name in code.co_names if name in vars(each)]
    parts = (_compiler(), _described(code), function.__defaults__, *map(_described, values))
    return zlib.crc32(repr(parts).encode())


@cache
def _compiler() -> int:
    return zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _COMPILER))


def _is_ours(module: str) -> bool:
    return module.startswith("thingwatch.")


def _described(value: object) -> object:
    if isinstance(value, FunctionType):
        return fingerprint(value) if _is_ours(value.__module__) else None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(_described, value.co_consts)]
    if isinstance(value, EnumType):
        return [*value.__members__.values()]
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes()), value.shape
    if isinstance(value, tuple):
        return [*map(_described, value)]
    return value if isinstance(value, int | float | str | bytes | np.generic | np.dtype) else None
