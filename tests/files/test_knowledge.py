"""--rules, --known-good and --intel."""

import gzip
import hashlib

import pytest

import thingwatch
from tests.files.containers import MAKERS
from tests.files.signs import KEY, PASSWORDS, holding, packed, write, write_root
from thingwatch.core.errors import UsageError
from thingwatch.files.tlsh import tlsh_of

RULES = """
rule marked { meta: author = "The analyst" strings: $a = "a harmless mark" condition: $a }
rule broken { strings: $a = "x" condition: $b }
rule by_name { condition: filename == "hostname" }
"""


def by_path(verdicts, prefix):
    return {v.subject.removeprefix(str(prefix)).lstrip("!"): v for v in verdicts}


def test_rules_are_named_with_their_author_and_a_broken_one_stops_nothing(tmp_path):
    root = write(write_root(tmp_path / "root", signs=False), {"www/a": b"a harmless mark"})
    MAKERS["tar-gzip"](root, image := tmp_path / "image")
    rules = write(
        tmp_path / "rules", {"a.yar": RULES.encode(), "b.yara": b"rule {", "README": b"?"}
    )
    scan = thingwatch.scan(image, rules=rules)
    found = by_path(scan, image)
    flagged = {path for path, verdict in found.items() if verdict.verdict == "suspicious"}
    assert flagged == {"", "/www/a", "/etc/hostname"}
    (evidence,) = found["/www/a"].evidence
    assert (evidence.summary, evidence.rule) == ("the rule marked, by The analyst", "yara:marked")
    assert [note.split(": ")[0] for note in scan.summary.notes] == [
        f"{rules}/a.yar, line 3",
        f"{rules}/b.yara, line 1",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_rule_is_a_second_sign_however_its_file_was_saved(encoding, tmp_path):
    text = f"// caf\xe9\n{RULES}".replace("\n", "\r\n").encode(encoding)
    write(tmp_path, {"rules": text, "a": holding(PASSWORDS + b"a harmless mark")})
    (verdict,) = thingwatch.scan(tmp_path / "a", rules=tmp_path / "rules")
    assert verdict.verdict == "malicious"


def test_rules_that_cannot_run_at_all_are_refused(tmp_path):
    write(tmp_path, {"bad.yar": b"rule {", "none/README": b"", "a": b"a"})
    for name, cause in {"bad.yar": "left out", "none": "no file", "gone": "no such"}.items():
        with pytest.raises(UsageError, match=cause):
            thingwatch.scan(tmp_path / "a", rules=tmp_path / name)


@pytest.mark.parametrize("archived", ["good", "seen", "neither"])
def test_changes_are_listed_and_weighed(archived, tmp_path):
    roots = {name: write_root(tmp_path / name / "rootfs") for name in ("good", "seen")}
    changes = {"bin/new": holding(b"1"), "bin/bot": holding(PASSWORDS), "etc/hostname": b"other"}
    seen = write(roots["seen"], changes)
    (seen / "lib/data").unlink()
    (seen / "bin/sh").unlink()
    (seen / "bin/sh").symlink_to("new")
    if archived in roots:
        MAKERS["tar"](roots[archived].parent, image := tmp_path / "image")
        roots[archived] = image
    found = by_path(thingwatch.scan(roots["seen"], known_good=roots["good"]), roots["seen"])
    found = {path.removeprefix("/rootfs"): verdict for path, verdict in found.items()}
    told = {
        (item.summary if item.label == "removed" else path, item.label, verdict.verdict.value)
        for path, verdict in found.items()
        for item in verdict.evidence
        if item.rule == "known-good"
    }
    assert told == {
        ("/bin/new", "added", "suspicious"),
        ("/bin/bot", "added", "malicious"),
        ("/bin/sh", "changed", "suspicious"),
        ("/etc/hostname", "changed", "clean"),
        ("/lib/data", "removed", "malicious"),
    }
    assert found["/bin/table"].verdict == "clean"  # the vendor shipped it so


def test_another_version_is_listed_and_not_flagged(tmp_path):
    for version in (b"1", b"2"):
        write(tmp_path / version.decode(), {f"bin/{n}": holding(version) for n in range(8)})
    folder, *files = thingwatch.scan(tmp_path / "2", known_good=tmp_path / "1")
    assert folder.verdict == "unknown"
    assert "another version" in folder.evidence[0].summary
    assert {(v.verdict, v.evidence[-1].label) for v in files} == {("clean", "changed")}


def test_a_known_good_image_that_cannot_be_opened_is_refused(tmp_path):
    write(tmp_path, {"a": holding(), "good": b"Rar!\x1a\x07\0" + bytes(9)})
    with pytest.raises(UsageError, match="RAR"):
        thingwatch.scan(tmp_path / "a", known_good=tmp_path / "good")


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256"])
def test_a_listed_hash_is_malicious_also_when_compressed(algorithm, tmp_path):
    listed = holding(b"listed")
    files = {"bin/a": listed, "bin/a.gz": gzip.compress(listed), "bin/b": holding(), "etc/c": b"c"}
    root = write(tmp_path / "root", files)
    (tmp_path / "list.txt").write_text(hashlib.new(algorithm, listed).hexdigest().upper())
    found = by_path(thingwatch.scan(root, intel=tmp_path / "list.txt", known_good=root), root)
    assert {path for path, v in found.items() if v.verdict == "malicious"} == {
        "/bin/a",
        "/bin/a.gz",
    }


def test_a_near_digest_is_suspicious(tmp_path):
    write(
        tmp_path, {"root/near": holding(b"a small change" * 9), "root/far": packed()[:52] + KEY * 9}
    )
    (tmp_path / "list.txt").write_text(tlsh_of(holding()))
    far, near = thingwatch.scan(tmp_path / "root", intel=tmp_path / "list.txt")
    assert (near.verdict, near.evidence[0].rule) == ("suspicious", "near-digest")
    assert "near-digest" not in {item.rule for item in far.evidence}
