"""How Numba compiles our kernels: cached, without the GIL and without reference counting."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.extending import register_jitable
from numba.np import numpy_support
from numpy.typing import NDArray

from thingwatch.core.fingerprint import fingerprint
from thingwatch.core.step_compiler import KernelCompiler, StepCompiler

Record: TypeAlias = Any  # one row of a structured array; Numba reads its fields as attributes
Records: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, and counting references to their arguments would double their time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_STEP = _OPTIONS | {"pipeline_class": StepCompiler}
_numba: Any = numba
_numpy_support: Any = numpy_support
_FunctionCache: Any = caching.FunctionCache
_CacheFiles: Any = caching.IndexDataCacheFile


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = _numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written, so it is compiled in every run
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Let kernels call a function, which is compiled into them."""
    return cast(Function, cast(Any, register_jitable)(forceinline=True, **_STEP)(function))


def rare_step(function: Function) -> Function:
    """A step off the hot path. It stays a call, which keeps compile time down."""
    # Left unsaid, `forceinline` would be inherited from the caller.
    return cast(Function, cast(Any, register_jitable)(forceinline=False, **_STEP)(function))


def record(**fields: Any) -> np.dtype[np.void]:
    """A structured type, laid out as a C struct."""
    return np.dtype(list(fields.items()), align=True)


def _remember_record_types() -> None:
    """Numba would derive a nested record's type anew each time that it meets one."""
    derive = _numpy_support.from_struct_dtype
    remembered = cache(lambda dtype, _is_aligned: derive(dtype))  # equal types may differ in that
    _numpy_support.from_struct_dtype = lambda dtype: remembered(dtype, dtype.isalignedstruct)


class _CheckedCacheFiles(_CacheFiles):  # type: ignore[misc]
    """One kernel's cache files. A damaged one, as a power cut leaves, counts as missing."""

    def save(self, key: Any, data: Any) -> None:
        # The key goes in too: after damage, an index may name a file that holds other code.
        entry = self._dump((key, data))
        super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, entry = super().load(key)
            if zlib.crc32(entry) == checksum:
                stored_key, data = pickle.loads(entry)
                return data if stored_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _KernelCache(_FunctionCache):  # type: ignore[misc]
    """Numba's cache: beside the source, or in the user's cache folder where that is read-only."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedCacheFiles(self._cache_path, self._impl.filename_base, stamp)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba notices changes to the kernel's own file only, not to the steps that it calls.
        steps = fingerprint(self._py_func)
        return (*super()._index_key(signature, codegen), steps, bool(_numba.config.BOUNDSCHECK))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, a third of a small scan's time.
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next run its time
            self._save_overload(signature, data)


class _CompileNotice(event.Listener):
    told = False

    def on_start(self, event: Any) -> None:
        compiled = event.data["dispatcher"]
        if not self.told and compiled.__module__.startswith("thingwatch"):
            self.told = True
            when = (
                "once for each new kind of input or job"
                if isinstance(compiled._cache, _KernelCache)
                else "in every run, until NUMBA_CACHE_DIR names a folder that can be written"
            )
            print(f"thingwatch: compiling; this happens {when}", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


cast(Any, event).register("numba:compile", _CompileNotice())
_remember_record_types()
