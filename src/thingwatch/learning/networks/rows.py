"""Layers shared by the networks that read a row's features as a sequence.

A sequence is held as an image one pixel high, with its channels last in memory: on a processor,
two-dimensional convolutions in that layout run about twice as fast as one-dimensional ones.
"""

import copy
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Network = TypeVar("Network", bound=nn.Module)


class FirstConvolution(nn.Module):
    """Convolves the row itself, padded with zeros, as one matrix product over its windows."""

    def __init__(self, filters: int, kernel: int, padding: tuple[int, int] = (0, 0)) -> None:
        super().__init__()
        self.filters = nn.Linear(kernel, filters)
        self.padding = padding

    def forward(self, rows: Tensor) -> Tensor:
        rows = functional.pad(rows, self.padding) if any(self.padding) else rows
        kernel = self.filters.in_features
        length = rows.shape[1] - kernel + 1
        windows = torch.stack([rows[:, at : at + length] for at in range(kernel)], dim=2)
        sequence: Tensor = self.filters(windows.flatten(0, 1)).unflatten(0, (-1, 1, length))
        return sequence.permute(0, 3, 1, 2)


class Flatten(nn.Module):
    """Flattens in the order of memory, which copies nothing."""

    def forward(self, sequence: Tensor) -> Tensor:
        return sequence.permute(0, 2, 3, 1).flatten(1)


def convolution(channels: int, filters: int, kernel: int) -> nn.Module:
    return nn.Conv2d(channels, filters, (1, kernel))


def pool() -> nn.Module:
    return nn.MaxPool2d((1, 2))


def dense(inputs: int, units: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, units), nn.ReLU(inplace=True))


def head(inputs: int, classes: int) -> nn.Module:
    """One sigmoid unit for two classes."""
    return nn.Linear(inputs, 1 if classes == 2 else classes)


@torch.no_grad()
def folded(network: nn.Module) -> nn.Module:
    """A copy for export, in which a normalisation before a flatten is part of the dense layer.

    ONNX Runtime would transpose the whole sequence twice to apply it.
    """
    network = copy.deepcopy(network)
    if isinstance(network, nn.Sequential):
        for place, (layer, following) in enumerate(pairwise(list(network))):
            if isinstance(layer, nn.BatchNorm2d) and isinstance(following, Flatten):
                linear: Any = next(network[place + 2].children())
                state = layer.state_dict()
                scale = state["weight"] / (state["running_var"] + layer.eps).sqrt()
                shift = state["bias"] - state["running_mean"] * scale
                length = linear.in_features // layer.num_features
                linear.bias += linear.weight.double() @ shift.double().repeat(length)
                linear.weight *= scale.repeat(length)
                network[place] = nn.Identity()
    return network


def as_in_keras(network: Network) -> Network:
    """Keras, which the papers used, starts from these weights and this epsilon."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.eps = 1e-3
    return network
