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

    # Any other condition stays, such as the versions of Python that a library has wheels for.
    pattern = re.compile(f"(.+?)(?:; | and )extra == ['\"]{extra}['\"]")
    wanted = [found[1] for each in requires("thingwatch") or () if (found := pattern.match(each))]
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])
