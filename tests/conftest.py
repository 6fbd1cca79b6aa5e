import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets. Tests that need it skip where it is absent."""
    if not DATA.is_dir():
        pytest.skip("the public data sets are not here")
    return DATA


@pytest.fixture(scope="session")
def run():
    """Run the command line in a process of its own: run("scan", path, stdin=b"...")."""

    def command(*arguments, stdin=b"", cwd=None):
        done = subprocess.run(
            [sys.executable, "-m", "thingwatch", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            cwd=cwd,
            check=False,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return command
