"""Counts distinct values for many windows in one fixed array of fingerprints.

Counts are exact until the array fills, at about a million values. Then old fingerprints are
overwritten, and a value that comes back is counted again.
"""

import numpy as np
from numpy.typing import NDArray

from thingwatch.core.jit import Record, step
from thingwatch.core.machine import folded_product

MAX_BUCKETS, BUCKET = 1 << 17, 8
_MIXER = 0x2545F4914F6CDD1D  # fixed, so that a scan repeats exactly

Fingerprints = NDArray[np.int32]


def new_fingerprints(values: int) -> Fingerprints:
    return np.zeros((min(MAX_BUCKETS, 1 << values.bit_length()), BUCKET), np.int32)


@step
def count_distinct(seen: Fingerprints, window: Record, high: int, low: int) -> bool:
    """Whether the value is new to the window."""
    mixed = folded_product(folded_product(high ^ _MIXER, _MIXER) ^ low, _MIXER)
    mixed = folded_product(mixed ^ window.number, _MIXER)
    fingerprint = np.int32(mixed >> 32 | 1)
    if window.distinct == 0:  # most windows never get a second, and stay out of the array
        window.first_value = fingerprint
    elif fingerprint == window.first_value or not _add(seen[mixed & (len(seen) - 1)], fingerprint):
        return False
    window.distinct += 1
    return True


@step
def _add(bucket: Fingerprints, fingerprint: np.int32) -> bool:
    for held in bucket:
        if held == fingerprint:
            return False
    for at in range(BUCKET - 1, 0, -1):
        bucket[at] = bucket[at - 1]
    bucket[0] = fingerprint
    return True
