"""One epoch of `multiscale-cnn` and `wrn`, beside a plain float32 loop with a DataLoader.

    OMP_NUM_THREADS=1 python -m benchmarks.tables.epochs DATA_FOLDER

Both sides train the same architecture on the same rows of binary UNSW-NB15.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.tables.runs import RESULTS, UNSW
from thingwatch.evaluation.tables.parts import Plan, parts_of
from thingwatch.evaluation.tables.survey import Choices, survey
from thingwatch.inputs.tables.labelled import Tables
from thingwatch.training import loop
from thingwatch.training.examples import TensorExamples
from thingwatch.training.networks import ciciot, wide_residual
from thingwatch.training.networks.dropout import Dropout
from thingwatch.training.settings import Schedule

TRAINING_ROWS, CHECKED_ROWS = 12_800, 4096


class PlainMultiscale(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv1d(1, 64, k, padding="same") for k in (3, 5, 11))
        self.rest = nn.Sequential(
            *(nn.Conv1d(64, 72, 7), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()),
            *(nn.Linear(72 * ((3 * inputs - 6) // 2), 256), nn.ReLU(), nn.Dropout(0.2)),
            nn.Linear(256, 1),
        )

    def forward(self, rows: Tensor) -> Tensor:
        return self.rest(torch.cat([branch(rows[:, None]).relu() for branch in self.branches], 2))


def plain_wrn(inputs: int) -> nn.Module:
    network = wide_residual.wrn(inputs, 2)
    for layer in network.modules():
        if isinstance(layer, Dropout):
            layer.__class__ = nn.Dropout
    return network


def plain_epoch(network: nn.Module, rows: TensorExamples, batch: int) -> None:
    optimizer = torch.optim.Adam(network.parameters())
    for inputs, targets in DataLoader(TensorDataset(rows.inputs, rows.targets), batch, True):
        optimizer.zero_grad()
        logits = network(inputs)[:, 0]
        functional.binary_cross_entropy_with_logits(logits, targets.float()).backward()
        optimizer.step()


def our_epoch(network: nn.Module, rows: TensorExamples, batch: int) -> None:
    few = TensorExamples(rows.inputs[:batch], rows.targets[:batch])
    loop.fit(network, rows, few, Schedule(epochs=1, batch_size=batch), seed=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    found = survey(Tables.at([parser.parse_args().data / UNSW]), Choices())
    with parts_of(found, Plan(test_share=0.2, validation_share=0.2, seed=0)) as parts:
        values, labels = torch.tensor(parts.training.values), torch.tensor(parts.training.labels)
    values = (values - values.mean(0)) / values.std(0)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    training, checked = (
        TensorExamples(values[rows], labels[rows])
        for rows in (order[:TRAINING_ROWS], order[-CHECKED_ROWS:])
    )
    width = values.shape[1]
    torch.optim.Adam([nn.Parameter(torch.zeros(1))])  # its first use imports for a second
    results: dict[str, dict[str, float]] = {}
    for name, batch, ours, plain in (
        ("multiscale-cnn", 64, ciciot.multiscale_cnn(width, 2), PlainMultiscale(width)),
        ("wrn", 128, wide_residual.wrn(width, 2), plain_wrn(width)),
    ):
        results[name] = {}
        for side, network, epoch in (("ours", ours, our_epoch), ("peer", plain, plain_epoch)):
            started = time.process_time()
            epoch(network, training, batch)
            results[name][side] = round(time.process_time() - started, 2)
            predicted = loop.predict(network, checked, Schedule()).argmax(1)
            accuracy = (predicted == checked.targets.numpy()).mean()
            results[name][f"{side}_accuracy"] = round(float(accuracy), 4)
        print(name, results[name], flush=True)
    (RESULTS / "epochs.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
