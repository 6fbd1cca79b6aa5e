import json

import numpy as np
import polars as pl
import pytest

from tests.tables.ciciot import ciciot_rows
from tests.tables.planted import planted, write
from thingwatch.core.errors import InputError
from thingwatch.learning import verbs
from thingwatch.scanning.scan import scan
from thingwatch.tables.reader import volmemlyzer
from thingwatch.tables.reader.datasets import CICIOT_39, MALMEM, UNSW_NB15

TREES = {"recipe": "boosted-trees", "settings": {"trees": 20}}


def malmem(rows=480):
    """Synthetic rows in the original 57 columns."""
    random = np.random.default_rng(0)
    kinds = ["Benign", "Trojan-Zeus", "Trojan-Scar", "Spyware-CWS"]
    kind = np.arange(rows) // 10 % 4
    values = random.normal(100, 1, (rows, 55)) + 5 * kind[:, None]
    names = [
        f"{kinds[k]}-{n // 10:032x}-{n % 10}.raw" if k else "Benign" for n, k in enumerate(kind)
    ]
    return pl.DataFrame(values, schema=volmemlyzer.FEATURES).with_columns(
        Category=pl.Series(names), Class=pl.Series(np.where(kind, "Malware", "Benign"))
    )


@pytest.mark.parametrize(
    ("target", "classes"),
    [
        (None, ["Benign", "Spyware", "Trojan"]),
        ("binary", ["Benign", "Malware"]),
        ("family", ["Benign", "CWS", "Scar", "Zeus"]),
    ],
)
def test_malmem_needs_no_flags(tmp_path, target, classes):
    found = verbs.audit(write(malmem(), tmp_path / "m.csv"), target=target)
    assert (found.dataset, list(found.classes)) == ("CIC-MalMem-2022", classes)
    assert (set(found.dropped_columns), found.group) == ({"Category", "Class"}, "malware sample")


@pytest.mark.parametrize("dataset", [CICIOT_39, MALMEM, UNSW_NB15], ids=lambda each: each.name)
def test_a_binary_label_is_read_however_it_is_spelled(dataset):
    labels = pl.DataFrame({"label": ["0", "0.0", "FALSE", "Normal", "BenignTraffic", "1.0", "DoS"]})
    read = labels.select(dataset.targets["binary"][0].build(pl.col("label"))).to_series()
    assert read.is_in(["Benign", "Normal"]).to_list() == [True] * 5 + [False] * 2


def test_an_exact_column_name_beats_a_grouping(tmp_path):
    frame = malmem().with_columns(category=pl.Series(["a", "b"] * 240))
    assert list(verbs.audit(write(frame, tmp_path / "m.csv"), target="category").classes) == [
        "a",
        "b",
    ]


def test_a_model_of_the_38_columns_scans_volmemlyzer_3(tmp_path):
    rows = write(malmem(), tmp_path / "m.csv")
    verbs.train(rows, tmp_path / "all", **TREES)
    verbs.train(rows, tmp_path / "38", recipe="boosted-trees", settings={"columns": "volmemlyzer3"})
    renamed = {old: new for new, old in volmemlyzer._RENAMED.items()}
    new = malmem()[[0, 10]].select(
        pl.Series("image_name", ["a.raw", "b.raw"]),
        *(
            pl.col(old).alias(f"features.{renamed.get(old, old)}")
            for old in volmemlyzer.CARRIED_OVER
        ),
        pl.lit(9999).alias("features.malfind.uniqueInjections"),
    )
    output = tmp_path / "v3.csv"
    output.write_text(new.head(1).write_csv() + new.tail(1).write_csv())
    verdicts = [(row.subject, row.verdict) for row in scan(output, model=tmp_path / "38")]
    assert verdicts == [("a.raw", "clean"), ("b.raw", "malicious")]
    (refusal,) = scan(output, model=tmp_path / "all")
    assert "lacks 17 needed columns" in refusal.evidence[0].summary
    assert "malfind.protection" in refusal.evidence[0].summary


@pytest.mark.parametrize(("target", "classes"), [(None, 8), ("binary", 2), ("family", 34)])
def test_ciciot_with_46_features(tmp_path, target, classes):
    frame = ciciot_rows(1500, seed=0)
    write(frame.head(700), tmp_path / "part-0.csv")
    write(frame.tail(800).with_columns(pl.col("label").str.to_uppercase()), tmp_path / "part-1.csv")
    (tmp_path / "README.txt").write_text("Columns, in order: a, b")
    found = verbs.audit(tmp_path, target=target)
    assert (len(found.classes), found.benign_classes) == (classes, ["Benign"])
    assert set(found.dropped_columns) == {"IAT", "Number", "Weight", "label"}


