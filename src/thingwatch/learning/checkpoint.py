"""The training loop's state after an epoch, as one safetensors file."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from thingwatch.core.atomic import atomic_file
from thingwatch.learning.history import Epoch

Weights = dict[str, Tensor]


def weights_of(network: nn.Module) -> Weights:
    """A copy of the network's state that safetensors can write."""
    return {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in network.state_dict().items()
    }


def save_checkpoint(
    path: Path,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    best: Weights,
    history: list[Epoch],
) -> None:
    tensors = {f"now/{name}": value for name, value in weights_of(network).items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": value.cpu().contiguous() for name, value in state.items()}
    with atomic_file(path) as draft:
        save_file(tensors, draft, {"history": json.dumps([asdict(epoch) for epoch in history])})


def load_checkpoint(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[Weights, list[Epoch]]:
    """Restore the network and the optimizer; return the best weights and the epochs so far."""
    parts: dict[str, Weights] = {}
    with safe_open(path, "pt") as file:
        history = [Epoch(**fields) for fields in json.loads(file.metadata()["history"])]
        for key in file.keys():  # noqa: SIM118
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = file.get_tensor(key)
    network.load_state_dict(parts.pop("now"))
    best = parts.pop("best")
    state = {int(number): moments for number, moments in parts.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    # The fused optimizer needs each moment laid out in memory like its parameter.
    for parameter, moments in optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            moments[name] = torch.empty_like(parameter).copy_(moments[name])
    return best, history
