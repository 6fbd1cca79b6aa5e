"""A stream that ends when it is asked to, even if its writer is silent."""

import io
import os
import select
import threading
from typing import TYPE_CHECKING

from thingwatch.core.source import widen

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

PATIENCE = 0.1  # seconds between looks at `stop`


class StoppablePipe(io.RawIOBase):
    def __init__(self, descriptor: int, stop: threading.Event) -> None:
        self._descriptor = descriptor
        self._stop = stop
        widen(descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not self._stop.is_set():
            if select.select([self], [], [], PATIENCE)[0]:
                return os.readv(self._descriptor, [buffer])
        return 0
