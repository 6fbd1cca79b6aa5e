"""What `watch` and `serve` share."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from thingwatch.core.text import printable

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings; options overrule it.")]
Intel = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="An indicator list, or a folder of them. Repeatable."),
]
HomeNet = Annotated[
    list[str] | None,
    typer.Option(metavar="CIDR", help="Where your devices are. Default: private ranges."),
]


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return f"thingwatch: {printable(record.message)}"


def show_messages() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    log = logging.getLogger("thingwatch")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
