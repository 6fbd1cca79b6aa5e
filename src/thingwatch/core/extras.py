"""Names the optional install that a feature needs."""

import re
import shlex
import sys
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
            f"run {_install_command(extra)}"
        ) from error


def _install_command(extra: str) -> str:
    """It names the extra's libraries, as thingwatch itself is in no package index."""
    from importlib.metadata import requires

    declared = (each.partition(";") for each in requires("thingwatch") or ())
    wanted = [
        name.strip() for name, _, marker in declared if re.search(f"['\"]{extra}['\"]", marker)
    ]
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])
