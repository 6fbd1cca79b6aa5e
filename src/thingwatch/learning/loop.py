"""The one PyTorch training loop, for rows and images alike.

A network returns logits: one column for two classes (a sigmoid head), or one for each class.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from thingwatch.core.errors import UsageError
from thingwatch.core.progress import Progress
from thingwatch.learning.checkpoint import Weights, load_checkpoint, save_checkpoint, weights_of
from thingwatch.learning.examples import Batch, Examples
from thingwatch.learning.history import Epoch
from thingwatch.learning.settings import Schedule

BatchHook = Callable[[nn.Module, Tensor, Tensor], Batch]
EpochHook = Callable[[nn.Module, Sequence[Epoch]], None]

WARM_UP_SHARE = 0.05
SCORING_VALUES = 1 << 16  # inputs in a scoring batch of small rows; images keep the batch size


def fit(
    network: nn.Module,
    training: Examples,
    validation: Examples,
    schedule: Schedule,
    *,
    seed: int,
    name: str = "training",
    on_batch: BatchHook | None = None,
    before_epoch: EpochHook | None = None,
    checkpoint: Path | None = None,
) -> list[Epoch]:
    """Train `network`, and leave it on the CPU, in eval mode, with its best epoch's weights.

    `on_batch(network, inputs, targets)` may replace each training batch, on the device.
    `before_epoch(network, history)` must depend on the history alone, so that a run resumed from
    `checkpoint` ends exactly where an unbroken one does.
    """
    _to_device(network)
    optimizer = torch.optim.AdamW(
        [parameter for parameter in network.parameters() if parameter.requires_grad],
        weight_decay=schedule.weight_decay,
        fused=True,
    )
    best: Weights = {}
    history: list[Epoch] = []
    if checkpoint is not None and checkpoint.exists():
        best, history = load_checkpoint(checkpoint, network, optimizer)

    progress = Progress(name, schedule.epochs, is_logged=True)
    with progress, _fast_small_numbers(), _exact_on_gpu():
        while not _finished(history, schedule):
            started, done = time.process_time(), len(history)
            random = np.random.default_rng([seed, done])
            torch.manual_seed(int(random.integers(1 << 62)))
            network.train()
            if before_epoch:
                before_epoch(network, history)
            rate = _plateau_rate(history, schedule)
            meter = _Meter()
            for batch in training.batches(schedule.batch_size, random):
                inputs, targets = _placed(batch)
                if len(targets) == 1:
                    continue  # batch normalisation needs two
                position = done + (meter.count + len(targets) / 2) / len(training)
                if schedule.rate_schedule == "cosine":
                    rate = schedule.learning_rate * _cosine(position / schedule.epochs)
                optimizer.param_groups[0]["lr"] = rate
                if on_batch:
                    inputs, targets = _placed(on_batch(network, inputs, targets))
                with mixed_precision(schedule):
                    logits = network(inputs)
                loss = loss_of(logits, targets, schedule.label_smoothing)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                meter.add(loss, logits, targets)
                progress.update(position)

            held_out = _Meter()
            for logits, targets in _scored(network, _in_order(validation, schedule), schedule):
                held_out.add(loss_of(logits, targets), logits, targets)
            if not math.isfinite(held_out.loss):
                raise UsageError(f"{name} diverged in epoch {done + 1}: lower learning_rate")
            history.append(
                Epoch(
                    number=done + 1,
                    rate=rate,
                    loss=meter.loss,
                    accuracy=meter.accuracy,
                    validation_loss=held_out.loss,
                    validation_accuracy=held_out.accuracy,
                    cpu_seconds=time.process_time() - started,
                )
            )
            if best_epoch(history, schedule) is history[-1]:
                best = weights_of(network)
            if checkpoint is not None:
                save_checkpoint(checkpoint, network, optimizer, best, history)
            if schedule.tensorboard:
                _log_to_tensorboard(schedule.tensorboard, name, history[-1])

    network.load_state_dict(best)
    _to_cpu(network)
    return history


def predict(network: nn.Module, examples: Examples, schedule: Schedule) -> NDArray[np.float32]:
    """Class probabilities in stored order, in float32 as the exported model computes them."""
    exact = schedule.model_copy(update={"precision": "float32"})
    return probabilities_of(outputs_of(network, _in_order(examples, exact), exact)).numpy()


def outputs_of(network: nn.Module, batches: Iterable[Batch], schedule: Schedule) -> Tensor:
    """Computed on the device. The network and its outputs end on the CPU."""
    _to_device(network)
    with _exact_on_gpu():
        parts = [outputs.float().cpu() for outputs, _ in _scored(network, batches, schedule)]
    _to_cpu(network)
    return torch.cat(parts)


def class_logits(logits: Tensor) -> Tensor:
    """One column a class: a sigmoid unit is a softmax whose first logit is zero."""
    logits = logits.float()
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def probabilities_of(logits: Tensor) -> Tensor:
    return class_logits(logits).softmax(1)


def loss_of(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy, which for a sigmoid head is binary cross-entropy."""
    return functional.cross_entropy(class_logits(logits), targets, label_smoothing=smoothing)


