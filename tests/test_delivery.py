"""No silent loss: the journal, replays, the cursor and the relay."""

import resource
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from itertools import groupby

import pytest

from kit import Subscriber, assert_refused, eventually, free_address, json_lines, pcm, run, stop, tones
from sedstream import Lost, SedstreamError
from sedstream.follower import Follower, Position
from sedstream.messages import EventMessage, ReplayRequest
from sedstream.outputs.journal import Journal, read_history

BEEP = pcm(tones([("low", 0.02, 0.06), ("high", 0.02, 0.06)], 0.12))  # four messages
UNENDING = pcm(tones([("low", 0.1, 9)], 0.5))


def message(seq, run="r"):
    fields = {
        "id": f"{run}-{seq}",
        "node": "n",
        "source": "s",
        "label": "dog",
        "time": "2027-01-01T00:00:00.000Z",
    }
    return EventMessage(type="offset", run=run, seq=seq, onset=0, offset=1, detected=1, score=1, **fields)


def lines(process, count, seconds=30):
    eventually(lambda: process.output().count("\n") >= count, seconds)
    return json_lines(process.output())


def test_after_kill_9_the_journal_opens_whole_and_open_events_are_closed(listen, tmp_path):
    daemon, subscriber = listen("-", "--state-dir", tmp_path / "state")
    assert_refused(
        run("listen", "-", "--state-dir", tmp_path / "state", "--bind", free_address()), "another daemon"
    )
    daemon.stdin.write(UNENDING)
    onset = subscriber.until(type="onset")
    for _ in range(3):
        subscriber.until(position_s=0.5)
    daemon.kill()
    daemon.wait()
    history = "subscribe", "--since", "2h", "--state-dir", tmp_path / "state", "--json"
    assert [m["id"] for m in json_lines(run(*history).stdout)] == [onset["id"]]
    daemon, _ = listen("-", "--state-dir", tmp_path / "state")
    stop(daemon)
    _, offset = json_lines(run(*history).stdout)
    assert (offset["type"], offset["id"], offset["offset"], offset["seq"]) == ("offset", onset["id"], 0.5, 1)
    assert run(*history, "--since", "0s").stdout == ""


def test_since_and_filters_then_live(listen, processes):
    daemon, subscriber = listen("hall=-")
    daemon.stdin.write(BEEP)
    subscriber.until(seq=4)
    client = processes.sedstream(
        "subscribe", daemon.address, "--since", "1m", "--json", "--label", "low", "--source", "hall"
    )
    lines(client, 2)
    daemon.stdin.write(BEEP)
    assert [(m["label"], m["seq"]) for m in lines(client, 4)] == [("low", seq) for seq in (2, 4, 6, 8)]
    stop(client)


def test_a_full_disk_does_not_stop_detection_or_replay_and_is_caught_up(listen, processes, tmp_path):
    daemon, subscriber = listen("-", "--state-dir", tmp_path / "state", stdout=subprocess.DEVNULL)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    daemon.stdin.write(BEEP * 5)
    subscriber.until(seq=20)
    eventually(lambda: "cannot write the journal" in daemon.log())
    assert [
        m["seq"]
        for m in lines(processes.sedstream("subscribe", daemon.address, "--since", "1m", "--json"), 20)
    ] == list(range(1, 21))
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: len(list(read_history(tmp_path / "state", 0))) == 20)


def test_the_journal_is_bounded_by_size_and_age_and_says_what_is_lost(tmp_path, monkeypatch):
    with closing(Journal(tmp_path, "r", keep_days=1, keep_mb=0.3)) as journal:
        for first in range(1, 10_000, 100):
            journal.append([message(seq) for seq in range(first, first + 100)])
            journal.maintain({})
        follower = Follower(journal.replay, None, None)
        follower.positions["n"] = Position("r", 5)
        lost, *kept = follower.accept(message(10_000))
        assert lost == Lost("n", "r", 5, 10_000 - 5 - len(kept))
        assert 500 < len(kept) < 2000
        assert [event.seq for event in kept] == list(range(10_001 - len(kept), 10_001))
        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 86_401)
        journal.maintain({})
        assert journal.replay(ReplayRequest("n", "r")).events == []
    assert (tmp_path / "journal.sqlite").stat().st_size < 0.5e6


