import shlex
import sys
from importlib import import_module

import pytest

from thingwatch.core.errors import UsageError
from thingwatch.core.extras import needs_extra


def test_the_hint_installs_the_extras_libraries_into_this_python_without_a_clone():
    with pytest.raises(UsageError, match=r"\[cluster\] extra") as caught, needs_extra("cluster"):
        import_module("no_such_library")
    *command, requirement = shlex.split(str(caught.value).partition("run ")[2])
    assert command == [sys.executable, "-m", "pip", "install"]
    assert requirement.startswith("distributed>=")


def test_the_command_keeps_a_librarys_own_condition(monkeypatch):
    declared = ["a>=1", "b>=2; extra == 'x'", "c>=3; (python_version < '3.14') and extra == 'x'"]
    monkeypatch.setattr("importlib.metadata.requires", lambda _: declared)
    with pytest.raises(UsageError) as raised, needs_extra("x"):
        raise ModuleNotFoundError(name="b")
    command = shlex.split(str(raised.value).partition("run ")[2])
    assert command[4:] == ["b>=2", "c>=3; (python_version < '3.14')"]
