"""Recognises shell commands and other attack strings in what a client sent."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from thingwatch.traffic.keywords import Keywords

KEYWORDS = Keywords(
    [
        b"wget", b"curl", b"tftp", b"ftpget", b"chmod", b"busybox", b"/bin/", b"/etc/", b"/tmp",
        b"jndi", b"() {", b"union", b"powershell", b"cmd.exe", b"certutil", b"echo", b"uname",
        b"whoami", b"telnetd", b"${${", b"win.ini", b"<?php", b"${ifs", b"rm -rf", b"rm+-rf",
        b"sh -", b"sh+-",
    ]
)  # fmt: skip
_SPACES = re.compile(rb"\$\{IFS\}|\$IFS(?:\$9)?|[+\t]", re.IGNORECASE)
# A command begins after a separator, or where a web shell takes one.
_START = (
    rb"(?:[;|`\n]|&&|\$\(|\b(?:cmd|command|exec|shell|system)\s?[=?(]\s?['\"]?|\s-c\s['\"]?)\s{0,8}"
)
_PROGRAM = rb"(?:/(?:usr/)?s?bin/)?(?:busybox\s{1,4})?"
_ADDRESS, _NAME = rb"\d{1,3}(?:\.\d{1,3}){3}", rb"[a-z\d][a-z\d.-]{0,100}\.[a-z]{2,24}"
_HOST = rb"(?P<host>%s|%s)(?::(?P<port>\d{1,5}))?" % (_ADDRESS, _NAME)
_FETCH = re.compile(
    _START + _PROGRAM + rb"(?P<tool>wget|curl|tftp|ftpget)\s(?P<arguments>[^;|`\n]{1,300})",
    re.IGNORECASE,
)
_URL = re.compile(rb"(?:https?|t?ftp)://(?:[^\s/@]{1,100}@)?" + _HOST, re.IGNORECASE)
_BARE_HOST = re.compile(
    rb"\s['\"]?(?=\d{1,3}(?:\.\d{1,3}){3}|[a-z\d.-]{4,100}/)" + _HOST, re.IGNORECASE
)
_RUN = re.compile(
    _START
    + _PROGRAM
    + rb"(?:chmod\s{1,4}(?:[0-7]{3,4}|[ugoa]{0,3}\s?x)\s|\./\w|/tmp/\w|(?:ba)?sh\b)",
    re.IGNORECASE,
)
_SQL_INJECTION = "an SQL injection"
_WHOLE_QUERY = re.compile(rb"(?:^|=)\s{0,4}(?:select|with)\s", re.IGNORECASE)
_LOG = re.compile(rb"(?:\d+ )?<\d{1,3}>|CEF:|LEEF:|MSH\|")
_OTHERS = {
    "a shell command": re.compile(
        _START
        + _PROGRAM
        + rb"(?:chmod\s{1,4}(?:[0-7]{3,4}|[ugoa]{0,3}\s?x)\s|(?:ba)?sh\s-[ci]\b|rm\s-rf\s"
        rb"|cd\s/tmp\b"
        rb"|cat\s/etc/|uname\s-a|whoami\b|telnetd\s|nc\s[^;|\n]{0,60}-e\s"
        rb"|powershell(?:\.exe)?\s-|certutil\s-)",
        re.IGNORECASE,
    ),
    "a Shellshock header": re.compile(rb"\(\)\s\{\s?[:_][^}]{0,40}\}\s?[;>]"),
    "a Log4j look-up": re.compile(rb"\$\{(?:jndi:|\$\{(?:lower|upper|env|::-))", re.IGNORECASE),
    "a path out of the web root": re.compile(
        rb"\.\.[/\\][^\s]{0,200}?(?:etc/(?:passwd|shadow)|win\.ini|bin/(?:ba)?sh|cmd\.exe)",
        re.IGNORECASE,
    ),
    _SQL_INJECTION: re.compile(
        rb"['\"\d)]\s{0,4}union\s{1,4}(?:all\s{1,4})?select\s", re.IGNORECASE
    ),
    "PHP code that runs a command": re.compile(
        rb"<\?php\s.{0,40}?\b(?:system|shell_exec|passthru|eval)\s?\(", re.IGNORECASE
    ),
}
_LOADER = re.compile(
    rb"/bin/busybox\s[A-Z]{4,12}\b|echo\s-n?en?\s['\"]?(?:\\{1,2}x[\da-fA-F]{2}){4}"
)


class Attack(NamedTuple):
    """What was recognised, in our own words: the text itself may hold a password."""

    what: str
    is_dropper: bool = False  # it fetches a program and runs it
    host: str | None = None  # that it fetches from
    port: int | None = None


@lru_cache(1024)
def attack_in(sent: bytes) -> Attack | None:
    text = _SPACES.sub(b" ", unquote_to_bytes(unquote_to_bytes(sent)))
    for fetch in _FETCH.finditer(text):
        arguments = b" " + fetch["arguments"]
        if place := _URL.search(arguments) or _BARE_HOST.search(arguments):
            host, tool = place["host"].decode().lower(), fetch["tool"].decode().lower()
            runs = bool(_RUN.search(text, fetch.end()))
            what = f"a command that fetches from {host} with {tool}{' and runs it' if runs else ''}"
            return Attack(what, runs, host, int(place["port"]) if place["port"] else None)
    other = next((what for what, pattern in _OTHERS.items() if pattern.search(text)), None)
    is_query = other == _SQL_INJECTION and _WHOLE_QUERY.search(text)  # to a database, openly
    return Attack(other) if other and not is_query else None


def is_log(data: bytes) -> bool:
    """Logs quote commands, and join fields as bots do."""
    return bool(_LOG.match(data))


def loader_step_in(line: bytes) -> Attack | None:
    """In a line typed at a shell, where ordinary commands are no attack."""
    attack = attack_in(b";" + line)
    if attack and attack.is_dropper:
        return attack
    return Attack("a bot loader's commands") if _LOADER.search(line) else None
