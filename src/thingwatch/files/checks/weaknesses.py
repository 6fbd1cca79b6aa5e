"""Weaknesses that vendors ship. They are no sign of malware, and change no verdict."""

import re

from thingwatch.files.checks.check import WEAKNESS, FileCheck, Specimen
from thingwatch.files.checks.shell import commands_in

_TELNET_SERVER = re.compile(r"(?:in\.|u)?telnetd")
_INETD_TELNET = re.compile(r"(?m)^telnet\s+stream")
_ACCOUNTS = re.compile(r"/(passwd|shadow)$")
_NO_PASSWORD = re.compile(r"(?m)^(root(?=::)|[\w.-]{1,32}(?=::0:0:))")
_KEY_START = b"PRIVATE KEY-----"
_KEY_BODY = re.compile(rb"PRIVATE KEY-----\s+[A-Za-z0-9+/]{40}")  # a library has only the heading
_DROPBEAR_KEY = re.compile(r"/dropbear_\w+_host_key$")


def _telnet(specimen: Specimen) -> str | None:
    if not (specimen.runs_at_startup and "telnet" in specimen.text):
        return None
    if _INETD_TELNET.search(specimen.text):
        return "through inetd"
    names = (command.name for command in commands_in(specimen.text))
    return next(filter(_TELNET_SERVER.fullmatch, names), None)


def _no_password(specimen: Specimen) -> str | None:
    found = _ACCOUNTS.search(specimen.path) and _NO_PASSWORD.search(specimen.text)
    return found[1] if found else None


def _private_key(specimen: Specimen) -> str | None:
    if _DROPBEAR_KEY.search(specimen.path):
        return "Dropbear's host key"
    for hit in specimen.hits_of((_KEY_START,)):
        if _KEY_BODY.match(specimen.around(hit, 0, 64)):
            return f"at offset {hit.offset:#x}"
    return None


WEAKNESS_CHECKS = (
    FileCheck(
        id="telnet-at-boot",
        label=WEAKNESS,
        title="a start-up file can start Telnet",
        advice="Turn Telnet off, or block port 23: it is how most bots get in.",
        technique="T1021",
        basis=WEAKNESS,
        find=_telnet,
    ),
    FileCheck(
        id="root-without-password",
        label=WEAKNESS,
        title="an administrator's account has no password",
        advice="Set one before the device joins a network.",
        technique="T1078.001",
        basis=WEAKNESS,
        find=_no_password,
    ),
    FileCheck(
        id="private-key",
        label=WEAKNESS,
        title="it holds an unencrypted private key",
        advice="Every copy of this image has the same key. Have each device make its own.",
        technique="T1552.004",
        basis=WEAKNESS,
        find=_private_key,
        words=(_KEY_START,),
    ),
)
