"""Where reading goes on after a restart."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Bookmark:
    """A place in a followed log. `check` is of the bytes before it, which a new file lacks."""

    path: str
    inode: int
    offset: int
    check: int
    header: str = ""  # of a Zeek text log, which goes on without one once it is truncated
