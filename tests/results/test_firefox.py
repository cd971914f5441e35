"""Tests of report.html in headless Firefox, over WebDriver BiDi, since Playwright cannot drive Debian's build."""

import json
import re
import shutil
import subprocess
import time

import pandas as pd
import pytest

websockets = pytest.importorskip("websockets.sync.client", reason="needs websockets, of the dev extra")

TIMEOUT_SECONDS = 60
ENTER, ARROW_DOWN, CONTROL = "\ue007", "\ue015", "\ue009"


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"{predicate} is still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.05)
    return value


class FirefoxPage:
    def __init__(self, connection, download_directory):
        self.connection, self.download_directory, self.log_entries = connection, download_directory, []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self.context = self.send_command("browsingContext.create", type="tab")["context"]

    def send_command(self, method, **parameters):
        self.connection.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (message := json.loads(self.connection.recv(TIMEOUT_SECONDS)))["type"] == "event":
            self.log_entries.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open_url(self, url, width=1280):
        self.send_command("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": 800})
        self.send_command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate_script(self, expression):
        target = {"context": self.context}
        outcome = self.send_command("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return outcome["result"].get("value")

    def get_text(self, selector):
        return self.evaluate_script(f"document.querySelector('{selector}').textContent")

    def press_keys(self, selector, keys):
        """Focus `selector`, and press each of `keys`, which is a character or a chord."""
        self.evaluate_script(f"document.querySelector('{selector}').focus()")
        actions = [{"type": event, "value": key} for chord in keys for event in ("keyDown", "keyUp") for key in chord]
        source = {"type": "key", "id": "keyboard", "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    profile, download_directory = tmp_path_factory.mktemp("profile"), tmp_path_factory.mktemp("downloads")
    preferences = {"folderList": 2, "dir": str(download_directory), "alwaysOpenPanel": False}
    lines = (f'user_pref("browser.download.{key}", {json.dumps(value)});\n' for key, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command, log_path = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"], profile / "stderr"
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            address = wait_until(lambda: re.search(r"ws://127\.0\.0\.1:\d+(?=\n)", log_path.read_text()))[0]
            with websockets.connect(f"{address}/session", proxy=None, max_size=None) as connection:
                yield FirefoxPage(connection, download_directory)
        finally:
            process.terminate()


@pytest.fixture
def report_url(page, gene_result, tmp_path):
    (path := tmp_path / "report.html").write_text(gene_result.to_html(), encoding="utf-8")
    yield path.as_uri()
    assert page.log_entries == []


def test_search_export_and_history(page, report_url, gene_result):
    page.open_url(report_url)
    links = gene_result.links()
    assert page.get_text("#status").startswith(f"{len(links):,} edges. Drawn as modules")
    page.press_keys("#search", ["f", "1", ARROW_DOWN, ENTER])
    own = links[(links["source"] == "TF10") | (links["target"] == "TF10")].reset_index(drop=True)
    assert page.get_text("#status") == f"{len(own)} edges of TF10."
    assert page.evaluate_script("document.querySelectorAll('#drawing .edge').length") == len(own)

    page.press_keys("#edges-table .download", [ENTER])
    path = page.download_directory / "edges.csv"
    wait_until(lambda: path.exists() and path.stat().st_size)
    assert pd.read_csv(path)["target"].tolist() == own["target"].tolist()
    page.press_keys("#edges-table .copy", [ENTER])
    page.evaluate_script("document.body.append(document.createElement('textarea'))")
    page.press_keys("textarea", [CONTROL + "v"])
    assert page.evaluate_script("document.querySelector('textarea').value").count("\tDirected\t") == len(own)

    page.send_command("browsingContext.reload", context=page.context, wait="complete")
    assert page.get_text("#panel-name") == "TF10"
    page.evaluate_script("history.back()")
    wait_until(lambda: page.get_text("#status").startswith(f"{len(links):,} edges"))


def test_narrow_page_fits_and_follows_slider(page, report_url, gene_result):
    page.open_url(f"{report_url}#threshold=0.98", width=360)
    page.press_keys("#threshold", [ARROW_DOWN])
    wait_until(lambda: page.get_text("#status").startswith(f"{len(gene_result.links(0.97))} edges"))
    assert page.evaluate_script("document.documentElement.scrollWidth") <= 360
