"""Follows a Zeek or EVE log as it grows and is rotated, from a bookmark if there is one."""

import codecs
import logging
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from thingwatch.core.errors import InputError
from thingwatch.core.file_types import FileType, file_type_of
from thingwatch.core.source import HEAD_BYTES
from thingwatch.core.summary import Summary
from thingwatch.traffic.batch import Batch
from thingwatch.traffic.bookmark import Bookmark
from thingwatch.traffic.readers.batch_parts import joined
from thingwatch.traffic.readers.logs.lines import BLOCK_BYTES, MAX_LINE_BYTES
from thingwatch.traffic.readers.logs.reader import LogParser

PATIENCE = 0.2  # seconds between looks at a log that is not growing
CHECKED_BYTES = 512

log = logging.getLogger("thingwatch")


class _LogFile:
    """One file, which stays open under whatever name it is given later."""

    def __init__(self, path: Path, name: str, summary: Summary, header: str = "") -> None:
        self._file = path.open("rb", buffering=0)
        self._summary = summary
        self._parser: LogParser | None = None
        self._has_flows = self._has_warned = False
        inode = os.fstat(self._file.fileno()).st_ino
        self.mark = Bookmark(name, inode, 0, zlib.crc32(b""), header)

    def holds(self, mark: Bookmark) -> bool:
        return mark.inode == self.mark.inode and mark.check == self._check(mark.offset)

    def read(self) -> Batch | None:
        """The next whole lines, if there are any."""
        block = self._bytes(self.mark.offset, BLOCK_BYTES)
        end = block.rfind(b"\n") + 1
        if not end and len(block) <= MAX_LINE_BYTES:
            return None
        self._parser = self._parser or self._new_parser()
        if self._parser is None:
            return None
        # Of a line past the limit only the tail is parsed, which counts as one broken line.
        lines = block[:end].removeprefix(codecs.BOM_UTF8)
        batches = [batch for batch, _ in self._parser.parse([lines])] if lines else []
        offset = self.mark.offset + (end or len(block))
        self.mark = replace(self.mark, offset=offset, check=self._check(offset))
        self._has_flows |= bool(batches)
        if not (self._has_flows or self._has_warned):
            self._warn_if_useless(self._parser)
        return joined(batches)._replace(bookmark=self.mark, coverage=self._parser.coverage)

    def close(self) -> None:
        self._file.close()
        if self._parser:
            with suppress(InputError):  # a file with no flows is usual just after a rotation
                self._parser.report(self.mark.path, self._summary)

    def _new_parser(self) -> LogParser | None:
        head = self._bytes(0, HEAD_BYTES)
        file_type = file_type_of(head)
        if file_type == FileType.EMPTY:
            return None
        is_headless = bool(self.mark.header) and file_type == FileType.TABLE
        if is_headless:
            file_type = FileType.ZEEK_TEXT
        elif file_type == FileType.ZEEK_TEXT:
            first, *rest = head[: self.mark.offset or None].splitlines(keepends=True)
            header = next((line for line in rest if line.startswith(b"#fields")), first)
            self.mark = replace(self.mark, header=header.decode(errors="replace"))
        elif file_type == FileType.CAPTURE or file_type.is_export or not file_type.is_traffic:
            raise InputError(
                f"{self.mark.path} is not a plain Zeek conn.log or Suricata EVE log; "
                "a capture or a compressed log can be piped into `thingwatch watch -`"
            )
        parser = LogParser(file_type, head)
        if file_type == FileType.ZEEK_TEXT and (is_headless or self.mark.offset):
            list(parser.parse([self.mark.header.encode()]))
        return parser

    def _warn_if_useless(self, parser: LogParser) -> None:
        seen = Summary()
        try:
            parser.report(self.mark.path, seen)
        except InputError as error:
            if seen.read:
                self._has_warned = True
                log.warning("%s has given no flow so far: %s", self.mark.path, error)

    def _check(self, offset: int) -> int:
        start = max(0, offset - CHECKED_BYTES)
        return zlib.crc32(self._bytes(start, offset - start))

    def _bytes(self, start: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, start)


def follow(
    path: Path, bookmark: Bookmark | None, summary: Summary, stop: threading.Event
) -> Iterator[Batch]:
    name = os.path.abspath(path)
    if bookmark and bookmark.path == name:
        file = _resumed(path, bookmark, summary)
    else:
        file = _LogFile(path, name, summary)
    try:
        while not stop.is_set():
            is_replaced = _is_replaced(path, file.mark.inode)  # before its last lines are read
            is_whole = file.holds(file.mark)
            if is_whole and (flows := file.read()):
                yield flows
            elif is_replaced or (not is_whole and path.exists()):
                file, old = _LogFile(path, name, summary, file.mark.header), file
                old.close()
            else:
                stop.wait(PATIENCE)
    finally:
        file.close()


def _is_replaced(path: Path, inode: int) -> bool:
    """Its writer may go on with the old file until it has written to the new one."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return status.st_ino != inode and status.st_size > 0


def _resumed(path: Path, mark: Bookmark, summary: Summary) -> _LogFile:
    """The file that holds the bookmark, which may have been renamed in the meantime."""
    name = mark.path
    for candidate in (path, *path.resolve().parent.iterdir()):
        with suppress(OSError):
            if candidate.is_file() and candidate.stat().st_ino == mark.inode:
                file = _LogFile(candidate, name, summary)
                if file.holds(mark):
                    file.mark = mark
                    return file
                file.close()
    log.warning("%s was rotated away while nobody watched; scan the old file for the gap", name)
    return _LogFile(path, name, summary, mark.header)
