import json
import re
from pathlib import Path

import pytest

import thingwatch
from tests.traffic.analyzers.fixtures import FIXTURES
from tests.traffic.analyzers.home import capture_of
from tests.traffic.scenes import DEVICE
from thingwatch.gateway.alerts.eve import eve_event
from thingwatch.gateway.alerts.words import headline
from thingwatch.traffic.analyzers.registry import ANALYZERS, RULES
from thingwatch.traffic.labels import LABELS


def test_each_rule_is_declared_once_and_has_a_fixture():
    declared = [rule.id for analyzer in ANALYZERS for rule in analyzer.rules]
    assert len(declared) == len(set(declared))
    assert set(FIXTURES) == set(RULES)
    for rule in RULES.values():
        assert LABELS[rule.label.name] is rule.label
        assert re.fullmatch(r"T\d{4}(\.\d{3})?", rule.technique)
        assert rule.label.victim_advice or not rule.has_victim
        assert set(rule.suppresses) <= set(RULES)


def test_no_two_labels_share_an_eve_signature():
    signatures = [label.signature + is_target for label in LABELS.values() for is_target in (0, 1)]
    assert len(signatures) == len(set(signatures))


def test_rules_suppress_one_another_in_no_circle():
    """In a circle, every account of a behaviour would go. Of a mutual pair, one always stays."""

    def beneath(rule, path):
        for other in RULES[rule].suppresses:
            if other == path[0]:
                assert len(path) == 2 or all(
                    path[0] in RULES[each].suppresses for each in path[1:]
                ), path
            elif other not in path:
                beneath(other, [*path, other])

    for rule in RULES:
        beneath(rule, [rule])


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[3] / "docs" / "detection.md").read_text()
    rows = set(re.findall(r"(?m)^\| `([\w-]+)` \| ([\w-]+) \| (T[\d.]+) \|", page))
    assert rows == {(rule.id, rule.label.name, rule.technique) for rule in RULES.values()}


@pytest.mark.parametrize("rule", FIXTURES)
def test_a_rule_holds_on_its_fixture_in_a_scan_and_in_a_watch(rule, chance, tmp_path):
    made, path = FIXTURES[rule](chance), tmp_path / "traffic"
    made, options = made if isinstance(made, tuple) else (made, {})
    path.write_bytes(made if isinstance(made, bytes) else capture_of(made))
    options = {name: make(tmp_path) for name, make in options.items()}
    results = list(thingwatch.watch(path, state=tmp_path / "state", **options))
    watched = [each for each in results if each.kind == "device"]
    (device,) = [each for each in watched if each.subject == DEVICE]
    assert device.verdict.is_finding
    assert rule in [item.rule for item in device.evidence]
    alerts = [each for each in results if each.kind == "incident"]
    assert any(alert.subject == DEVICE for alert in alerts)
    for alert in alerts:
        assert alert.label in json.dumps(eve_event(alert))
        assert alert.label in headline(alert)
    if not RULES[rule].is_anomaly:
        assert list(thingwatch.scan(path, **options)) == watched
