"""Signs of an infection in scripts and start-up files.

Evidence names files and never quotes a line, which may hold a password.
"""

import posixpath
import re
from itertools import pairwise

from thingwatch.files.checks.check import FileCheck, Specimen
from thingwatch.files.checks.shell import ShellCommand, commands_in

DOWNLOADERS = {"wget", "curl", "tftp", "ftpget", "uclient-fetch"}
COPIERS = {"cat", "cp", "mv"}
MAX_NAME = 80

_TO_SHELL = re.compile(r"\|[ \t]*+[\w/ ]{0,24}sh\b")
_TEMPORARY = re.compile(r"(?<![\w/.])(?:/var)?/(?:tmp|dev/shm|run/shm)/[^\s*;&|:\"']+")
_TEMPORARY_FOLDER = re.compile(r"(?:/var)?/(?:tmp|dev/shm|run/shm)(/.*)?")
_MAKES_RUNNABLE = re.compile(r"[ugoa]*[+=][rw]*x.*|0?[1357]\d\d|[1-7][1357]\d\d")
_BARE_ADDRESS = re.compile(r"(\w+://)?(?!127\.)\d+(\.\d+){3}([:/].*)?")
_STARTUP_TARGET = re.compile(r"/(rc\.local|rcS|inittab|ld\.so\.preload|init\.d/.+|cron.*)$")


def _file_name(word: str) -> str:
    return posixpath.basename(word.partition("?")[0].rpartition("=")[2])


def _files_named(command: ShellCommand) -> set[str]:
    words = [*command.arguments, command.output or ""]
    return {_file_name(word) for word in words} - {""}


def _downloads_and_runs(specimen: Specimen) -> str | None:
    text = specimen.text
    if not (
        any(name in text for name in DOWNLOADERS) and ("chmod" in text or _TO_SHELL.search(text))
    ):
        return None
    fetched: set[str] = set()
    runnable: set[str] = set()
    commands = list(commands_in(specimen.text))
    for command in commands:
        if command.name in DOWNLOADERS or (
            command.name in COPIERS and fetched.intersection(map(_file_name, command.arguments[:1]))
        ):
            fetched |= _files_named(command)
        elif command.name == "chmod" and any(map(_MAKES_RUNNABLE.fullmatch, command.arguments)):
            names = _files_named(command)
            runnable = fetched if any("*" in name for name in names) else runnable
            runnable |= fetched & names
        elif command.name in runnable:
            return f"the file {command.name[:MAX_NAME]}"
    for first, second in pairwise(commands):
        # Installers are piped to a shell too, but from a named site, and not at every start.
        is_odd = specimen.runs_at_startup or any(map(_BARE_ADDRESS.fullmatch, first.arguments))
        if first.name in DOWNLOADERS and first.is_piped and second.is_shell and is_odd:
            return f"{first.name} is piped to a shell"
    return None


def _persistence(specimen: Specimen) -> str | None:
    text = specimen.text
    if "/tmp" not in text and "/shm" not in text:
        return None
    if specimen.path.endswith("/ld.so.preload"):
        found = _TEMPORARY.search(re.sub("#.*", "", text))
        return f"every program loads {found[0][:MAX_NAME]}" if found else None
    if not (specimen.runs_at_startup or specimen.is_script):
        return None
    written: set[str] = set()  # vendors' scripts write small scripts there, and run them
    commands = list(commands_in(text))
    folder = ""
    for command, following in pairwise([*commands, None]):
        assert command
        path = posixpath.join(folder, command.program.removeprefix("./"))
        path = path if "/" in command.program else ""
        if specimen.runs_at_startup and _TEMPORARY.fullmatch(path) and path not in written:
            return f"it runs {path[:MAX_NAME]}"
        if command.name == "cd":
            target = "".join(command.arguments[:1])
            folder = target if _TEMPORARY_FOLDER.fullmatch(target) else ""
        elif command.name in ("cp", "ln", "mv"):
            written.update(command.arguments[-1:])
        elif command.output and command.name not in DOWNLOADERS:
            written.add(command.output)
        if command.name in ("echo", "printf") and (added := _added(command, following)):
            return added
    return None


def startup_link(path: str, target: str) -> str | None:
    """What is wrong with a link, if it makes a file in a temporary folder a start-up script."""
    is_run = re.search(r"/((init|rc[\dS]?)\.d/[^/]+|ld\.so\.preload)$", path)
    return (
        f"it is a link to {target[:MAX_NAME]}" if is_run and _TEMPORARY.fullmatch(target) else None
    )


def _added(echo: ShellCommand, following: ShellCommand | None) -> str | None:
    """What a script adds to a start-up file, if that runs something from a temporary folder."""
    is_to_cron = echo.is_piped and following and following.name == "crontab"
    target = "the crontab" if is_to_cron else echo.output or ""
    if is_to_cron or _STARTUP_TARGET.search(target):
        for command in commands_in(" ".join(echo.arguments)):
            if _TEMPORARY.fullmatch(command.program):
                return f"it adds {command.program[:MAX_NAME]} to {target[:MAX_NAME]}"
    return None


SCRIPT_CHECKS = (
    FileCheck(
        id="download-and-run",
        label="dropper",
        title="it downloads a program and runs it",
        advice="Read the script. A vendor's updater may do this too, from the vendor's own site.",
        technique="T1105",
        basis="script",
        find=_downloads_and_runs,
    ),
    PERSISTENCE := FileCheck(
        id="temporary-persistence",
        label="persistence",
        title="start-up points into a temporary folder",
        advice="Find what puts that file there, and compare the image with the vendor's.",
        technique="T1037",
        basis="script",
        find=_persistence,
    ),
)
