"""The web port, over HTTP and in real Chromium."""

import http.client
import json
import os
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver.support.select import Select

from kit import assert_refused, eventually, free_address, free_port, pcm, run, stop, tones
from servers import chromium

BEEP = pcm(tones([("low", 0.1, 0.3), ("high", 0.4, 0.6)], 2.0))
NAME = '<img src=x onerror="document.title=1">\\'
TOKEN = "a-token-of-sixteen-or-more"


def fetch(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request(
        "POST" if body else "GET", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    with connection.getresponse() as response:
        return response.status, response.read()


@pytest.fixture
def serve(listen, tmp_path):
    def start(*arguments, **options):
        port = free_port()
        (tmp_path / "d.toml").write_text(f"[sources.{json.dumps(NAME)}]\ninput = '-'")
        daemon, subscriber = listen(
            "--config", tmp_path / "d.toml", "--web-bind", f"127.0.0.1:{port}", *arguments, **options
        )
        return daemon, subscriber, port

    return start


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path / "browser") as driver:
        driver.texts = lambda css: driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", css
        )
        driver.click = lambda css: driver.execute_script("document.querySelector(arguments[0]).click()", css)
        yield driver


def test_it_shows_why_plays_clips_and_files_verdicts(serve, browser, odd_model_path, tmp_path):
    low = "lo/w \x1b[2J<b>"
    daemon, _, port = serve("--clips", tmp_path / "clips", "--threshold", "=HIGH()=1", model=odd_model_path)
    browser.get(f"http://127.0.0.1:{port}/")
    eventually(lambda: browser.texts(".why") == ["No audio: connecting."])
    assert (browser.texts(".source h2"), browser.texts(".name")) == ([NAME], ["=HIGH()", low])

    def explained():
        daemon.stdin.write(BEEP)
        time.sleep(0.5)
        return "under its threshold of 1.00" in browser.texts(".why")[0]

    eventually(explained)
    assert browser.texts(".why")[0].startswith("=HIGH() reached")
    lit = "const c = document.querySelector('.spectrogram'); "
    lit += (
        "return c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(v => v > 240 && v < 255)"
    )
    assert browser.execute_script(lit)

    eventually(lambda: browser.texts(".verdict:not([hidden])"))
    assert set(browser.texts("#events .label")) == {low}
    browser.find_element("css selector", ".why").click()  # a browser plays nothing before a gesture
    browser.click(".verdict:not([hidden]) .play")
    assert eventually(lambda: browser.execute_script("return document.querySelector('audio').duration")) > 1
    for button, folder in ((".wrong", "other"), (".right", "lo%2Fw %1B[2J%3Cb%3E")):
        browser.click(f"li:last-child {button}")
        eventually(lambda button=button: browser.texts(f"{button}.chosen"))
        assert [path.parent.name for path in (tmp_path / "clips/marked").rglob("*.wav")] == [folder]
    Select(browser.find_element("css selector", "li:last-child .relabel")).select_by_value("=HIGH()")
    eventually(
        lambda: [path.parent.name for path in (tmp_path / "clips/marked").rglob("*.wav")] == ["=HIGH()"]
    )
    Select(browser.find_element("id", "by-label")).select_by_value("=HIGH()")
    eventually(lambda: not browser.texts("#events li"))

    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True},
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert (browser.title, browser.texts("img, b"), browser.get_log("browser")) == ("sedstream", [], [])
    stop(daemon)
    eventually(lambda: browser.texts("#link") == ["not connected"])


def test_a_token_is_asked_for_and_needed(serve, browser):
    _, _, port = serve(env=os.environ | {"SEDSTREAM_WEB_TOKEN": TOKEN})
    for path in ("/events", "/stream", "/metrics", "/clips/x"):
        assert fetch(port, path, Authorization="Bearer wrong")[0] == 401
    assert fetch(port, "/metrics", Authorization=f"Bearer {TOKEN}", Host="pi.example")[0] == 200
    browser.get(f"http://127.0.0.1:{port}/")
    eventually(browser.find_element("id", "token").is_displayed)
    assert not browser.texts(".source")
    browser.find_element("id", "token").send_keys(TOKEN + "\n")
    eventually(lambda: browser.texts(".source h2") == [NAME])


def test_beyond_loopback_it_will_not_start_without_a_token():
    assert_refused(
        run("listen", "-", "--bind", free_address(), "--web-bind", "0.0.0.0:5580"), "SEDSTREAM_WEB_TOKEN"
    )


def test_other_sites_and_other_files_are_refused(serve, tmp_path):
    daemon, subscriber, port = serve("--clips", tmp_path / "clips")
    daemon.stdin.write(BEEP)
    event = subscriber.until(type="offset")["id"]
    eventually(lambda: fetch(port, f"/clips/{event}")[0] == 200)
    mark, as_json = json.dumps({"id": event, "label": "../../out"}), {"Content_Type": "application/json"}
    assert fetch(port, "/events", Host=f"rebound.example:{port}")[0] == 403
    assert fetch(port, "/mark", mark, Origin="http://other.example", **as_json)[0] == 403
    assert fetch(port, "/mark", mark, Content_Type="text/plain")[0] == 415
    assert fetch(port, "/mark", "{", **as_json)[0] == 400
    assert {fetch(port, path)[0] for path in ("/clips/../../d.toml", "/clips/*", "/../server.py")} == {404}
    assert fetch(port, "/mark", mark, Origin=f"http://127.0.0.1:{port}", **as_json)[0] == 200
    assert [path.name for path in (tmp_path / "clips/marked").iterdir()] == ["%2E.%2F..%2Fout"]


def test_metrics_health_and_history_across_a_restart(serve, tmp_path):
    daemon, subscriber, port = serve("--state-dir", tmp_path / "state")
    assert fetch(port, "/health")[0] == 503
    daemon.stdin.write(BEEP * 2)
    subscriber.until(position_s=4.0)
    assert fetch(port, "/health") == (200, b"ok\n")
    samples = [
        s
        for family in text_string_to_metric_families(fetch(port, "/metrics")[1].decode())
        for s in family.samples
    ]
    assert {sample.labels["source"] for sample in samples} == {NAME}
    values = {(s.name.removeprefix("sedstream_"), s.labels.get("label")): s.value for s in samples}
    assert [values[name, None] for name in ("dropped_seconds_total", "reconnects_total", "source_up")] == [
        0,
        0,
        1,
    ]
    assert values["events_total", "low"] == 2
    assert 0 < values["step_seconds", None] <= values["lag_seconds", None] + 1e-4
    stop(daemon)
    _, _, port = serve("--state-dir", tmp_path / "state")
    assert [event["offset"] for event in json.loads(fetch(port, "/events?label=high")[1])["events"]] == [
        2.6,
        0.6,
    ]
