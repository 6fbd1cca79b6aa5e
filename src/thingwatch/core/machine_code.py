"""Keeps compiled kernels on disk, and loads them without Numba, which is slow to import."""

import ctypes
import hashlib
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from thingwatch.core.atomic import atomic_file
from thingwatch.core.fingerprint import described

_COMPILER = ("compiler.py", "compiler_shortcuts.py", "machine.py")
_NUMBA = Path(cast(Any, find_spec("numba")).origin).parent
_Entry = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
_CHECKSUM_BYTES = 4


def name_of(kernel: FunctionType, types: tuple[Any, ...]) -> str:
    """The name of a kernel's file and symbol. It changes with all that the code depends on."""
    inputs = repr((_toolchain(), described(kernel), described(types)))
    digest = hashlib.blake2b(inputs.encode(), digest_size=12).hexdigest()
    return f"{kernel.__module__}.{kernel.__name__}-{digest}"


def cached(name: str) -> bytes | None:
    """A damaged file, as a power cut leaves, counts as missing."""
    for folder in _folders():
        with suppress(OSError):
            content = (folder / f"{name}.kernel").read_bytes()
            code = content[:-_CHECKSUM_BYTES]
            if code and content.endswith(_checksum(code)):
                return code
    return None


def keep(name: str, code: bytes) -> None:
    if folder := writable_folder():
        # A full disk only costs the next run its time.
        with suppress(OSError), atomic_file(folder / f"{name}.kernel") as draft:
            draft.write_bytes(code + _checksum(code))


def writable_folder() -> Path | None:
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def load(name: str, code: bytes) -> Callable[[tuple[Any, ...]], Any]:
    """The kernel as a function of the tuple of its arguments."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return _Entry(engine.get_function_address(name))


def _folders() -> list[Path]:
    if named := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(named)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(__file__).with_name("__pycache__"), Path(home, "thingwatch", "kernels")]


def _checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(_CHECKSUM_BYTES)


@cache
def _toolchain() -> tuple[object, ...]:
    sources = [_NUMBA / "_version.py", *map(Path(__file__).with_name, _COMPILER)]
    settings = {each for each in os.environ if each.startswith("NUMBA_")} - {"NUMBA_CACHE_DIR"}
    return (
        [zlib.crc32(path.read_bytes()) for path in sources],
        [(each, os.environ[each]) for each in sorted(settings)],
        (sys.implementation.cache_tag, llvmlite.__version__, np.__version__),
        (llvm.get_process_triple(), llvm.get_host_cpu_name()),
        llvm.get_host_cpu_features().flatten(),
    )


@cache
def _engine() -> Any:
    # Compiled code reads its arguments with Numba's C helpers, which need nothing else of Numba.
    helpers = module_from_spec(cast(Any, PathFinder.find_spec("_helperlib", [str(_NUMBA)])))
    for name, address in helpers.c_helpers.items():
        llvm.add_symbol(f"numba_{name}", address)
    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