def test_the_ciciot_networks_learn_from_the_46_feature_layout(tmp_path):
    rows = ciciot_rows(12_000, seed=0).filter(pl.col("label").is_in(["BenignTraffic", "XSS"]))
    recipes = ["dnn", "lstm", "multiscale-cnn"]
    quick = {"batch_size": 32, "learning_rate": 0.003}
    found = verbs.compare(
        write(rows, tmp_path / "c.csv"), recipes, folds=2, epochs=8, settings=quick
    )
    assert all(found.estimate(name, "accuracy").mean > 0.65 for name in recipes)


def test_ciciot_with_39_features_takes_labels_from_file_names(tmp_path):
    frame = (
        ciciot_rows(300, seed=0)
        .drop("label", "Srate", "Radius")
        .rename({"Duration": "Time_To_Live"})
    )
    names = ("BenignTraffic1", "DDoS-SYN_Flood", "DDoS-SYN_Flood12")
    for name, part in zip(names, frame.iter_slices(100), strict=True):
        write(part, tmp_path / f"{name}.pcap.csv")
    found = verbs.audit(tmp_path, target="family")
    assert found.classes == {"Benign": 100, "DDoS-SYN_Flood": 200}
    assert "IAT" in found.features


@pytest.mark.parametrize("renamed", [False, True])
def test_the_leaky_copy_of_malmem_loses_its_helpers(data, tmp_path, renamed):
    frame = pl.read_csv(
        data / "cic-malmem-2022/as-found/with-leaky-helper-columns.csv", infer_schema=False
    )
    name = {old: f"c{place}" if renamed else old for place, old in enumerate(frame.columns)}
    path = write(frame.rename(name), tmp_path / "m.csv")
    helpers = [
        "Category",
        "Class",
        "category_name",
        "unique_file_id",
        "category_name_encoded",
        "group_id",
    ]
    metrics = verbs.train(path, tmp_path / "model", target=name["category"], **TREES)
    leaks = {
        column for column, why in metrics["dropped_columns"].items() if "same value" not in why
    }
    assert leaks == {name[helper] for helper in helpers}
    assert metrics["split"]["group"]
    assert metrics["test"]["accuracy"] < 0.95
    assert name["svcscan.nservices"] in verbs.audit(path, target=name["Class"]).strong_columns


@pytest.mark.parametrize("name", ["unsw-nb15", "cic-malmem-2022/malmem-37655.csv.gz", "ciciot2023"])
def test_the_public_files_hold_no_rounded_copies(data, name):
    assert not any("duplicates" in warning for warning in verbs.audit(data / name).warnings)


def test_the_public_files_are_recognised(data):
    unsw = verbs.audit(data / "unsw-nb15")
    assert (unsw.read, list(unsw.classes)) == (82332, ["Attack", "Normal"])
    assert set(unsw.dropped_columns) == {"id", "attack_cat", "label"}
    assert len(verbs.audit(data / "ciciot2023").classes) == 3
    assert (
        len(verbs.audit(data / "cic-malmem-2022/malmem-37655.csv.gz", target="family").classes)
        == 16
    )
    for layout in ("csv", "pipe", "zeek"):
        flows = verbs.audit(data / "iot23" / layout)
        assert (list(flows.classes), flows.group) == (["benign", "malicious"], "capture")
    with pytest.raises(InputError, match="no header"):
        verbs.audit(data / "cic-malmem-2022/as-found/no-header.csv")


def test_a_malmem_model_reads_volmemlyzer_1_and_knows_its_machine(data, tmp_path):
    folder = data / "cic-malmem-2022"
    verbs.train(folder / "original-layout-2869.csv", tmp_path / "model", **TREES)
    verdicts = list(scan(folder / "as-found/volmemlyzer-v1-output.csv", model=tmp_path / "model"))
    assert len(verdicts) == 150
    assert all(row.subject.endswith(".raw") and row.verdict != "clean" for row in verdicts)
    benign = pl.read_csv(folder / "original-layout-2869.csv", infer_schema_length=None).head(200)
    other = benign.with_columns(pl.col("svcscan.nservices") + 200, pl.col("modules.nmodules") + 40)
    unlike = scan(write(other, tmp_path / "other.csv"), model=tmp_path / "model")
    assert {row.verdict for row in unlike} == {"unknown"}


def test_the_researchers_guide_runs_on_rows_in_the_layout_of_unsw_nb15(run_page, tmp_path):
    for seed, part in enumerate(("training", "testing")):
        rows = planted(150, seed=seed).with_row_index("id", offset=1)
        rows = rows.rename({"size": "sbytes", "count": "dbytes", "noise": "sload"}).with_columns(
            **dict.fromkeys(("dload", "stcpb", "synack"), pl.col("rate")),
            attack_cat=pl.col("label").replace({"benign": "Normal"}),
            label=(pl.col("label") != "benign").cast(int),
        )
        write(rows, tmp_path / f"UNSW_NB15_{part}-set.csv")
    run_page("docs/researchers.md")
    metrics = json.loads((tmp_path / "model/metrics.json").read_text())
    assert (metrics["dataset"], metrics["test"]["rows"]) == ("UNSW-NB15", 150)
    assert set(metrics["dropped_columns"]) == {"id", "attack_cat", "label"}
