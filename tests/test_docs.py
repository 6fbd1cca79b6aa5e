import re
from pathlib import Path

import pytest

import thingwatch
from tests.traffic.analyzers.home import capture_of, dialogue
from tests.traffic.protocols.messages import client_hello
from thingwatch.traffic import engine

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *MANUAL]


# The other guides need inputs, and run beside the tests of their subjects.
@pytest.mark.parametrize("name", ["README.md", "docs/operators.md", "docs/inputs.md"])
def test_the_commands_run(run_page, name):
    run_page(name)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in readme] == []


def test_the_example_rule_finds_what_it_describes(tmp_path, monkeypatch):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    example = {}
    exec(code, example)
    monkeypatch.setattr(engine, "ANALYZERS", (example["OnionNames"],))
    hello = dialogue(0, b">" + client_hello(b"example.onion"), b"<reply", port=443)
    (tmp_path / "home.pcap").write_bytes(capture_of(hello))
    (device,) = thingwatch.scan(tmp_path / "home.pcap")
    assert (device.verdict, device.evidence[0].rule) == ("suspicious", "onion-name")
