"""`thingwatch train` on traffic: the device detector, as a model folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thingwatch.core.errors import InputError, UsageError
from thingwatch.learning import plots
from thingwatch.learning.metrics import Scores
from thingwatch.learning.recipes.traffic import DetectorSettings
from thingwatch.learning.report import ReportSection, ReportTable, render, score_sections
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.traffic.evaluate import add_scores, require_windows
from thingwatch.learning.traffic.examples import (
    CLASSES,
    Recording,
    read_recordings,
    synthetic_examples,
)
from thingwatch.learning.traffic.fit import Fitted, Synthetic, fit_detector
from thingwatch.learning.trees import forest_of, forest_to_onnx
from thingwatch.models.card import DataFile, InputKind, ModelCard
from thingwatch.models.folder import REPORT, check_replaceable, new_model
from thingwatch.traffic.analyzers.windows.features import FEATURE_VERSION
from thingwatch.traffic.analyzers.windows.models import WINDOW_MODELS
from thingwatch.traffic.readers.labels import BENIGN

MOST_FOLDS = 20
NEVER_USED = {
    "ts": "a time identifies the capture; only the gaps between flows are used",
    "uid": "it identifies the row",
    "id.orig_h, id.resp_h": "they identify the capture; only counts of hosts are used",
    "id.orig_p, id.resp_p": "malware changes ports freely; only counts of ports are used",
    "service": "captures do not have it",
    "orig_l2_addr, resp_l2_addr": "they identify the device",
}
LIMITS = [
    "Most training windows are synthetic: attacks and hard benign cases. No score counts them.",
    "It learns c2 and flood. Scans and password guessing are found by fixed rules beside it.",
    "c2 means retrying an outside TCP endpoint that fails. One that works looks like a cloud.",
    "The scores are of windows. A device's verdict gathers many of them.",
]


def detector_settings(request: TrainRequest) -> DetectorSettings:
    if request.target or request.group or request.keep:
        raise UsageError(
            "--target, --group and --keep name columns; traffic is labelled by --labels"
        )
    rounds = {"trees": request.epochs} if request.epochs else {}
    return DetectorSettings().overridden({**request.settings, **rounds})


def train_detector(request: TrainRequest) -> None:
    settings = detector_settings(request)
    check_replaceable(request.output)
    recordings = read_recordings(request.data, request.labels)
    tests = read_recordings(request.test, request.labels)
    files = [_data_file(recording.path) for recording in recordings]
    refuse_shared(recordings, tests)
    synthetic = synthetic_examples(settings.synthetic_draws, request.seed)
    fitted = fit_detector(recordings, synthetic, settings, request.seed)
    scores = Scores(CLASSES, [BENIGN])
    if tests:
        add_scores(scores, fitted.model, tests)
    else:
        _cross_validate(scores, recordings, synthetic, settings, request.seed)
    require_windows(scores)
    split = _split(fitted, synthetic, tested=bool(tests))
    card = ModelCard(
        recipe="boosted-trees",
        input_kind=InputKind.TRAFFIC,
        feature_version=FEATURE_VERSION,
        preprocessing=dict(fitted.model.features),
        classes=list(CLASSES),
        benign_classes=[BENIGN],
        thresholds=dict(fitted.model.thresholds),
        settings=settings.model_dump(),
        data=files + ([_data_file(request.labels)] if request.labels else []),
        split=split,
        seed=request.seed,
        limits=LIMITS,
    )
    metrics = {
        "test": scores.metrics(),
        "split": split,
        "dropped_columns": NEVER_USED,
        "warnings": _untested(scores),
    }
    with new_model(request.output, card, metrics) as draft:
        for name, booster in fitted.boosters.items():
            (draft / f"{name}.onnx").write_bytes(forest_to_onnx(forest_of(booster)))
        (draft / REPORT).write_text(_report(card, fitted, scores), encoding="utf-8")


def refuse_shared(training: Sequence[Recording], tests: Sequence[Recording]) -> None:
    tested = {_data_file(test.path).sha256 for test in tests}
    if tested and (shared := tested & {_data_file(each.path).sha256 for each in training}):
        raise InputError(f"{len(shared)} of the --test files are also training files")


def _cross_validate(
    scores: Scores,
    recordings: Sequence[Recording],
    synthetic: Synthetic,
    settings: DetectorSettings,
    seed: int,
) -> None:
    groups = sorted({recording.group for recording in recordings})
    for fold in range(min(MOST_FOLDS, len(groups))):
        held = set(groups[fold::MOST_FOLDS])
        rest = [recording for recording in recordings if recording.group not in held]
        model = fit_detector(rest, synthetic, settings, seed).model
        add_scores(
            scores, model, (recording for recording in recordings if recording.group in held)
        )


def _untested(scores: Scores) -> list[str]:
    absent = [name for name, row in zip(CLASSES, scores.confusion, strict=True) if not row.any()]
    return [f"no real window is {name}, so the scores say nothing of that class" for name in absent]


def _data_file(path: Path) -> DataFile:
    return DataFile.of(path, f"{path.resolve().parent.name}/{path.name}")


def _split(fitted: Fitted, synthetic: Synthetic, tested: bool) -> dict[str, Any]:
    windows = {}
    for head in WINDOW_MODELS:
        real = [recording.examples(head)[1] for recording in fitted.training]
        windows[head.name] = {
            "real": sum(map(len, real)),
            "real attacks": int(sum(is_attack.sum() for is_attack in real)),
            "synthetic": len(synthetic[head.name][1]),
            "synthetic attacks": int(synthetic[head.name][1].sum()),
        }
    return {
        "method": "the given test files"
        if tested
        else "each group left out of training and thresholds in turn",
        "training_groups": sorted({recording.group for recording in fitted.training}),
        "threshold_groups": sorted({recording.group for recording in fitted.calibration}),
        "threshold_device_days": round(sum(each.device_days for each in fitted.calibration), 3),
        "training_windows": windows,
    }


def _report(card: ModelCard, fitted: Fitted, scores: Scores) -> str:
    split, windows = card.split, card.split["training_windows"]
    facts = {
        "Tested on": split["method"],
        "Trained on": ", ".join(split["training_groups"]),
        "Thresholds set on": ", ".join(split["threshold_groups"]) or "nothing: no benign group",
        "Device-days behind the thresholds": split["threshold_device_days"],
    }
    counts = [[name, *row.values()] for name, row in windows.items()]
    gains = [
        plots.bars(
            f"What {name} relies on",
            dict(zip(booster.feature_name(), booster.feature_importance("gain"), strict=True)),
            "gain",
        )
        for name, booster in fitted.boosters.items()
    ]
    sections = [
        ReportSection(
            "Data",
            [ReportTable.of(facts), ReportTable(["Head", *windows[WINDOW_MODELS[0].name]], counts)],
        ),
        *score_sections(scores, "Scores on real windows"),
        ReportSection(
            "Model",
            [
                ReportTable.of(card.thresholds),
                *gains,
                ReportTable.of(NEVER_USED, ["Never used", "Why"]),
            ],
        ),
    ]
    return render("Device detector", sections, _untested(scores) + card.limits)
