"""`train` on tables and single flows: from the request to the model folder."""

from dataclasses import asdict
from itertools import chain
from typing import Any

import polars as pl

from thingwatch.core.names import listed
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.resume import resume_folder
from thingwatch.learning.tables.fit import TrainedModel, fit_model
from thingwatch.learning.tables.labelled import TableSet
from thingwatch.learning.tables.outcome import measure
from thingwatch.learning.tables.parts import DataSplit, split_of
from thingwatch.learning.tables.profile import DataProfile
from thingwatch.learning.tables.report import report_of
from thingwatch.learning.tables.seen import SEEN, TrainingHashes
from thingwatch.learning.tables.settings import NetworkSettings
from thingwatch.learning.tables.setup import plan_for, profile_for, recipe_for
from thingwatch.models.card import DataFile, InputKind, ModelCard
from thingwatch.models.folder import HISTORY, REPORT, check_replaceable, new_model
from thingwatch.tables.reader.datasets import FLOWS
from thingwatch.tables.transforms.columns import FEATURE_VERSION

_ALWAYS = (
    "The scores hold for data like the training data. Rows far outside it are answered unknown."
)


def train_table(request: TrainRequest) -> None:
    recipe = recipe_for(request)
    check_replaceable(request.output)
    test = TableSet.at(request.test, request.labels, request.target) if request.test else None
    found = profile_for(request, recipe.settings)
    if request.epochs is not None and not isinstance(recipe.settings, NetworkSettings):
        found.warnings.append(f"--epochs does nothing for {request.recipe}; use --set trees=N.")
    with split_of(found, plan_for(request, recipe.settings), test) as parts:
        data = _data_files(found.tables)
        labels = request.labels and request.labels.read_bytes()
        identity = [asdict(request), data, test and _data_files(test), labels]
        with resume_folder(request.output, identity) as checkpoints:
            trained = fit_model(recipe, found, parts, request.seed, checkpoints, request.cluster)
            write_model(request, trained, found, parts, test, data)


def _data_files(tables: TableSet) -> list[DataFile]:
    return [DataFile.of(path, path.name) for path in tables.files]


def _seen(parts: DataSplit) -> TrainingHashes:
    training = parts.passes(None) if parts.passes else [parts.training]
    return TrainingHashes.of(rows.values for rows in chain(training, [parts.validation]))


def write_model(
    request: TrainRequest,
    trained: TrainedModel,
    found: DataProfile,
    parts: DataSplit,
    test: TableSet | None,
    data: list[DataFile],
) -> None:
    model, loaded_bytes = trained.model, 0
    files: dict[str, bytes] = {}
    history: list[dict[str, Any]] = []
    for member, learner in zip(model.spec.members, trained.learners, strict=True):
        made = learner.files()
        files |= {member.name + suffix: content for suffix, content in made.items()}
        loaded_bytes += len(made[".safetensors" if member.kind == "trees" else ".onnx"])
        history += [{"learner": member.name, **asdict(epoch)} for epoch in learner.history]
    outcome = measure(trained, found, parts, test, loaded_bytes)
    limits = [*outcome.metrics["warnings"], *found.dataset.limits, _ALWAYS]
    if deciding := listed(model.spec.clean_within):
        limits.append(
            f"One column is enough to tell benign from malicious here ({deciding}), which may "
            "reflect how the data was made. No row beyond its training values is called clean."
        )
    card = ModelCard(
        recipe=request.recipe,
        input_kind=InputKind.FLOW if found.dataset is FLOWS else InputKind.TABLE,
        feature_version=FEATURE_VERSION,
        preprocessing=model.spec.model_dump(),
        classes=list(model.classes),
        benign_classes=list(model.benign),
        thresholds=dict(model.thresholds),
        settings=trained.settings.model_dump(mode="json", exclude={"tensorboard"}),
        data=data,
        split=outcome.metrics["split"],
        seed=request.seed,
        limits=limits,
    )
    files[SEEN] = _seen(parts).to_bytes()
    files[REPORT] = report_of(card, trained, outcome).encode()
    files[HISTORY] = pl.DataFrame(history, infer_schema_length=None).write_csv().encode()
    with new_model(request.output, card, {"recipe": request.recipe} | outcome.metrics) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
