"""Trains one learner of a recipe: a network on the shared loop, or boosted trees."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import lightgbm
import numpy as np
import torch
from safetensors.torch import save
from torch import nn

from thingwatch.core.atomic import atomic_file
from thingwatch.core.progress import Progress
from thingwatch.learning import loop
from thingwatch.learning.checkpoint import weights_of
from thingwatch.learning.examples import TensorExamples
from thingwatch.learning.export import to_onnx
from thingwatch.learning.history import Epoch
from thingwatch.learning.networks.rows import folded
from thingwatch.learning.recipes.own import built_network
from thingwatch.learning.recipes.tables import NetworkLearner, TreeLearner
from thingwatch.learning.settings import Schedule
from thingwatch.learning.tables.estimator_learner import TrainedEstimator
from thingwatch.learning.tables.parts import Rows
from thingwatch.learning.tables.settings import NetworkSettings, TreeSettings
from thingwatch.learning.tables.training_set import LearnerJob, RowExamples
from thingwatch.learning.trees import forest_of, forest_to_onnx
from thingwatch.models.trees.forest import Forest
from thingwatch.tables.transforms.columns import Matrix
from thingwatch.tables.transforms.steps import transform

CURVE_POINTS, CURVE_ROWS = 12, 5000


@dataclass(frozen=True, slots=True)
class TrainedNetwork:
    network: nn.Module
    example: torch.Tensor
    history: list[Epoch]
    rounds: int  # the epoch whose weights were kept

    def __call__(self, inputs: Matrix) -> Matrix:
        rows = torch.from_numpy(np.ascontiguousarray(inputs))
        return loop.predict(self.network, TensorExamples(rows, torch.zeros(len(rows))), Schedule())

    @property
    def parameters(self) -> int:
        return loop.parameter_count(self.network)

    @property
    def size(self) -> int:
        return len(save(weights_of(self.network)))

    def files(self) -> dict[str, bytes]:
        graph = to_onnx(folded(self.network), self.example)
        return {".onnx": graph, ".safetensors": save(weights_of(self.network))}


@dataclass(frozen=True, slots=True)
class TrainedTrees:
    forest: Forest
    history: list[Epoch]

    def __call__(self, inputs: Matrix) -> Matrix:
        return self.forest(inputs)

    @property
    def rounds(self) -> int:
        return self.forest.rounds

    @property
    def parameters(self) -> int:
        """Thresholds and leaf values."""
        return int(2 * self.forest.sizes.sum()) + len(self.forest.sizes)

    @property
    def size(self) -> int:
        return len(self.forest.to_bytes())

    def files(self) -> dict[str, bytes]:
        return {".onnx": forest_to_onnx(self.forest), ".safetensors": self.forest.to_bytes()}


TrainedLearner = TrainedNetwork | TrainedTrees | TrainedEstimator


def train_network(
    recipe: NetworkLearner, settings: NetworkSettings, job: LearnerJob
) -> TrainedNetwork:
    training_set, classes = job.training_set, len(job.training_set.counts)
    training = RowExamples.of(training_set.training, job.steps, classes)
    if training_set.passes:
        training = RowExamples(training_set.passes, int(training_set.counts.sum()), job.steps)
    if settings.balance:
        training = replace(training, draw=1 / np.maximum(training_set.counts, 1))
    if settings.most_examples:
        epochs = min(settings.epochs, math.ceil(settings.most_examples / len(training)))
        settings = settings.overridden({"epochs": epochs})
    example = torch.tensor(transform(job.steps, training_set.training.values[[0, -1]]))
    torch.manual_seed(job.seed)
    arguments = {name: getattr(settings, name) for name in recipe.arguments}
    inputs = example.shape[1]
    if isinstance(recipe.build, str):
        network = _named(recipe.build)(inputs, classes, **arguments)
    else:
        network = built_network(recipe.build, example, inputs, classes)
    history = loop.fit(
        network,
        training,
        RowExamples.of(training_set.validation, job.steps, classes),
        settings,
        seed=job.seed,
        name=job.name,
        before_epoch=_named(recipe.before_epoch) if recipe.before_epoch else None,
        checkpoint=job.checkpoint,
    )
    return TrainedNetwork(network, example, history, loop.best_epoch(history, settings).number)


def train_trees(recipe: TreeLearner, settings: TreeSettings, job: LearnerJob) -> TrainedTrees:
    training, validation = (
        replace(rows, values=transform(job.steps, rows.values))
        for rows in (job.training_set.training, job.training_set.validation)
    )
    if job.checkpoint and job.checkpoint.exists():
        forest = Forest.from_bytes(job.checkpoint.read_bytes())
    else:
        forest = _boosted(recipe, settings, job, training, validation)
        if job.checkpoint:
            with atomic_file(job.checkpoint) as draft:
                draft.write_bytes(forest.to_bytes())
    return TrainedTrees(forest, _curve(forest, training, validation, settings.tree_rate))


def _boosted(
    recipe: TreeLearner, settings: TreeSettings, job: LearnerJob, training: Rows, validation: Rows
) -> Forest:
    classes = len(job.training_set.counts)
    held = np.maximum(np.bincount(training.labels, minlength=classes), 1)
    weights = held**-recipe.balance * held.sum() / (held ** (1.0 - recipe.balance)).sum()
    parameters = {
        "objective": "binary" if classes == 2 else "multiclass",
        "num_class": 1 if classes == 2 else classes,
        "num_leaves": settings.leaves,
        "learning_rate": settings.tree_rate,
        "lambda_l2": settings.l2,
        # The usual 20 rows a leaf would leave a table of a few dozen rows without any split.
        "min_data_in_leaf": min(settings.leaf_rows, max(len(training) // (5 * classes), 1)),
        "early_stopping_round": settings.tree_patience,
        "seed": job.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
        **recipe.parameters,
    }

    def row_weights(rows: Rows) -> Any:
        return weights[rows.labels] * (1 if rows.weights is None else rows.weights)

    data = lightgbm.Dataset(training.values, training.labels, weight=row_weights(training))
    watched = data.create_valid(
        validation.values, validation.labels, weight=row_weights(validation)
    )
    with Progress(job.name, settings.trees) as progress:
        booster = lightgbm.train(
            parameters,
            data,
            settings.trees,
            valid_sets=[watched] if settings.tree_patience else None,
            callbacks=[lambda state: progress.update(state.iteration)],
        )
    # Weights and balanced sampling moved the classes' shares; this moves the odds back.
    shift = np.log(np.maximum(job.training_set.counts, 1) / (held * weights))
    bias = shift[1:] - shift[0] if classes == 2 else shift - shift.mean()
    return replace(forest_of(booster), bias=bias.astype(np.float32))


def _curve(forest: Forest, training: Rows, validation: Rows, rate: float) -> list[Epoch]:
    """Loss and accuracy at a few rounds, on a few thousand rows of each part."""

    def measured(rounds: int, rows: Rows) -> tuple[float, float]:
        rows = rows[:: math.ceil(len(rows) / CURVE_ROWS)]
        probabilities = forest.first(rounds)(rows.values)
        loss = -np.log(probabilities[np.arange(len(rows)), rows.labels].clip(1e-15)).mean()
        return float(loss), float((probabilities.argmax(1) == rows.labels).mean())

    curve = []
    for rounds in np.unique(np.geomspace(1, forest.rounds, CURVE_POINTS).round()).astype(int):
        (loss, accuracy), held_out = measured(rounds, training), measured(rounds, validation)
        curve.append(
            Epoch(
                number=int(rounds),
                rate=rate,
                loss=loss,
                accuracy=accuracy,
                validation_loss=held_out[0],
                validation_accuracy=held_out[1],
            )
        )
    return curve


def _named(function: str) -> Any:
    module, _, name = function.partition(":")
    return getattr(import_module(f"thingwatch.learning.networks.{module}"), name)
