"""A progress bar on stderr, drawn only on a terminal and only once the work has taken a while."""

import sys
import threading
import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

from thingwatch.core.text import printable

if TYPE_CHECKING:
    import rich.progress

QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0


class Progress:
    """`with Progress("home.pcap", total) as progress: progress.update(done)`.

    Where no bar can be drawn, work that `is_logged` prints a line now and then.
    """

    def __init__(self, description: str, total: float | None, is_logged: bool = False) -> None:
        self._description = description
        self._total = total
        # Work that was spread over threads is shown as one bar, by the thread that spread it.
        is_main = threading.current_thread() is threading.main_thread()
        self._shows_at = time.monotonic() + (QUIET_SECONDS if is_main else float("inf"))
        self._logs_at = self._shows_at if is_logged else float("inf")
        self._bar: rich.progress.Progress | None = None

    def update(self, done: float) -> None:
        if self._bar is None and time.monotonic() >= self._shows_at and sys.stderr.isatty():
            self._bar = self._start()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done)
        elif self._total and time.monotonic() >= self._logs_at:
            self._logs_at = time.monotonic() + LOG_SECONDS
            print(printable(f"{self._description}: {done / self._total:.0%}"), file=sys.stderr)

    def _start(self) -> "rich.progress.Progress":
        from rich import console, markup, progress

        bar = progress.Progress(
            console=console.Console(stderr=True), transient=True, redirect_stdout=False
        )
        bar.add_task(markup.escape(printable(self._description)), total=self._total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.stop()
