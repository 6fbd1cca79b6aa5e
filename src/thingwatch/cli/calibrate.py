from pathlib import Path
from typing import Annotated

import typer

from thingwatch.cli import learning


def calibrate(
    model: Annotated[Path, typer.Argument(help="A table model's folder.")],
    clean: Annotated[
        list[Path], typer.Argument(metavar="CLEAN...", help="Rows of your clean memory dumps.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
) -> None:
    """Fit a memory model to your own machine."""
    from thingwatch.learning import verbs

    found = verbs.calibrate(model, clean, output)
    learning.warn([found.warning])
    lines = [
        f"{when}: {', '.join(f'{count:,} {verdict}' for verdict, count in sorted(counts.items()))}"
        for when, counts in (("Before", found.before), ("After", found.after))
    ]
    learning.print_lines([*lines, f"Wrote {output}"])