def test_a_restart_with_no_journal_on_disk_is_reported():
    with closing(Journal(None, "new", 1, 1)) as journal:
        journal.append([message(1, "new"), message(2, "new")])
        follower = Follower(journal.replay, None, None)
        follower.positions["n"] = Position("old", 7)
        assert list(follower.accept(message(2, "new"))) == [
            Lost("n", "old", 7, None),
            message(1, "new"),
            message(2, "new"),
        ]
        assert list(follower.accept(message(2, "new"))) == []
        with pytest.raises(SedstreamError, match="--node"):
            list(follower.accept(message(8, "old")))


def test_a_journal_from_a_later_release_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(SedstreamError, match="newer sedstream"):
        Journal(tmp_path, "r", 1, 1)


def test_a_relay_joins_daemons_and_passes_requests_on(listen, processes):
    daemons = [listen("-", "--node", node) for node in ("attic", "cellar")]
    for daemon, subscriber in daemons:
        daemon.stdin.write(BEEP)
        subscriber.until(seq=4)
    relay = processes.sedstream(
        "relay", *(daemon.address for daemon, _ in daemons), "--bind", address := free_address()
    )
    client = processes.sedstream("subscribe", address, "--since", "1m", "--json")
    lines(client, 8)
    daemons[1][0].stdin.write(BEEP)
    heard = lines(client, 12)
    assert [[m["seq"] for m in heard if m["node"] == node] for node in ("attic", "cellar")] == [
        [1, 2, 3, 4],
        [*range(1, 9)],
    ]
    stop(relay)


def test_100_000_events_survive_kills_and_stalls_on_both_sides(processes, model_path, tmp_path):
    address, state = free_address(), tmp_path / "state"
    clients = []

    def start_client():
        clients.append(
            processes.sedstream(
                "subscribe", address, "--json", "--since", "1h", "--cursor", tmp_path / "cursor"
            )
        )

    def start_daemon(beeps):
        daemon = processes.sedstream(
            "listen", "-", "--model", model_path, "--bind", address, "--state-dir", state, "--json"
        )

        def feed():
            with suppress(OSError, ValueError):
                for _ in range(beeps // 100):
                    daemon.stdin.write(BEEP * 100)

        threading.Thread(target=feed, daemon=True).start()
        return daemon

    def wait_for(process, count):
        eventually(lambda: time.sleep(0.2) or process.output().count("\n") >= count, 120)

    start_client()
    for _ in range(2):
        daemon = start_daemon(50_000)
        wait_for(clients[-1], 2_000)
        clients[-1].kill()
        clients[-1].wait()
        start_client()
        wait_for(daemon, 20_000)
        daemon.kill()
        daemon.wait()
    daemon = start_daemon(40_000)
    wait_for(clients[-1], 1)
    clients[-1].send_signal(signal.SIGSTOP)  # for long enough that ZeroMQ drops messages
    wait_for(daemon, 160_000)
    clients[-1].send_signal(signal.SIGCONT)

    published = [(m.run, m.seq) for m in read_history(state, 0)]
    assert len(published) >= 200_000  # an onset and an offset each
    last = f'"run":"{published[-1][0]}","seq":{published[-1][1]},'
    eventually(lambda: time.sleep(0.5) or last in clients[-1].output()[-600:], 180)
    received = [(m["run"], m["seq"]) for client in clients for m in json_lines(client.output())]
    assert [key for key, _ in groupby(received)] == published
    assert len(received) - len(published) <= 2  # one in flight at each kill of the subscriber


def test_a_relay_that_was_refused_connects_once_the_daemon_allows_it(processes, tmp_path):
    run("keygen", keys := tmp_path / "keys", "relay")
    (allowed := keys / "server/allowed/relay.key").rename(aside := tmp_path / "relay.key")
    address = free_address()
    arguments = "listen", "-", "--bind", address, "--keys", keys / "server"
    daemon = processes.sedstream(*arguments)
    relay = processes.sedstream(
        "relay", address, "--client-keys", keys / "relay", "--bind", relayed := free_address()
    )
    eventually(lambda: "refuses the keys" in relay.log())
    stop(daemon)
    aside.rename(allowed)
    processes.sedstream(*arguments)
    with closing((subscriber := Subscriber(relayed)).socket):
        subscriber.until(type="status")
    stop(relay)
