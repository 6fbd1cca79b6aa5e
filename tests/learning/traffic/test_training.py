import json
import shutil

import numpy as np
import pytest

import thingwatch
from tests.traffic import scenes
from tests.traffic.packets import capture
from tests.traffic.scenes import DEVICE, made
from thingwatch.core.errors import InputError, ModelError
from thingwatch.learning.recipes.traffic import DetectorSettings
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.traffic.evaluate import evaluate_detector
from thingwatch.learning.traffic.examples import read_recordings, synthetic_examples
from thingwatch.learning.traffic.fit import fit_detector
from thingwatch.learning.traffic.train import train_detector
from thingwatch.models.folder import SHIPPED, open_model
from thingwatch.traffic.analyzers.windows.models import WINDOW_MODELS, load_traffic_model

SETTINGS = {"synthetic_draws": 60, "trees": 100}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    for folder, chosen in {
        "benign": (scenes.camera_video, scenes.outage, scenes.ntp_pool),
        "ddos": (scenes.syn_flood, scenes.ping_flood),
        "c2": (scenes.calling_a_dead_controller,),
    }.items():
        (root / folder).mkdir()
        for scene in chosen:
            (root / folder / f"{scene.__name__}.pcap").write_bytes(capture(made(scene)))
    return root


@pytest.fixture(scope="module")
def model(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train_detector(TrainRequest(data=(corpus,), output=folder, settings=SETTINGS))
    return folder


def test_a_trained_detector_scans_and_its_card_is_honest(model, corpus):
    (verdict,) = thingwatch.scan(corpus / "ddos" / "syn_flood.pcap", model=model)
    assert (verdict.subject, verdict.label) == (DEVICE, "flood")
    card = open_model(model).card
    assert card.split["threshold_groups"]
    assert not set(card.split["threshold_groups"]) & set(card.split["training_groups"])
    tested = json.loads((model / "metrics.json").read_text())["test"]
    assert tested["rows"] == evaluate_detector(open_model(model), [corpus], None).metrics()["rows"]
    assert tested["per_class"]["flood"]["recall"] > 0.5


def test_the_exported_heads_score_as_the_trained_ones(model, corpus):
    synthetic = synthetic_examples(SETTINGS["synthetic_draws"], 0)
    fitted = fit_detector(
        read_recordings([corpus], None), synthetic, DetectorSettings(**SETTINGS), 0
    )
    exported = load_traffic_model(open_model(model))
    for head in WINDOW_MODELS:
        windows, _ = synthetic[head.name]
        assert np.allclose(
            exported.score(head, windows), fitted.model.score(head, windows), atol=1e-4
        )


def test_a_benign_device_that_scores_high_raises_the_thresholds(tmp_path):
    (tmp_path / "benign").mkdir()
    (tmp_path / "benign" / "a.pcap").write_bytes(capture(made(scenes.calling_a_dead_controller)))
    fitted = fit_detector(
        read_recordings([tmp_path], None),
        synthetic_examples(60, 0),
        DetectorSettings(**SETTINGS),
        0,
    )
    assert fitted.model.thresholds["c2.suspicious"] > 0.6
    assert fitted.model.thresholds["pair-flood.suspicious"] == 0.5


def test_scores_on_one_class_alone_come_with_a_warning(corpus, tmp_path):
    train_detector(TrainRequest(data=(corpus / "benign",), output=tmp_path, settings=SETTINGS))
    warnings = json.loads((tmp_path / "metrics.json").read_text())["warnings"]
    assert [warning.split()[4] for warning in warnings] == ["c2,", "flood,"]


def test_labels_that_name_no_behaviour_are_refused(corpus, tmp_path):
    shutil.copytree(corpus / "ddos", tmp_path / "data" / "tuesday")
    with pytest.raises(InputError, match="--labels"):
        train_detector(
            TrainRequest(data=(tmp_path / "data",), output=tmp_path / "m", settings=SETTINGS)
        )
    assert not (tmp_path / "m").exists()


def test_the_shipped_model_is_small_and_says_that_it_used_synthetic_flows():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 2_000_000
    assert any("synthetic" in limit for limit in open_model(SHIPPED).card.limits)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "not a model folder"),
        (lambda folder: (folder / "model.json").write_text("{"), "not JSON"),
        (lambda folder: (folder / "model.json").write_text('{"format_version": 99}'), "upgrade"),
        (lambda folder: (folder / "c2.onnx").unlink(), "c2.onnx is missing"),
        (lambda folder: (folder / "pair-flood.onnx").write_text("x"), "cannot be loaded"),
        (
            lambda folder: [
                (folder / "c2.onnx").unlink(),
                (folder / "c2.onnx").symlink_to(SHIPPED / "c2.onnx"),
            ],
            "outside",
        ),
    ],
)
def test_a_damaged_model_folder_is_refused(corpus, tmp_path, damage, message):
    damage(shutil.copytree(SHIPPED, tmp_path / "model"))
    with pytest.raises(ModelError, match=message):
        list(thingwatch.scan(corpus / "ddos", model=tmp_path / "model"))
