"""Compressed streams, such as a kernel or a .tar.gz."""

import bz2
import lzma
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from thingwatch.core.source import zstd
from thingwatch.files.unpack.container import Container, Opened
from thingwatch.files.unpack.workspace import CHUNK_BYTES, UnpackError, UnpackLimitError, Workspace

FEED_BYTES = 1 << 14  # zlib makes at most 17 MB of this much
MAX_LZMA_MEMORY = 300 << 20
_GZIP = 16 + zlib.MAX_WBITS
_LZMA_SIZE = struct.Struct("<5xq")  # -1 where it is not stated


def _decompressed(data: memoryview, new: Callable[[], Any], opened: Opened) -> Iterator[bytes]:
    """Streams of one kind that follow one another make one content, as pigz and pbzip2 write."""
    at, stream = 0, new()
    limit = (CHUNK_BYTES,) if hasattr(stream, "needs_input") else ()  # zlib's has none
    while True:
        stored = data[:0]
        if not limit or stream.needs_input:
            if not (stored := data[at : at + FEED_BYTES]):
                raise UnpackError("it is cut short")
            at += len(stored)
        chunk = stream.decompress(stored, *limit)
        if stream.eof:
            opened.size = at = at - len(stream.unused_data)
        elif at > FEED_BYTES and chunk:  # a chance match of the magic fails long before
            opened.size = at
        yield chunk
        if stream.eof:
            if data[at : at + 3] != data[:3]:
                return
            stream = new()


def _open(new: Callable[[], Any], data: memoryview, workspace: Workspace, opened: Opened) -> None:
    problems = []

    def until_damage() -> Iterator[bytes]:
        try:
            for chunk in _decompressed(data, new, opened):
                if not opened.size:  # false headers that each lead far are a bomb too
                    workspace.charge(FEED_BYTES)
                if chunk:
                    yield chunk
        except UnpackLimitError:
            raise
        except UnpackError as error:
            problems.append(str(error))
        except (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError):
            problems.append("it is damaged")

    chunks = until_damage()
    first = next(chunks, b"")
    if opened.size or first:
        opened.layers.append(workspace.hold(chain([first], chunks)))
    if problems:
        raise UnpackError(problems[0])


def _open_lzma(data: memoryview, workspace: Workspace, opened: Opened) -> None:
    """Its header has no magic and no checksum, and zeros after it would decode to anything."""
    (size,) = _LZMA_SIZE.unpack_from(data)
    start = bytes(data[_LZMA_SIZE.size : _LZMA_SIZE.size + 8])
    if (size == -1 or 0 < size < 1 << 32) and start.startswith(b"\0") and start.count(0) < 5:
        new = partial(lzma.LZMADecompressor, lzma.FORMAT_ALONE, MAX_LZMA_MEMORY)
        _open(new, data, workspace, opened)


STREAMS = (
    Container(
        "gzip",
        tuple(b"\x1f\x8b\x08" + bytes([flags]) for flags in range(32)),
        partial(_open, lambda: zlib.decompressobj(_GZIP)),
    ),
    Container(
        "xz",
        (b"\xfd7zXZ\0",),
        partial(_open, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, MAX_LZMA_MEMORY)),
    ),
    Container(
        "LZMA",  # the usual properties, then a dictionary of 64 KiB to 64 MiB
        tuple(
            properties + (1 << bits).to_bytes(4, "little")
            for properties in (b"\x5d", b"\x6d", b"\x6e")
            for bits in range(16, 27)
        ),
        _open_lzma,
    ),
    Container(
        "bzip2",
        tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
        partial(_open, bz2.BZ2Decompressor),
    ),
    Container("Zstandard", (b"\x28\xb5\x2f\xfd",), partial(_open, zstd.ZstdDecompressor)),
)
