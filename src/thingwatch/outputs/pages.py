"""The one set-up for HTML pages, in which text from inputs stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from thingwatch import __version__
from thingwatch.core.text import printable


def pages_in(package: str) -> Environment:
    pages = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    pages.globals["version"] = __version__
    return pages


def _printable(value: object) -> object:
    """A macro's result is markup, whose own text has been through here already."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
