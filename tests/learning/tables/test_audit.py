import numpy as np
import polars as pl
import pytest

from tests.tables.planted import planted, write
from thingwatch.core.errors import InputError, UsageError
from thingwatch.learning.verbs import audit

ROWS = 900
FRAME = planted(ROWS)
CLASS = FRAME["label"].rank("dense").to_numpy().astype(int) - 1
RANDOM = np.random.default_rng(1)
FAMILY = CLASS * 4 + RANDOM.integers(4, size=ROWS)
SAMPLE = CLASS * 100 + RANDOM.integers(30, size=ROWS)

LEAKS = {
    "copy": (CLASS * 7.5, "copy of the target"),
    "coarser copy": (np.where(CLASS == 0, "good", "bad"), "coarser copy"),
    "finer copy": ([f"family {number}" for number in FAMILY], "names the label"),
    "code": (RANDOM.permutation(12)[FAMILY], "a code"),
    "counter": (np.arange(ROWS) * 3 + 50, "numbers the rows"),
    "shuffled counter": (RANDOM.permutation(3 * ROWS)[:ROWS], "numbers the rows"),
    "hash": ([RANDOM.bytes(8).hex() + "x" for _ in CLASS], "identifies the row"),
    "name of malicious rows": (
        [f"d{n}" if c else "-" for n, c in enumerate(CLASS)],
        "some classes",
    ),
    "number of malicious rows": (np.where(CLASS, RANDOM.random(ROWS), np.nan), "some classes"),
    "address": ([f"10.0.0.{n}" for n in RANDOM.integers(9, size=ROWS)], "addresses"),
    "date": ([f"2024-05-0{n + 1}" for n in RANDOM.integers(9, size=ROWS)], "dates"),
    "timestamp": (1.7e9 + RANDOM.random(ROWS) * 1e5, "timestamps"),
    "copy with gaps": (np.where(np.arange(ROWS) % 50, CLASS > 0, np.nan), "coarser copy"),
    "copy with slips": (np.where(np.arange(ROWS) < 3, (CLASS + 1) % 3, CLASS), "copy"),
    "copy in any case": (np.where(CLASS, np.where(FAMILY % 2, "bad", "BAD"), "ok"), "coarser copy"),
    "code in class order": (FAMILY, "a code"),
    "stepped counter, twice": (RANDOM.permutation(ROWS) // 2 * 10, "numbers the rows"),
    "constant": (np.ones(ROWS), "same value"),
}
MEASUREMENTS = {
    "perfect real number": CLASS + RANDOM.random(ROWS) / 2,
    "perfect count": 385 + 4 * CLASS + RANDOM.integers(3, size=ROWS),
    "nearly perfect flag": (CLASS > 0) ^ (RANDOM.random(ROWS) < 0.02),
    "rare flag": (np.arange(ROWS) == 5).astype(int),
    "large counts": RANDOM.integers(10**8, size=ROWS),
    "sorted sizes": np.sort(RANDOM.lognormal(14, 1, ROWS).astype(int)),
    "versions": RANDOM.choice(["1.2.10", "2.0.11", "1.12.30"], ROWS),
    "sorted values": np.sort(RANDOM.integers(500, size=ROWS)),
}


def audited(tmp_path, frame, **options):
    return audit(write(frame, tmp_path / "t.csv"), **options)


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_goes_whatever_its_name(tmp_path, kind):
    values, reason = LEAKS[kind]
    dropped = audited(tmp_path, FRAME.with_columns(x=pl.Series(values))).dropped_columns
    assert list(dropped) == ["x"]
    assert reason in dropped["x"]


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_a_measurement_stays_however_strong(tmp_path, kind):
    found = audited(tmp_path, FRAME.with_columns(x=pl.Series(MEASUREMENTS[kind])))
    assert found.dropped_columns == {}
    assert ("x" in found.strong_columns) == kind.startswith("perfect")


@pytest.mark.parametrize("kind", ["rising time", "shuffled sparse ids"])
def test_the_order_of_a_table_sorted_by_class_goes_as_a_guess(tmp_path, kind):
    rising = np.cumsum(np.random.default_rng(2).random(ROWS) + 0.01)
    frame = FRAME.sort("label").with_columns(x=rising)
    if kind == "shuffled sparse ids":
        frame = frame.with_columns(x=(rising * 1000).round()).sort("noise")
    found = audited(tmp_path, frame)
    assert list(found.dropped_columns) == ["x"]
    assert "Left out on a guess: x." in found.warnings[0]


@pytest.mark.parametrize(
    ("name", "turns", "goes"),
    [
        ("frame.time_relative", 1, True),
        ("StartTime", 1, True),
        ("x", 3, True),
        ("x", 1, False),
        ("response_time", 1, False),
    ],
)
def test_a_time_in_shuffled_rows_goes_by_its_name_or_its_turns(tmp_path, name, turns, goes):
    random = np.random.default_rng(3)
    time = 60 * (3 * random.integers(turns, size=ROWS) + CLASS + random.random(ROWS))
    found = audited(tmp_path, FRAME.with_columns(pl.Series(name, time)))
    assert (name in found.dropped_columns, name in found.strong_columns) == (goes, not goes)


@pytest.mark.parametrize(
    ("name", "kind"), [("mem_bytes", "timestamp"), ("ipTTL", "code"), ("curl version", "address")]
)
def test_a_guess_gives_way_to_the_name_of_a_measurement(tmp_path, name, kind):
    frame = FRAME.with_columns(pl.Series(name, LEAKS[kind][0]), size=CLASS)
    assert list(audited(tmp_path, frame).dropped_columns) == ["size"]


def test_groups_are_matched_in_any_case(tmp_path):
    hosts = [f"{'Cam' if place % 2 else 'cam'}{number}" for place, number in enumerate(CLASS)]
    found = audited(tmp_path, FRAME.with_columns(host=pl.Series(hosts)), group="host")
    (warning,) = found.warnings
    assert warning.startswith("train cannot split")
    assert "grouped by host" in warning
    lower = FRAME.with_columns(host=pl.Series(hosts).str.to_lowercase())
    assert audited(tmp_path, lower, group="host").warnings == [warning]


def test_true_and_one_are_one_class(tmp_path):
    found = audited(tmp_path, FRAME.with_columns(label=np.array(["FALSE", "TRUE", "1"])[CLASS]))
    assert (len(found.classes), found.benign_classes) == (2, ["FALSE"])


def test_repeated_rows_do_not_make_leaks_of_measurements(tmp_path):
    found = audited(tmp_path, pl.concat([FRAME] * 4))
    assert (found.dropped_columns, found.duplicates) == ({}, 3 * ROWS)


def test_a_column_of_samples_becomes_the_groups(tmp_path):
    found = audited(tmp_path, FRAME.with_columns(x=pl.Series([f"s{n}" for n in SAMPLE])))
    assert found.group == "x"
    assert "names the label" in found.dropped_columns["x"]


@pytest.mark.parametrize("for_benign", ["Benign", None])
@pytest.mark.parametrize(("values", "group"), [(200, "x"), (24, None)])
def test_samples_become_the_groups_though_benign_rows_name_none(
    tmp_path, for_benign, values, group
):
    numbers = np.random.default_rng(4).integers(values // 2, size=ROWS)
    names = [f"s{c}-{n}" if c else for_benign for c, n in zip(CLASS, numbers, strict=True)]
    found = audited(tmp_path, FRAME.with_columns(x=pl.Series(names)))
    assert (found.group, list(found.dropped_columns), found.warnings) == (group, ["x"], [])


@pytest.mark.parametrize(
    ("name", "kind"), [("first_pkts_time", "timestamp"), ("version", "code"), ("version", "date")]
)
def test_a_measure_in_the_name_saves_no_other_leak(tmp_path, name, kind):
    frame = FRAME.with_columns(pl.Series(name, LEAKS[kind][0]))
    assert list(audited(tmp_path, frame).dropped_columns) == [name]


def test_keep_puts_a_leak_back_with_a_warning(tmp_path):
    found = audited(tmp_path, FRAME.with_columns(x=CLASS), keep="x")
    assert "x" in found.features
    assert "x was put back with --keep" in found.warnings[0]


def test_labels_in_any_case_and_spacing_are_one_class(tmp_path):
    shouted = pl.when(pl.int_range(ROWS) % 5 == 0).then(" " + pl.col("label").str.to_uppercase())
    found = audited(tmp_path, FRAME.with_columns(label=shouted.otherwise("label")))
    assert found.classes == dict(FRAME["label"].value_counts().iter_rows())
    assert found.benign_classes == ["benign"]


def test_text_that_first_appears_late_is_still_text(tmp_path):
    frame = planted(9000).with_columns(late=pl.when(pl.int_range(9000) > 8000).then("proto"))
    found = audited(tmp_path, frame)
    assert "late" in found.features
    assert found.skipped == {}


def test_beyond_memory_the_counts_are_still_exact(tmp_path):
    lone = pl.int_range(2 * ROWS) % ROWS == 7
    frame = pl.concat([FRAME, FRAME.with_columns(label=pl.lit("scan"))]).with_columns(
        x=lone.cast(int)
    )
    whole, streamed = (audited(tmp_path, frame, settings={"max_rows": n}) for n in (9999, 150))
    assert streamed.sampled_rows <= 150
    for field in ("classes", "duplicates", "conflicting_duplicates", "dropped_columns"):
        assert getattr(streamed, field) == getattr(whole, field)
    assert whole.conflicting_duplicates == (FRAME["label"] != "scan").sum()


@pytest.mark.parametrize(
    ("frame", "options", "error", "message"),
    [
        (FRAME.rename({"label": "kind"}), {}, InputError, "--target"),
        (FRAME, {"target": "kind"}, InputError, "no column 'kind'"),
        (FRAME, {"target": "noise"}, UsageError, "not a class"),
        (FRAME, {"group": "host"}, InputError, "no column 'host'"),
        (FRAME, {"keep": "label"}, UsageError, "is the target"),
        (FRAME, {"keep": "host"}, UsageError, "--keep names host"),
        (FRAME, {"benign": "fine"}, UsageError, "the classes are benign, flood, scan"),
        (FRAME.filter(label="scan"), {}, InputError, "one class only"),
        (FRAME, {"settings": {"columns": "volmemlyzer3"}}, UsageError, "none of the columns"),
        (FRAME.clear(), {}, InputError, "no rows"),
        (FRAME.select("label", x="label"), {}, InputError, "no column is left"),
    ],
)
def test_faults_are_named(tmp_path, frame, options, error, message):
    with pytest.raises(error, match=message):
        audited(tmp_path, frame, **options)


def with_rare_classes(**columns):
    """FRAME, with twelve rows each of two more attacks. Columns are given as {class: value}."""
    rare = planted(24, seed=7).with_columns(label=pl.Series(["teardrop", "guess"] * 12))
    return FRAME.vstack(rare).with_columns(
        pl.col("label").replace_strict(values, default=values.get("benign", 0)).alias(name)
        for name, values in columns.items()
    )


@pytest.mark.parametrize(
    ("name", "values", "stays"),
    [
        ("x", {"guess": 1}, True),
        ("x", {"teardrop": 3, "guess": 1}, True),
        ("x", {"flood": 3}, True),
        ("x", {"benign": None, "guess": 2}, True),
        ("ttl", {"benign": 64, "scan": 255, "flood": 128, "teardrop": 32, "guess": 63}, True),
        ("Time_To_Live", {"benign": 64, "scan": 255, "flood": 255}, True),
        ("is_teardrop", {"teardrop": 1}, False),
        ("x", {"scan": 1, "flood": 1, "teardrop": 1, "guess": 1}, False),
        ("x", {"scan": 1, "flood": 2, "teardrop": 2}, False),
    ],
)
def test_a_rare_counter_is_no_label(tmp_path, name, values, stays):
    assert (name in audited(tmp_path, with_rare_classes(**{name: values})).features) == stays


@pytest.mark.parametrize("name", ["mem_bytes", "sttl", "num_handles"])
def test_a_named_measurement_stays_though_its_classes_lie_side_by_side(tmp_path, name):
    values = 10**6 * (CLASS + 1) + np.random.default_rng(5).integers(10**6, size=ROWS)
    frame = FRAME.with_columns(pl.Series(name, values), x=values + 1)
    assert list(audited(tmp_path, frame).dropped_columns) == ["x"]


@pytest.mark.parametrize(("benign", "attack"), [("0", "0.0"), ("get", "GET")])
def test_two_spellings_of_one_value_give_no_class_away(tmp_path, benign, attack):
    usual = pl.when(label="benign").then(pl.lit(benign)).otherwise(pl.lit(attack))
    x = pl.when(pl.int_range(ROWS) % 7 > 0).then(usual).otherwise(pl.lit("MQTT"))
    found = audited(tmp_path, FRAME.select("noise", "label", x=x))
    assert (found.features, found.skipped) == (["noise", "x"], {})
    assert max(found.strong_columns.values()) < 0.45


def test_a_class_that_the_locale_cannot_spell_is_escaped(run, tmp_path, monkeypatch):
    rows = [f"{n * n % 17},{('benign', 'tété')[n % 2]}" for n in range(40)]
    (tmp_path / "a.csv").write_text("\n".join(["size,label", *rows]), "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"t\xe9t\xe9" in run("audit", tmp_path / "a.csv").stdout
