"""A tiny kernel in a process of its own, whose cache is then damaged."""

import os
import subprocess
import sys

import pytest

from thingwatch.core import machine_code
from thingwatch.core.fingerprint import fingerprint

MODULE = """
import sys

from thingwatch.core.jit import kernel


@kernel
def double(number):
    return 2 * number


print(double(21), "numba" in sys.modules)
"""
COMPILING = "thingwatch: compiling; this happens "


@pytest.fixture
def doubled(tmp_path):
    (tmp_path / "example.py").write_text(MODULE)

    def run(**environment):
        done = subprocess.run(
            [sys.executable, tmp_path / "example.py"],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.stdout == f"42 {COMPILING in done.stderr}\n", done.stderr
        return done.stderr

    return run


def with_a_hole(content):
    return content[:64] + bytes(200) + content[264:]


def test_a_damaged_cache_is_compiled_again_and_then_used_without_numba(doubled, tmp_path):
    assert doubled() == f"{COMPILING}once for each new kind of input or job\n"
    (file,) = (tmp_path / "cache").iterdir()
    for damaged in (lambda _: b"", with_a_hole):
        file.write_bytes(damaged(file.read_bytes()))
        assert COMPILING in doubled()
        assert doubled() == ""


def test_numbas_settings_have_code_of_their_own(doubled):
    doubled()
    assert COMPILING in doubled(NUMBA_BOUNDSCHECK="1")


def test_it_runs_with_no_writable_folder_and_says_what_that_costs(doubled, tmp_path):
    (blocked := tmp_path / "blocked").touch()  # a file in a folder's place stops root too
    assert f"{COMPILING}in every run" in doubled(NUMBA_CACHE_DIR=str(blocked))


def test_a_fingerprint_follows_the_steps_and_constants_that_a_kernel_names():
    def of(limit="1", body="x + LIMIT", unused="0"):
        scope = {"__name__": "thingwatch.example"}
        source = f"LIMIT, UNUSED = {limit}, {unused}\ndef inner(x): return {body}\n"
        exec(source + "def outer(x): return inner(x)", scope)
        return fingerprint(scope["outer"])

    assert of() == of(unused="5")
    limits = [of(limit=limit) for limit in ("1", "2", "(1, 2)")]
    bodies = [
        of(body=f"x {rest}") for rest in ("- LIMIT", "in {1, 2}", "in {1, 3}", "[1:]", "[2:]")
    ]
    assert len({*limits, *bodies}) == 8


def test_the_users_folder_takes_what_the_packages_cannot(monkeypatch, tmp_path):
    (tmp_path / "__pycache__").touch()
    monkeypatch.setattr(machine_code, "__file__", str(tmp_path / "machine_code.py"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    machine_code.keep("example", b"code")
    assert machine_code.cached("example") == b"code"
    assert (tmp_path / "thingwatch/kernels/example.kernel").is_file()
