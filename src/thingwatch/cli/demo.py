import sys
from pathlib import Path
from typing import Annotated

import typer

from thingwatch.cli.scan import print_scan
from thingwatch.outputs.formats import Format


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the capture and the report.")
    ] = Path("thingwatch-demo"),
) -> None:
    """Write a synthetic capture of a small home, scan it, and write its report."""
    from thingwatch.scanning import demo as pipeline

    print_scan(pipeline.demo(output), Format.TEXT)
    print(
        f"The capture is synthetic. Open {output / pipeline.REPORT} for the report.",
        file=sys.stderr,
    )
