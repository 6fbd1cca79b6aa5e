"""Dropout that draws four decisions from each random word."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """On a processor, PyTorch's own draws take a fifth of a small network's training time."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        words = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
        mask = torch.empty_like(input)
        draws = words.view(torch.int16).as_strided(mask.shape, mask.stride())
        mask.copy_(draws >= int((self.p - 0.5) * _LEVELS))
        return input * mask.div_(1 - self.p)
