import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.home import CAMERA, HOUR, PLUG, capture, named, port_scan, routine
from tests.gateway.tools import THINGWATCH, program

NAME = "<img src=x onerror=alert(1)>"
QUIET = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@pytest.fixture
def page():
    chromium = program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page()
        browser.close()


def test_an_operator_signs_in_reads_marks_and_uploads(page, watched, start, state, tmp_path):
    watched(named(0, CAMERA, NAME.encode()) + routine(1, 3 * HOUR) + port_scan(HOUR, 40))
    url = start(*THINGWATCH, "serve", "--state", state, "--port", 0).said("serving").split()[2]
    asked, faults = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))

    page.goto(url)
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button").click()
    expect(page.get_by_text("That is not the token")).to_be_visible()
    page.get_by_label("Token").fill((state / "token").read_text().strip())
    page.get_by_role("button").click()

    expect(page.locator("h1")).to_have_text("1 open incident")
    expect(page.locator("article")).to_contain_text(f"40 probes to {PLUG}")
    expect(page.locator(".timeline i.suspicious")).to_be_visible()
    page.locator("article").get_by_text(NAME).click()
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("main")).to_contain_text("maker.example")
    assert page.locator("main img").count() == 0

    page.get_by_text("Mark as expected").click()
    page.get_by_label("Note").fill("weekly inventory")
    page.get_by_text("Silence for this device").click()
    expect(page.locator("article")).to_contain_text("weekly inventory")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("h1")).to_have_text("No open incident")
    page.get_by_role("link", name="Incidents").click()
    with page.expect_download() as download:
        page.get_by_text("Export").click()
    assert "weekly inventory" in download.value.path().read_text()

    page.get_by_role("link", name="Devices").click()
    page.get_by_label("Search").fill(CAMERA)
    expect(page.locator("tr")).to_have_count(2)

    (tmp_path / "scan.pcap").write_bytes(capture(port_scan(0)))
    page.get_by_role("link", name="Scan a file").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "scan.pcap")
    expect(page.locator("tr", has_text="malicious")).to_contain_text("300 probes")

    page.evaluate("localStorage.clear()")  # with the cookie alone, it asks for the token again
    page.get_by_role("link", name="Devices").click()
    page.get_by_label("Token").fill((state / "token").read_text().strip())
    page.get_by_role("button").click()
    expect(page.locator("h1")).to_have_text("No open incident")

    page.get_by_text("Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert not faults
    assert all(each.startswith(url) for each in asked)
