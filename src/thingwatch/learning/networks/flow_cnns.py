"""The blocks M1 to M4. Convolutions are unpadded; only a row too short for them gets zeros."""

from torch import nn

from thingwatch.learning.networks.dropout import Dropout
from thingwatch.learning.networks.rows import (
    FirstConvolution,
    Flatten,
    as_in_keras,
    convolution,
    dense,
    head,
    pool,
)


def m1(inputs: int, classes: int, units: int = 128) -> nn.Module:
    first, length = _first(inputs, 64, 3, shortest=3)
    return as_in_keras(
        nn.Sequential(first, Flatten(), dense(64 * length, units), head(units, classes))
    )


def m2(inputs: int, classes: int) -> nn.Module:
    # Unless the length is a multiple of four, the two poolings cut off the last features.
    first, length = _first(inputs, 128, 5, shortest=max(inputs + -inputs % 4, 12))
    return as_in_keras(
        nn.Sequential(
            first,
            nn.BatchNorm2d(128),
            pool(),
            Dropout(0.3),
            convolution(128, 64, 3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(64),
            pool(),
            Dropout(0.3),
            Flatten(),
            dense(64 * ((length // 2 - 2) // 2), 128),
            Dropout(0.4),
            head(128, classes),
        )
    )


def m3(inputs: int, classes: int) -> nn.Module:
    first, length = _first(inputs, 64, 3, shortest=3)
    return as_in_keras(
        nn.Sequential(
            first,
            nn.BatchNorm2d(64),
            Flatten(),
            dense(64 * length, 128),
            Dropout(0.3),
            dense(128, 64),
            Dropout(0.3),
            head(64, classes),
        )
    )


def m4(inputs: int, classes: int) -> nn.Module:
    return m1(inputs, classes, units=32)


def _first(inputs: int, filters: int, kernel: int, shortest: int) -> tuple[nn.Module, int]:
    """The first layer, and the length of the sequence that it gives."""
    padded = max(inputs, shortest)
    layer = FirstConvolution(filters, kernel, (0, padded - inputs))
    return nn.Sequential(layer, nn.ReLU()), padded - kernel + 1
