"""Overlaps the stages of a stream."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """Yield `items`, which another thread makes up to `depth` in advance."""
    made: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def make() -> None:
        try:
            for item in items:
                made.put((item,))
                if abandoned.is_set():
                    return
            made.put(None)
        except BaseException as error:
            made.put(error)

    # A daemon, so that a read from a silent pipe cannot hold up the exit.
    threading.Thread(target=make, daemon=True).start()
    try:
        while (result := made.get()) is not None:
            if isinstance(result, BaseException):
                raise result
            yield result[0]
    finally:
        abandoned.set()
        while not made.empty():
            made.get()
