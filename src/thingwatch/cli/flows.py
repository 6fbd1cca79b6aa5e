import sys
from pathlib import Path
from typing import Annotated

import typer


def flows(
    capture: Annotated[
        str, typer.Argument(help="A pcap or pcapng file, a flow log, or - for stdin.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .log, .jsonl, .csv or .parquet file."),
    ] = None,
) -> None:
    """Turn a capture into the flows that Zeek would log."""
    from thingwatch.outputs.summary import summary_lines
    from thingwatch.pipeline.flows import write_flows

    summary = write_flows(capture, output or sys.stdout.buffer)
    print(*summary_lines(summary), sep="\n", file=sys.stderr)
