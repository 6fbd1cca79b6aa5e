"""What the training loop reads: batches of inputs with their classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

# Inputs, and either class numbers (int64) or a row of class probabilities for each (float32).
Batch = tuple[Tensor, Tensor]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batches(self, size: int, shuffle: np.random.Generator | None) -> Iterator[Batch]:
        """One pass, in stored order when `shuffle` is None."""


@dataclass(frozen=True, slots=True)
class TensorExamples:
    """Examples held in memory."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, size: int, shuffle: np.random.Generator | None) -> Iterator[Batch]:
        order = np.arange(len(self)) if shuffle is None else shuffle.permutation(len(self))
        for rows in torch.split(torch.from_numpy(order), size):
            yield self.inputs.index_select(0, rows), self.targets[rows]
