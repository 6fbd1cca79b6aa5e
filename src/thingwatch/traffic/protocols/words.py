"""Finds words in bytes, whatever their letter case."""

import numpy as np

from thingwatch.core.jit import Bytes, rare_step, step
from thingwatch.core.machine import u8

NO_WORD = -1
NEWLINE, RETURN, SPACE, DOT, COLON = b"\n\r .:"
_ANY_BYTE, _ZERO, _NINE = b"?09"
_LARGEST_NUMBER = 1 << 30
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


def words(*listed: bytes) -> Bytes:
    """A list for kernels: each word after its length.

    A `?` stands for any byte, and may also lie before the start of the data.
    """
    return np.frombuffer(b"".join(bytes([len(word)]) + word.lower() for word in listed), np.uint8)


@step
def lower(byte: int) -> int:
    return u8(_LOWER_CASE, byte)


@rare_step
def word_at(data: Bytes, at: int, listed: Bytes) -> int:
    """The place in the list of the first word that stands at `at`, or NO_WORD."""
    start = number = 0
    while start < len(listed):
        length, same = u8(listed, start), 0
        while same < length and at + length <= len(data):
            letter = u8(listed, start + 1 + same)
            if letter != _ANY_BYTE and (at + same < 0 or letter != lower(u8(data, at + same))):
                break
            same += 1
        if same == length:
            return number
        start += 1 + length
        number += 1
    return NO_WORD


@rare_step
def word_in(data: Bytes, listed: Bytes) -> int:
    """As `word_at`, for the first word that stands anywhere."""
    for at in range(len(data)):
        number = word_at(data, at, listed)
        if number != NO_WORD:
            return number
    return NO_WORD


@rare_step
def find_byte(data: Bytes, at: int, byte: int) -> int:
    """Where it next stands from `at` on, or else the end."""
    while at < len(data) and u8(data, at) != byte:
        at += 1
    return min(at, len(data))


@rare_step
def trimmed(data: Bytes, start: int, end: int) -> slice:
    """A part of `data`, without spaces and control characters at its ends."""
    end = min(end, len(data))
    while start < end and u8(data, start) <= SPACE:
        start += 1
    while start < end and u8(data, end - 1) <= SPACE:
        end -= 1
    return slice(start, end)


@rare_step
def number_at(data: Bytes, at: int) -> int:
    """The decimal number that follows any spaces, or zero."""
    number = 0
    while at < len(data) and u8(data, at) == SPACE:
        at += 1
    while at < len(data) and _ZERO <= u8(data, at) <= _NINE:
        number = min(10 * number + u8(data, at) - _ZERO, _LARGEST_NUMBER)
        at += 1
    return number


@rare_step
def make_lower(data: Bytes) -> None:
    for at in range(len(data)):
        data[at] = lower(u8(data, at))
