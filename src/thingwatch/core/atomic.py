"""Writes that either finish or leave the old output as it was."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from thingwatch.core.errors import UsageError

END_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class OutputKind:
    """A kind of file that we write, and how an earlier one is told from anybody else's.

    `mark` is a regular expression that is searched for in the file's start and in its end.
    """

    name: str
    mark: bytes

    def recognises(self, path: Path) -> bool:
        with path.open("rb") as file:
            ends = file.read(END_BYTES)
            file.seek(max(len(ends), path.stat().st_size - END_BYTES))
            ends += file.read()
        return not ends or re.search(self.mark, ends, re.DOTALL) is not None


# Every page of ours forbids itself to load anything, in these words.
PAGE = OutputKind(
    "a page that thingwatch wrote",
    rb"\A<!doctype html>.{0,1000}Policy\" content=\"default-src 'none'; [^>]*'unsafe-inline'",
)


def refuse_overwrite(
    output: Path, inputs: Iterable[str | os.PathLike[str]], kind: OutputKind
) -> None:
    """Raise unless `output` is new, empty, a pipe, or an earlier output of that kind.

    Call it before the work starts. An input is refused under any name, whatever it holds.
    """
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"{output} is also an input; choose another output")
    if output.is_file() and not kind.recognises(output):
        raise UsageError(
            f"{output} exists and is not {kind.name}, so it is left alone; choose another output"
        )


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block succeeds."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device must be written, not replaced
        return
    target = _prepared(path)
    draft = _sibling(target, "draft")
    try:
        yield draft
        _flush(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` if the block succeeds."""
    target = _prepared(path)
    draft, previous = _sibling(target, "draft"), _sibling(target, "previous")
    draft.mkdir()
    try:
        yield draft
        for written in draft.rglob("*"):
            _flush(written)
        if target.exists():
            target.rename(previous)
        draft.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def _prepared(path: Path) -> Path:
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{secrets.token_hex(4)}")


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
