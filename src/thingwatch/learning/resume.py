"""Where an unfinished run keeps its checkpoints, so that the same command goes on from them."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from thingwatch import __version__


@contextmanager
def resume_folder(output: Path, identity: object) -> Iterator[Path]:
    """Yield a folder beside `output`, which outlives a failure and is removed on success.

    `identity` holds all that decides the result, such as data hashes, settings and the seed:
    checkpoints of a run with another identity are thrown away.
    """
    described = json.dumps([__version__, identity], sort_keys=True, default=str)
    output = output.resolve()
    runs = output.with_name(f".{output.name}.unfinished")
    folder = runs / hashlib.sha256(described.encode()).hexdigest()[:16]
    if not folder.exists():
        shutil.rmtree(runs, ignore_errors=True)
        folder.mkdir(parents=True)
    try:
        yield folder
        shutil.rmtree(folder)
    finally:
        with suppress(OSError):  # only an empty folder goes
            folder.rmdir()
        with suppress(OSError):
            runs.rmdir()
