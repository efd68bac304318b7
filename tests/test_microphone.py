"""A real PortAudio input, fed by a real sound server."""

import signal
import time
from datetime import datetime

import numpy as np
import pytest

from kit import assert_matches, assert_refused, eventually, json_lines, pcm, run, stop, tones
from sedstream.audio.wav import write_wav

TRUTH = [("low", 0.3, 0.8), ("high", 1.0, 1.3)]


@pytest.fixture
def clip(tmp_path):
    write_wav(tmp_path / "clip.wav", tones(TRUTH, 1.6, 48_000), 48_000)
    return tmp_path / "clip.wav"


def assert_hears(subscriber, source="mic"):
    events = [subscriber.until(type="offset", source=source) for _ in TRUTH]
    assert_matches(events, TRUTH, shift=events[0]["onset"] - TRUTH[0][1])
    return events


def test_a_plain_subscriber_gets_the_onsets_and_offsets(sound, listen, clip):
    sound.start()
    daemon, subscriber = listen(env=sound.env)
    subscriber.until(health="ok")
    played = time.time()
    sound.play(clip)
    offsets = assert_hears(subscriber)
    for onset, offset in zip(subscriber.of_type("onset"), offsets, strict=True):
        assert onset["topic"] == offset["topic"] == f"event/{onset['label']}/mic/".encode()
        assert (onset["id"], onset["onset"], onset["time"], onset["offset"]) == (
            offset["id"],
            offset["onset"],
            offset["time"],
            None,
        )
        assert onset["detected"] - onset["onset"] == pytest.approx(0.04, abs=0.022)
    assert played < datetime.fromisoformat(offsets[0]["time"]).timestamp() < time.time() - 0.9
    stop(daemon)
    assert [message["seq"] for message in json_lines(daemon.output())] == [1, 2, 3, 4]


def test_stereo_24_bit_with_an_inverted_channel_and_a_chosen_one(sound, listen, processes, tmp_path):
    sound.start(44_100, 2, "s24le")
    _, subscriber = listen("both=mic", "left=mic#1", "right=mic#2", env=sound.env)
    eventually(
        lambda: (
            subscriber.until(type="status")
            and len({m["source"] for m in subscriber.of_type("status", health="ok")}) == 3
        )
    )
    audio, right_only = tones(TRUTH, 1.6, 44_100), tones([("low", 0.1, 0.4)], 1.0, 44_100)
    stereo = np.concatenate([np.stack([audio, -audio], 1), np.stack([0 * right_only, right_only], 1)])
    (tmp_path / "raw").write_bytes(pcm(stereo))
    processes.start(
        "paplay", "--raw", "--rate=44100", "--channels=2", "-d", "mic", tmp_path / "raw", env=sound.env
    ).wait()
    eventually(lambda: subscriber.until(type="status") and len(subscriber.of_type("offset")) == 8)
    for source, truth in (
        ("left", TRUTH),
        ("right", [*TRUTH, ("low", 1.7, 2.0)]),
        ("both", [*TRUTH, ("low", 1.7, 2.0)]),
    ):
        events = subscriber.of_type("offset", source=source)
        assert_matches(events, truth, shift=events[0]["onset"] - 0.3)


def test_no_microphone_is_said_and_one_that_appears_is_found_by_name(sound, listen, clip):
    sound.start()
    daemon, subscriber = listen("mic:kitch", env=sound.env)
    subscriber.until(health="waiting", detail=lambda text: "sedstream devices" in text)
    sound.plug("attic")  # which takes the index that the other would have had
    sound.plug("kitchen")
    subscriber.until(health="ok")
    sound.play(clip, "kitchen")
    assert_hears(subscriber, "kitch")
    assert daemon.log().count("no free microphone") == 1
    assert {"attic", "kitchen"} <= {
        device["name"] for device in json_lines(run("devices", "--json", env=sound.env).stdout)
    }


def test_with_no_sound_system_devices_says_what_to_do(sound):
    result = run("devices", env=sound.env)
    if result.returncode == 0:
        pytest.skip("this machine has a microphone of its own")
    assert_refused(result, "no microphone", "--demo")


def test_a_replugged_microphone_comes_back_and_the_other_loses_nothing(sound, listen, clip):
    sound.start()
    sound.plug("attic")
    sound.plug("kitchen")
    _, subscriber = listen("mic:attic", "mic:kitchen", env=sound.env)
    subscriber.until(source="attic", health="ok")
    subscriber.until(source="kitchen", health="ok")
    sound.unplug("kitchen")
    sound.play(clip, "attic")
    assert_hears(subscriber, "attic")
    subscriber.until(source="kitchen", health="waiting")
    sound.plug("kitchen")
    subscriber.until(source="kitchen", health="ok")
    sound.play(clip, "kitchen")
    assert_hears(subscriber, "kitchen")
    attic = subscriber.until(source="attic", type="status")
    assert (attic["reconnects"], attic["dropped_s"], len(subscriber.of_type("offset"))) == (0, 0, 4)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_a_failed_sound_server_is_noticed_and_outlived(sound, listen, clip, tmp_path, fault):
    write_wav(tmp_path / "long.wav", tones([("low", 0, 20)], 20), 16_000)
    sound.start()
    _, subscriber = listen(env=sound.env)
    subscriber.until(health="ok")
    player = sound.play(tmp_path / "long.wav")
    first = subscriber.until(type="onset")
    sound.process.send_signal(fault)
    subscriber.until(type="offset", id=first["id"], seconds=3)
    subscriber.until(health="waiting", seconds=1)
    player.kill()
    sound.process.kill()
    sound.process.wait()
    sound.start()
    assert subscriber.until(health="ok")["reconnects"] == 1
    sound.play(clip)
    later = assert_hears(subscriber)[0]
    by_the_wall = datetime.fromisoformat(later["time"]) - datetime.fromisoformat(first["time"])
    assert later["onset"] - first["onset"] == pytest.approx(by_the_wall.total_seconds(), abs=0.5)


def test_a_device_that_gives_only_zeros_is_called_silent(sound, listen, clip):
    sound.start()
    _, subscriber = listen(env=sound.env)
    assert subscriber.until(health="silent")["level_dbfs"] == -120
    sound.play(clip)
    subscriber.until(health="ok")
