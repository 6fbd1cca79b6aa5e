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
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    pages.globals["version"] = __version__
    return pages
