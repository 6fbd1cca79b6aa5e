"""MobileNetV2 beside ResNeXt and Linformer, fused by a learned gate (Sait and Alkhurayyif)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from thingwatch.learning.networks.backbones import create_backbone
from thingwatch.learning.networks.image import Backbone
from thingwatch.learning.networks.resnext_linformer import (
    WIDTH,
    Denoising,
    Linformer,
    slim_resnext,
)
from thingwatch.learning.recipes.files import HybridShape

MOBILE_CHANNELS = 1280
REDUCTION = 16
HIDDEN = 512
DROPOUT = 0.3


class Excitation(nn.Module):
    """Squeeze and excitation. Weighting channels commutes with pooling, so it is done after."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = channels // REDUCTION
        self.weigh = nn.Sequential(
            nn.Linear(channels, squeezed), nn.ReLU(), nn.Linear(squeezed, channels), nn.Sigmoid()
        )
        self.project = nn.Identity() if channels == WIDTH else nn.Linear(channels, WIDTH)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.project(pooled * self.weigh(pooled))  # type: ignore[no-any-return]


class FusionHead(nn.Module):
    """From the streams' pooled channels, side by side. `kept` is the subset that IGWO picks."""

    kept: Tensor

    def __init__(self, widths: list[int], fusion: str, outputs: int) -> None:
        super().__init__()
        self.widths = widths
        self.register_buffer("kept", torch.ones(sum(widths)))
        self.streams = nn.ModuleList(Excitation(width) for width in widths)
        self.gate = nn.Linear(2 * WIDTH, 1) if fusion == "gate" and len(widths) == 2 else None
        self.early = fusion == "early"
        heads = range(len(widths) if fusion == "late" else 1)
        inputs = WIDTH * len(widths) if self.early else WIDTH
        self.hidden = nn.ModuleList(nn.Linear(inputs, HIDDEN) for _ in heads)
        self.dropout = nn.Dropout(DROPOUT)
        self.classifiers = nn.ModuleList(nn.Linear(HIDDEN, outputs) for _ in heads)

    def answer(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        parts = torch.split(pooled * self.kept, self.widths, 1)
        fused = [stream(part) for stream, part in zip(self.streams, parts, strict=True)]
        if self.gate is not None:
            alpha = self.gate(torch.cat(fused, 1)).sigmoid()
            fused = [alpha * fused[0] + (1 - alpha) * fused[1]]
        elif self.early:
            fused = [torch.cat(fused, 1)]
        hidden = [layer(part).relu() for layer, part in zip(self.hidden, fused, strict=True)]
        logits = [
            layer(self.dropout(part)) for layer, part in zip(self.classifiers, hidden, strict=True)
        ]
        return torch.stack(logits).mean(0), torch.cat(hidden, 1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.answer(pooled)[0]


class Hybrid(Backbone):
    def __init__(
        self, switches: HybridShape, shape: tuple[int, int], outputs: int, weights: Path | None
    ) -> None:
        super().__init__()
        self.backbone = self.resnext = None
        widths = []
        if switches.streams != "resnext":
            self.backbone = create_backbone("mobilenetv2", shape, weights)
            widths.append(MOBILE_CHANNELS)
        if switches.streams != "mobilenet":
            self.resnext = nn.Sequential(
                slim_resnext(),
                Denoising() if switches.denoise else nn.Identity(),
                Linformer(shape) if switches.linformer else nn.Identity(),
            )
            widths.append(WIDTH)
        self.head = FusionHead(widths, switches.fusion, outputs)

    def maps(self, images: Tensor) -> list[Tensor]:
        maps = [] if self.backbone is None else [self.backbone.forward_features(images)]
        return maps if self.resnext is None else [*maps, self.resnext(images)]

    def answer(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.head.answer(pooled(maps))


def pooled(maps: list[Tensor]) -> Tensor:
    return torch.cat([features.mean((2, 3)).float() for features in maps], 1)
