"""The hybrid's second stream: a slim ResNeXt, a denoising block, and Linformer blocks."""

import math

import torch
from timm.models.resnet import Bottleneck, downsample_conv
from torch import Tensor, nn

STEM = 48
STAGES = ((64, 3), (128, 4), (256, 3))  # channels, blocks
CARDINALITY = 8
STRIDE = 16
WIDTH = STAGES[-1][0]
LINFORMER_BLOCKS = 2
WINDOW_MODELS = 4
RANK = 32


def slim_resnext() -> nn.Sequential:
    layers: list[nn.Module] = [
        nn.Conv2d(3, STEM, 7, 2, 3, bias=False),
        nn.BatchNorm2d(STEM),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    ]
    before = STEM
    for channels, blocks in STAGES:
        for _ in range(blocks):
            stride = 1 if before in (STEM, channels) else 2
            shortcut = None if before == channels else downsample_conv(before, channels, 1, stride)
            block = Bottleneck(before, channels // 4, stride, shortcut, CARDINALITY, base_width=16)
            block.zero_init_last()
            layers.append(block)
            before = channels
    return nn.Sequential(*layers)


class Denoising(nn.Module):
    """Non-local means by dot product (Xie et al., 2019), multiplied in the linear-time order."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH))
        nn.init.zeros_(self.mix[1].get_parameter("weight"))

    def forward(self, features: Tensor) -> Tensor:
        places = features.flatten(2)
        smoothed = places @ places.transpose(1, 2) @ places / (places.shape[2] * WIDTH)
        return features + self.mix(smoothed.view_as(features))  # type: ignore[no-any-return]


class LinformerBlock(nn.Module):
    """Attention whose keys and values are first projected from all tokens down to `RANK`."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.shorten = nn.Linear(tokens, min(RANK, tokens), bias=False)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.join = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm(tokens)
        short = self.shorten(normal.transpose(1, 2)).transpose(1, 2)
        query, key, value = (
            part.unflatten(2, (WINDOW_MODELS, -1)).transpose(1, 2)
            for part in (self.query(normal), self.key(short), self.value(short))
        )
        attention = (query @ key.transpose(2, 3) / math.sqrt(WIDTH / WINDOW_MODELS)).softmax(3)
        tokens = tokens + self.join((attention @ value).transpose(1, 2).flatten(2))
        return tokens + self.feed(tokens)  # type: ignore[no-any-return]


class Linformer(nn.Module):
    """Reads a feature map as a sequence of tokens, and gives it back as a map."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        tokens = math.prod(math.ceil(side / STRIDE) for side in shape)
        self.position = nn.Parameter(0.02 * torch.randn(tokens, WIDTH))
        self.blocks = nn.Sequential(
            *(LinformerBlock(tokens) for _ in range(LINFORMER_BLOCKS)), nn.LayerNorm(WIDTH)
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens: Tensor = self.blocks(features.flatten(2).transpose(1, 2) + self.position)
        return tokens.transpose(1, 2).reshape_as(features)
