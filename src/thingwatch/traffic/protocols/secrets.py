"""Keeps passwords, cookies and tokens out of events."""

from thingwatch.core.jit import Bytes, Record, rare_step
from thingwatch.core.machine import find_byte, u8
from thingwatch.traffic.protocols.state import add_text, in_text
from thingwatch.traffic.protocols.words import (
    COLON,
    NEWLINE,
    NO_WORD,
    RETURN,
    SPACE,
    word_at,
    word_in,
    words,
)

EQUALS, AMPERSAND, QUOTE, TAG_START, TAG_END, MASK = b'=&"<>*'
KEY_ENDING = 6
_SECRET_KEYS = words(
    *(
        key[-KEY_ENDING:].rjust(KEY_ENDING, b"?")
        for key in b"password passwd pass pwd psk passphrase token secret apikey api_key api-key "
        b"auth session sessionid cookie authorization".split()
    )
)
_COMMANDS = words(b"wget", b"curl", b"tftp", b"ftpget", b"chmod", b"busybox", b"/bin/", b"/tmp")


@rare_step
def has_command(data: Bytes) -> bool:
    return word_in(data, _COMMANDS) != NO_WORD


@rare_step
def add_masked(parser: Record, span: Record, data: Bytes) -> None:
    """As `add_text`, with stars for the secret values of forms, headers, JSON and XML.

    A value that holds a shell command is no secret, and stays: exploits are sent in such fields.
    """
    add_text(parser, span, data)
    mask(parser.text[in_text(span)][span.length - len(data) :])


@rare_step
def mask(text: Bytes) -> None:
    at = 0
    while at < len(text):
        separator = u8(text, at)
        at += 1
        if not COLON <= separator <= TAG_END or separator not in (COLON, EQUALS, TAG_END) or at < 2:
            continue
        key_end = at - 2 if u8(text, at - 2) == QUOTE else at - 1
        if word_at(text, key_end - KEY_ENDING, _SECRET_KEYS) == NO_WORD:
            continue
        while at < len(text) and u8(text, at) == SPACE:
            at += 1
        closer = AMPERSAND if separator == EQUALS else TAG_START if separator == TAG_END else RETURN
        if at < len(text) and u8(text, at) == QUOTE:
            at, closer = at + 1, QUOTE
        end = min(find_byte(text, at, NEWLINE), find_byte(text, at, closer))
        if not has_command(text[at:end]):
            for secret in range(at, end):
                text[secret] = MASK
        at = end
