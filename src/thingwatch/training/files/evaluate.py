"""`evaluate` for files: a trained model on another corpus, read as `scan` would read it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thingwatch.core.text import counted
from thingwatch.evaluation.metrics import Scores, score
from thingwatch.features.intake import View
from thingwatch.inputs.corpus import list_corpus
from thingwatch.model.files import FileModel
from thingwatch.model.folder import ModelFolder
from thingwatch.pipeline.spread import spread
from thingwatch.training.files.dataset import read_dataset
from thingwatch.training.files.task import benign_classes, binary_names, class_numbers


def evaluate_files(model: ModelFolder, data: Sequence[Path]) -> Scores:
    """Of a corpus with a test part, only that."""
    runner, card = FileModel(model), model.card
    skipped: Counter[str] = Counter()
    entries = list_corpus(data, skipped)
    entries = [entry for entry in entries if entry.part == "test"] or entries
    names = sorted({entry.label for entry in entries})
    if card.settings.get("binary"):
        benign = [*benign_classes(names, ()), *card.preprocessing.get("benign_folders", ())]
        numbers = class_numbers(binary_names(names, benign), card.classes)
    else:
        numbers = class_numbers(names, card.classes)
    number_of = dict(zip(names, numbers, strict=True))
    files = read_dataset(entries, runner.intake, skipped)
    views = [
        View(pixels, numbers if runner.intake.whole_file else None)
        for pixels, numbers in zip(files.pixels, files.numbers, strict=True)
    ]
    predictions = list(spread(runner.predict, views))
    notes = [f"left out {counted(count, 'file')}: {why}" for why, count in files.skipped.items()]
    if unknown := sum(p.novelty > card.thresholds["novelty"] for p in predictions):
        notes.append(f"scan would call {counted(unknown, 'file')} unknown; here each has a class")
    truth = [number_of[entry.label] for entry in files.entries]
    probabilities = np.stack([prediction.probabilities for prediction in predictions])
    scores = score(truth, probabilities, card.classes, card.benign_classes)
    scores.notes += notes
    return scores
