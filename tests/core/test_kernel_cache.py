"""A tiny kernel in a process of its own, whose cache is then damaged."""

import os
import subprocess
import sys

import pytest

from thingwatch.core.fingerprint import fingerprint

MODULE = """
from thingwatch.core.jit import kernel

__name__ = "thingwatch_example"


@kernel
def double(number):
    return 2 * number


print(double(21))
"""
COMPILING = "thingwatch: compiling; this happens "


@pytest.fixture
def doubled(tmp_path):
    (tmp_path / "example.py").write_text(
        "import sys\nsys.modules['thingwatch_example'] = sys.modules[__name__]" + MODULE
    )

    def run(**environment):
        done = subprocess.run(
            [sys.executable, tmp_path / "example.py"],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.stdout == "42\n", done.stderr
        return done.stderr

    return run


def with_a_hole(content):
    start = content.index(b"\x7fELF") + 64  # in the machine code, where unpickling sees nothing
    return content[:start] + bytes(200) + content[start + 200 :]


def test_a_damaged_cache_is_compiled_again_and_then_used(doubled, tmp_path):
    assert doubled() == f"{COMPILING}once for each new kind of input or job\n"
    for pattern, damaged in (("*.nbi", lambda _: b""), ("*.nbc", with_a_hole)):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(damaged(file.read_bytes()))
        assert COMPILING in doubled()
        assert doubled() == ""


def test_it_runs_with_no_writable_folder_and_says_what_that_costs(doubled, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # a file in a folder's place stops root too
    places = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    assert f"{COMPILING}in every run" in doubled(**places)


def test_a_fingerprint_follows_the_steps_and_constants_that_a_kernel_names():
    def of(limit="1", body="x + LIMIT", unused="0"):
        scope = {"__name__": "thingwatch.example"}
        source = f"LIMIT, UNUSED = {limit}, {unused}\ndef inner(x): return {body}\n"
        exec(source + "def outer(x): return inner(x)", scope)
        return fingerprint(scope["outer"])

    assert of() == of(unused="5")
    assert len({of(), of(limit="2"), of(limit="(1, 2)"), of(body="x - LIMIT")}) == 4