def best_epoch(history: Sequence[Epoch], schedule: Schedule) -> Epoch:
    if schedule.keep_epoch == "last":
        return history[-1]
    if schedule.keep_epoch == "accuracy":
        return max(history, key=lambda epoch: (epoch.validation_accuracy, -epoch.validation_loss))
    return min(history, key=lambda epoch: epoch.validation_loss)


def parameter_count(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(schedule: Schedule) -> torch.autocast:
    """bfloat16 where the schedule allows it and the device has it. It needs no loss scaling."""
    kind = device().type
    if kind == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(kind, torch.bfloat16, native and schedule.precision == "bfloat16")


class _Meter:
    """Mean loss and accuracy, kept on the device so that a step never waits for it."""

    def __init__(self) -> None:
        self.count = 0
        self._loss: Tensor | float = 0.0
        self._right: Tensor | float = 0.0

    def add(self, loss: Tensor, logits: Tensor, targets: Tensor) -> None:
        truth = targets if targets.ndim == 1 else targets.argmax(1)
        self.count += len(targets)
        self._loss += loss.detach() * len(targets)
        self._right += (class_logits(logits.detach()).argmax(1) == truth).sum().double()

    @property
    def loss(self) -> float:
        return float(self._loss) / self.count

    @property
    def accuracy(self) -> float:
        return float(self._right) / self.count


def _in_order(examples: Examples, schedule: Schedule) -> Iterator[Batch]:
    example, _ = next(examples.batches(1, None))
    size = max(schedule.batch_size, min(SCORING_VALUES // example.numel(), 512))
    return examples.batches(size, None)


def _scored(network: nn.Module, batches: Iterable[Batch], schedule: Schedule) -> Iterator[Batch]:
    network.eval()
    for batch in batches:
        inputs, targets = _placed(batch)
        with torch.no_grad(), mixed_precision(schedule):
            logits = network(inputs)
        yield logits, targets


def _to_device(network: nn.Module) -> None:
    network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def _to_cpu(network: nn.Module) -> None:
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def _placed(batch: Batch) -> Batch:
    inputs, targets = (part.to(device(), non_blocking=True) for part in batch)
    if inputs.ndim == 4:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    return inputs, targets


def _finished(history: Sequence[Epoch], schedule: Schedule) -> bool:
    if len(history) >= schedule.epochs:
        return True
    if not history or not schedule.stop_patience:
        return False
    lowest = min(history, key=lambda epoch: epoch.validation_loss)
    return len(history) - lowest.number >= schedule.stop_patience


def _plateau_rate(history: Sequence[Epoch], schedule: Schedule) -> float:
    rate, lowest, flat = schedule.learning_rate, math.inf, 0
    for epoch in history:
        flat = 0 if epoch.validation_loss < lowest else flat + 1
        lowest = min(lowest, epoch.validation_loss)
        if flat and flat == schedule.plateau_patience:
            rate, flat = max(rate * schedule.plateau_factor, schedule.min_rate), 0
    return rate


def _cosine(share_done: float) -> float:
    return min(share_done / WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share_done)) / 2


@contextmanager
def _fast_small_numbers() -> Iterator[None]:
    """Adam's moments for dead units decay into denormal numbers, which are slow on a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _exact_on_gpu() -> AbstractContextManager[None]:
    """cuDNN would round float32 to ten bits, unlike the export, and may sum in any order."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def _log_to_tensorboard(folder: str, name: str, epoch: Epoch) -> None:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise UsageError("the tensorboard setting needs: pip install tensorboard") from error
    with SummaryWriter(folder) as writer:
        for measure, value in asdict(epoch).items():
            writer.add_scalar(f"{name}/{measure}", value, epoch.number)
