"""timm networks, and their ImageNet weights from the Hugging Face hub or a folder."""

from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from thingwatch.core.errors import UsageError
from thingwatch.learning.recipes.files import TIMM_NAMES

HUB_FILE = "model.safetensors"  # never the pickled kind


class _Float32Conv(nn.Conv2d):
    """oneDNN has no fast bfloat16 gradient for a strided or large depthwise convolution.

    Four such layers would take more time than all the rest of MobileNetV2.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and input.dtype == torch.bfloat16 and input.requires_grad):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).bfloat16()


def is_backbone(name: str) -> bool:
    """A name with a colon would make timm read a configuration from the hub or the disk."""
    return ":" not in name and bool(timm.is_model(TIMM_NAMES.get(name, name)))


def weights_file(name: str, folder: str | None) -> Path:
    """Missing weights are an error, never a silent random start."""
    full_name = TIMM_NAMES.get(name, name)
    if folder is not None:
        names = [f"{full_name}.safetensors", f"{full_name}/{HUB_FILE}", f"{name}.safetensors"]
        for file in (Path(folder).expanduser() / name for name in names):
            if file.is_file():
                return file
        raise UsageError(f"no weights for {name}: {folder} has neither {names[0]} nor {names[1]}")
    try:
        repository = timm.get_pretrained_cfg(full_name).hf_hub_id  # type: ignore[union-attr]
        held = try_to_load_from_cache(str(repository), HUB_FILE)
        return Path(held if isinstance(held, str) else hf_hub_download(str(repository), HUB_FILE))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise UsageError(
            f"the ImageNet weights of {full_name} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}); put {full_name}.safetensors in a folder and add "
            "--set weights=FOLDER, choose another network, or add --set pretrained=false"
        ) from error


def create_backbone(name: str, shape: tuple[int, int], weights: Path | None) -> Any:
    """The network without its classifier. Transformers must be told the input's shape."""
    if not is_backbone(name):
        raise UsageError(f"{name!r} is not a timm network")
    options: dict[str, Any] = {"num_classes": 0, "pretrained": weights is not None}
    if weights is not None:
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    full_name = TIMM_NAMES.get(name, name)
    try:
        try:
            backbone = timm.create_model(full_name, img_size=shape, **options)
        except TypeError:
            backbone = timm.create_model(full_name, **options)
    except Exception as error:  # safetensors, timm and PyTorch each have their own
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{name} cannot be built for images of {shape}: {cause}") from error
    for layer in backbone.modules():
        is_depthwise = type(layer) is nn.Conv2d and layer.groups == layer.in_channels
        if is_depthwise and (layer.stride != (1, 1) or layer.kernel_size != (3, 3)):
            layer.__class__ = _Float32Conv
    return backbone
