"""A capture or a log to a table of flows."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from thingwatch.core.ahead import ahead
from thingwatch.core.atomic import atomic_file, refuse_overwrite
from thingwatch.core.errors import InputError
from thingwatch.core.progress import Progress
from thingwatch.core.summary import Summary
from thingwatch.inputs.flow_frames import flow_frame
from thingwatch.inputs.source import PathLike, open_source
from thingwatch.inputs.traffic import read_flows
from thingwatch.outputs.flow_logs import writer_for


def flows(path: PathLike, summary: Summary | None = None) -> Iterator[pl.DataFrame]:
    """Frames of flows with Zeek's columns. `pl.concat(flows(path))` gives them all as one."""
    written = 0
    try:
        with open_source(path) as source, Progress(source.name, source.size) as progress:
            for batch in ahead(read_flows(source, summary or Summary())):
                yield flow_frame(batch, written)
                written += len(batch)
                progress.update(source.position)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def write_flows(path: PathLike, output: Path | BinaryIO) -> Summary:
    """To a file in the format of its suffix, or to a stream as a Zeek conn.log."""
    summary = Summary()
    frames = flows(path, summary)
    if not isinstance(output, Path):
        writer_for(None)(next(frames), frames, output)
        return summary
    write = writer_for(output)
    refuse_overwrite(output, [path])
    first = next(frames)
    with atomic_file(output) as draft, draft.open("wb") as file:
        write(first, frames, file)
    return summary
