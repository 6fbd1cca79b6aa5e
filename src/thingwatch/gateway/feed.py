"""Reads whatever is watched in a thread, so that the watch goes on while it is silent."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO, cast

from thingwatch.core.errors import InputError, UsageError, cause_of
from thingwatch.core.source import STDIN, Source
from thingwatch.core.summary import Summary
from thingwatch.gateway.settings import WatchSettings
from thingwatch.traffic.readers.live.interface import Interface
from thingwatch.traffic.readers.live.pieces import Bookmark, Piece, pieces_of
from thingwatch.traffic.readers.live.pipe import StoppablePipe

DEPTH = 2


class Feed:
    """`summary` is complete once it is over. If it ended in an error, that is its `failure`."""

    def __init__(self, stream: str | None, settings: WatchSettings) -> None:
        names = [name for name in (stream, settings.interface, settings.follow) if name]
        if len(names) != 1:
            raise UsageError("watch one of --interface NAME, --follow LOG, or - for stdin")
        if settings.filter and not settings.interface:
            raise UsageError("--filter goes with --interface; give it to tcpdump instead")
        if stream == STDIN and sys.stdin.isatty():
            raise UsageError("pipe a capture in, as in: tcpdump -U -w - | thingwatch watch -")
        self.name = os.fspath(names[0])
        self.summary = Summary()
        self.stop = threading.Event()
        self.is_over = False
        self.failure: Exception | None = None
        self._settings = settings
        self._interface: Interface | None = None
        self._pieces: queue.Queue[Piece | None] = queue.Queue(DEPTH)

    @property
    def dropped(self) -> int:
        return self._interface.dropped if self._interface else 0

    def start(self, bookmark: Bookmark | None) -> None:
        if self._settings.interface:
            self._interface = Interface(self.name, self._settings.filter)
            pieces: Iterator[Piece] = self._interface.pieces(self.summary, self.stop)
        elif self._settings.follow:
            from thingwatch.traffic.readers.live.follow import follow

            pieces = follow(self._settings.follow, bookmark, self.summary, self.stop)
        else:
            pieces = self._stream()
        threading.Thread(target=self._read, args=(pieces,), daemon=True).start()

    def next(self, seconds: float) -> Piece | None:
        try:
            piece = self._pieces.get(timeout=seconds)
        except queue.Empty:
            return None
        self.is_over = piece is None
        return piece

    def _read(self, pieces: Iterator[Piece]) -> None:
        try:
            for piece in pieces:
                self._pieces.put(piece)
        except Exception as error:
            self.failure = error
        self._pieces.put(None)

    def _stream(self) -> Iterator[Piece]:
        is_stdin = self.name == STDIN
        path = sys.stdin.fileno() if is_stdin else self.name
        with open(path, "rb", buffering=0, closefd=not is_stdin, opener=_open_at_once) as file:
            pipe = cast(BinaryIO, StoppablePipe(file.fileno(), self.stop))
            try:
                yield from pieces_of(Source(self.name, pipe), self.summary)
            except InputError as error:
                if not self.stop.is_set():  # or else it was stopped before any traffic came
                    raise InputError(f"{self.name}: {cause_of(error)}") from error


def _open_at_once(path: str, flags: int) -> int:
    """Or else a named pipe that has no writer yet could not be stopped."""
    return os.open(path, flags | os.O_NONBLOCK)
