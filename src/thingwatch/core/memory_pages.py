"""Takes pages of memory from the system only when they are used, and gives them back."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from thingwatch.core.jit import Records


def lazy_zeros(count: int, dtype: DTypeLike) -> Records:
    """Like `np.zeros`, but only the pages that are written take memory, until it is dropped.

    `np.zeros` may reuse freed memory, and then writes all of it: a server's second scan would
    take twice the room of its first.
    """
    size = max(1, count * np.dtype(dtype).itemsize)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype, count)


def release_freed_memory() -> None:
    """glibc keeps what each thread freed for that thread, and the next job has other threads."""
    with suppress(AttributeError):  # other C libraries lack it
        ctypes.CDLL(None).malloc_trim(0)
