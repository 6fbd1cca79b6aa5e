"""Names the optional install that a feature needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from thingwatch.core.errors import UsageError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing library inside the block into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None or error.name.startswith("thingwatch"):
            raise
        raise UsageError(
            f"this needs the [{extra}] extra ({error.name} is missing): "
            f'run pip install ".[{extra}]" in the thingwatch folder'
        ) from error
