"""Commands, webhooks and the examples."""

import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from kit import eventually, json_lines, pcm, tones
from servers import require

EXAMPLES = Path(__file__).parents[1] / "examples"
BEEP = pcm(tones([("low", 0.1, 0.2), ("high", 0.3, 0.4)], 0.5))


@pytest.fixture
def act(listen, processes, tmp_path):
    """Plays some beeps to a daemon, and starts a subscriber on them."""

    def start(beeps, *arguments, source="hall"):
        daemon, subscriber = listen(f"{source}=-")
        daemon.stdin.write(BEEP * beeps)
        subscriber.until(seq=4 * beeps)
        return processes.sedstream(
            "subscribe", daemon.address, "--since", "1m", "--json", *arguments, cwd=tmp_path
        )

    return start


def test_a_command_gets_the_event_as_data_and_a_slow_one_misses_none(act, tmp_path):
    source = "$(touch hacked); `touch hacked` '\""
    client = act(
        4,
        "--exec",
        'sleep 0.2; cat >> events; printf "%s\\n" "$SEDSTREAM_SOURCE $SEDSTREAM_LABEL"',
        source=source,
    )
    eventually(lambda: client.log().count("\n") == 8)
    assert client.log().splitlines() == [f"{source} low", f"{source} high"] * 4
    assert [event["seq"] for event in json_lines((tmp_path / "events").read_text())] == list(range(1, 16, 2))
    assert not (tmp_path / "hacked").exists()
    assert len(json_lines(client.output())) >= 15


def test_a_time_out_stops_the_whole_command_and_a_cool_down_is_for_each_class(act, tmp_path):
    client = act(
        3, "--exec", "echo $SEDSTREAM_LABEL; (sleep 1; touch late) & wait", "--timeout", 0.3, "--cooldown", 60
    )
    eventually(lambda: client.output().count("\n") == 12)
    time.sleep(1.2)
    assert [line for line in client.log().splitlines() if "warning" not in line] == ["low", "high"]
    assert client.log().count("was stopped") == 2
    assert not (tmp_path / "late").exists()


def test_a_webhook_is_retried_in_order_and_its_url_is_never_logged(act):
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, self.headers["Authorization"], event["seq"]))
            time.sleep(1 if len(received) == 1 else 0)
            self.send_response(503 if len(received) == 3 else 204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = act(
            1,
            "--webhook",
            f"http://me:pw@127.0.0.1:{server.server_port}/secret?k=1",
            "--on",
            "both",
            "--timeout",
            0.5,
        )
        eventually(lambda: len(received) == 6)
        server.shutdown()
    assert received == [("/secret?k=1", "Basic bWU6cHc=", seq) for seq in (1, 1, 2, 2, 3, 4)]
    assert "secret" not in client.log()


@pytest.mark.parametrize(
    "command", [(sys.executable, "subscriber.py"), ("node", "subscriber.mjs")], ids=["python", "node"]
)
def test_the_example_subscribers(listen, processes, command):
    require(command[0])
    daemon, _ = listen("hall=-")
    example = processes.start(*command, daemon.address, cwd=EXAMPLES)

    def heard():
        assert example.poll() is None, example.log()
        daemon.stdin.write(BEEP)
        return "Z hall high offset\n" in example.output()

    eventually(heard)


def test_the_example_of_the_api():
    printed = subprocess.run(
        [sys.executable, EXAMPLES / "detector.py"], capture_output=True, text=True, check=True
    ).stdout
    assert [line.split()[0] for line in printed.splitlines() if "onset" in line] == [
        "doorbell",
        "smoke_alarm",
        "siren",
    ]
