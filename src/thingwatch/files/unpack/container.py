"""How a kind of container is declared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from thingwatch.files.unpack.workspace import ArchiveEntry, Workspace


@dataclass(slots=True)
class Opened:
    """What has come out of one container so far.

    `size` is how many bytes of its input it takes up, and is set as soon as it is known to be
    real: an error before that is a chance match of its magic. `layers` are contents with no
    name, such as a decompressed stream or a UBI volume.
    """

    size: int = 0
    has_failed: bool = False  # with nothing to show
    entries: list[ArchiveEntry] = field(default_factory=list)
    layers: list[memoryview] = field(default_factory=list)


Opener = Callable[[memoryview, Workspace, Opened], None]


@dataclass(frozen=True, slots=True)
class Container:
    """`open` is given the bytes from `magic_offset` before a magic to the end of the input."""

    name: str
    magics: tuple[bytes, ...]
    open: Opener
    magic_offset: int = 0


def chunks_of(read: Callable[[int], bytes], size: int = 1 << 20) -> Iterator[bytes]:
    while chunk := read(size):
        yield chunk
