"""Device verdicts on public data, each capture judged by a model that never saw its group.

    python benchmarks/detection.py DATA

Data that may train the shipped model is left out one group at a time: a capture, or all devices of
one maker. Thresholds come from other benign groups. The rest is judged by the shipped model.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from thingwatch.core.source import open_source, walk
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import Status
from thingwatch.learning.recipes.traffic import DetectorSettings
from thingwatch.learning.traffic.examples import read_recordings, synthetic_examples
from thingwatch.learning.traffic.fit import fit_detector
from thingwatch.models.folder import SHIPPED, open_model
from thingwatch.traffic.analyzers.windows.models import load_traffic_model
from thingwatch.traffic.engine import Engine
from thingwatch.traffic.readers.sources import most_flows, read_batches

LABELS = Path(__file__).parents[1] / "models" / "labels.toml"
TRAINABLE = ("iot23/csv", "traffic/benign/iot-sentinel", "traffic/attack/stopddos")
NEVER_TRAINED = ("traffic/attack/scans", "traffic/mqttset", "traffic/benign/fit-iot-2021")
BENIGN_SETS = ("Honeypot", "iot-sentinel", "fit-iot-2021")


def verdicts_of(model, path):
    with open_source(path) as source:
        engine = Engine(model, most_flows=most_flows(source))
        for batch in read_batches(source, Summary()):
            engine.add(batch)
    return engine.verdicts(path.name, Summary())


def left_out(data, seed):
    settings = DetectorSettings()
    recordings = read_recordings([data / folder for folder in TRAINABLE], LABELS)
    synthetic = synthetic_examples(settings.synthetic_draws, seed)
    for group in sorted({recording.group for recording in recordings}):
        rest = [recording for recording in recordings if recording.group != group]
        model = fit_detector(rest, synthetic, settings, seed).model
        for recording in recordings:
            if recording.group == group:
                yield recording.path, verdicts_of(model, recording.path)


def never_trained(data):
    model = load_traffic_model(open_model(SHIPPED))
    for name in walk(data / folder for folder in NEVER_TRAINED):
        yield Path(name), verdicts_of(model, Path(name))


def report(results):
    benign = defaultdict(Counter)
    print("| Capture | Device | Verdict | Label | First evidence |\n|---|---|---|---|---|")
    for path, verdicts in results:
        findings = [verdict for verdict in verdicts if verdict.verdict.is_finding]
        for found in findings:
            cells = (found.subject, found.verdict, found.label, found.evidence[0].summary)
            print(f"| {path.parent.name}/{path.name} | {' | '.join(cells)} |")
        if name := next((name for name in BENIGN_SETS if name in str(path)), None):
            seconds = sum((each.last_seen - each.first_seen).total_seconds() for each in verdicts)
            benign[name].update(found.verdict for found in findings)
            benign[name].update(captures=1, devices=len(verdicts), days=seconds / 86400)
        elif not findings:
            print(f"| {path.parent.name}/{path.name} | | nothing found | | |")
    print(
        "\n| Benign set | Captures | Devices | Device-days | Malicious or attacked | Suspicious |"
    )
    print("|---|---|---|---|---|---|")
    for name, n in benign.items():
        grave = n[Status.MALICIOUS] + n[Status.ATTACKED]
        sizes = f"{n['captures']} | {n['devices']} | {n['days']:.1f}"
        print(f"| {name} | {sizes} | {grave} | {n[Status.SUSPICIOUS]} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trainable-only", action="store_true", help="for use while developing")
    given = parser.parse_args()
    report(
        [
            *left_out(given.data, given.seed),
            *([] if given.trainable_only else never_trained(given.data)),
        ]
    )
