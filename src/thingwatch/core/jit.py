"""How Numba compiles our kernels: cached, without the GIL and without reference counting."""

import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.extending import register_jitable
from numpy.typing import NDArray

Record: TypeAlias = Any  # one row of a structured array; Numba reads its fields as attributes
Records: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, and counting references to their arguments would double their time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"(?m)^from thingwatch\.([\w.]+) import (.+)")
_numba: Any = numba
_FunctionCache: Any = caching.FunctionCache


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = _numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Let kernels call a function, which is compiled into them."""
    return cast(Function, cast(Any, register_jitable)(forceinline=True, **_OPTIONS)(function))


def rare_step(function: Function) -> Function:
    """A step off the hot path. It stays a call, which keeps compile time down."""
    return cast(Function, cast(Any, register_jitable)(**_OPTIONS)(function))


def record(**fields: Any) -> np.dtype[np.void]:
    """A structured type, laid out as a C struct."""
    return np.dtype(list(fields.items()), align=True)


@cache
def _imports(file: Path) -> tuple[int, list[Path]]:
    """A checksum of one of our modules, and those of ours that it imports at its top."""
    text, imported = file.read_bytes(), []
    for package, names in _IMPORT.findall(text):
        path = _PACKAGE.joinpath(*package.decode().split("."))
        inside = [path / name for name in names.decode().split(", ")] if path.is_dir() else [path]
        imported += [module for each in inside if (module := each.with_suffix(".py")).is_file()]
    return zlib.crc32(text), imported


@cache
def _fingerprint(file: Path) -> int:
    checksum, imported = _imports(file)
    return zlib.crc32(repr([*map(_fingerprint, imported)]).encode(), checksum)


class _KernelCache(_FunctionCache):  # type: ignore[misc]
    """Numba's cache: beside the source, or in the user's cache folder where that is read-only."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba notices changes to the kernel's own file only, not to the steps that it calls.
        steps = _fingerprint(Path(self._py_func.__code__.co_filename))
        return (*super()._index_key(signature, codegen), steps, bool(_numba.config.BOUNDSCHECK))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, a third of a small scan's time.
        return self._load_overload(signature, context)


class _CompileNotice(event.Listener):
    told = False

    def on_start(self, event: Any) -> None:
        if not self.told and event.data["dispatcher"].__module__.startswith("thingwatch"):
            self.told = True
            print(
                "thingwatch: compiling for this machine; later runs start at once", file=sys.stderr
            )

    def on_end(self, event: Any) -> None:
        pass


cast(Any, event).register("numba:compile", _CompileNotice())
