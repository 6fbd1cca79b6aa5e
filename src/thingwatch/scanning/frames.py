"""Frames as inputs of a scan. Each is saved as Parquet, so that any model or worker can read it."""

import os
import weakref
from typing import Any

from thingwatch.core.frames import Frame, is_frame
from thingwatch.core.source import Paths


class _SavedFrame(str):
    """The path of a temporary file, which is removed when this name is no longer held."""


def as_paths(given: Paths | Frame) -> Any:
    """A frame as the path of its copy. Paths stay as they are."""
    if isinstance(given, list | tuple):
        return [as_paths(each) for each in given]
    if not is_frame(given):
        return given
    import shutil
    import tempfile

    from thingwatch.tables.reader.frames import as_polars

    folder = tempfile.mkdtemp(prefix="thingwatch-")
    path = _SavedFrame(os.path.join(folder, "frame.parquet"))
    weakref.finalize(path, shutil.rmtree, folder, ignore_errors=True)
    as_polars(given).write_parquet(path)
    return path
