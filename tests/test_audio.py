"""Audio as people really have it gives the events of the clean file."""

import os
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import RATE, assert_matches, pcm, tones
from sedstream import Detector, SedstreamError
from sedstream.audio.conditioner import Block, Conditioner
from sedstream.audio.wav import write_wav
from sedstream.events import completed
from servers import require

TRUTH = [("low", 0.5, 1.0), ("high", 1.4, 2.2), ("low", 2.0, 2.5)]
AUDIO = tones(TRUTH, 3)


@pytest.fixture(scope="module")
def detector(model_path):
    return Detector.load(model_path, device="cpu")


def fed(detector, audio, rate=RATE):
    return list(completed(detector.feed(audio, rate_hz=rate) + detector.flush()))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.wav", "-ar 8000"),
        ("a.wav", "-ar 44100 -c:a pcm_s24le -ac 2"),
        ("a.wav", "-ar 192000 -c:a pcm_f32le"),
        ("a.wav", "-c:a pcm_u8"),
        ("a.wav", "-ar 48000 -af pan=stereo|c1=c0"),
        ("a.wav", "-af pan=stereo|c0=c0|c1=-1*c0"),
        ("a.wav", "-af pan=hexadecagonal|c11=c0"),
        ("a.ogg", "-af pan=hexadecagonal|c11=c0"),
        ("a.wav", "-metadata title=caf\udce9"),
        ("a.flac", "-ar 96000"),
        ("a.mp3", "-ar 44100 -ac 2"),
        ("a.m4a", "-ar 48000"),
        ("a.ogg", ""),
        ("a.opus", ""),
        ("a.mp4", "-f lavfi -i color=size=32x32:duration=3 -c:v mpeg4"),
    ],
)
def test_formats(detector, tmp_path, name, encoding):
    require("ffmpeg")
    write_wav(tmp_path / "clean.wav", AUDIO, RATE)
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "clean.wav", *encoding.split(), name], cwd=tmp_path, check=True
    )
    assert_matches(detector.detect(tmp_path / name), TRUTH)


@pytest.mark.parametrize("name", ["a.mp3", "a.flac"])
def test_a_file_cut_short_with_junk_at_its_end(detector, tmp_path, name):
    require("ffmpeg")
    write_wav(tmp_path / "clean.wav", np.pad(AUDIO, (0, 2 * RATE), "reflect"), RATE)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "clean.wav", name], cwd=tmp_path, check=True)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3] + b"junk" * 300)
    assert_matches(detector.detect(tmp_path / name)[:3], TRUTH)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF])
def test_a_wav_whose_header_was_never_finished(detector, tmp_path, size):
    write_wav(path := tmp_path / "a.wav", AUDIO, RATE)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = size.to_bytes(4, "little")
    path.write_bytes(data[:-1])
    assert_matches(detector.detect(path), TRUTH)


@pytest.mark.parametrize(
    "name",
    ["12:30.wav", "http:x.wav", "-%d é鳥.WAV", "a\nb.wav", "wrong.mp3", "none", os.fsdecode(b"\xe9.wav")],
)
def test_any_file_name(detector, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / name, AUDIO, RATE)
    assert_matches(detector.detect(name), TRUTH)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"just some words\n" * 99, "not an audio file"),
        ("header", "no samples"),
    ],
)
def test_a_bad_file_is_named_and_leaves_the_detector_fresh(detector, tmp_path, content, reason):
    path = tmp_path / "bad.wav"
    if content == "header":
        write_wav(path, AUDIO[:0], RATE)
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(SedstreamError, match=f"bad.wav: .*{reason}"):
        detector.detect(path)
    assert_matches(fed(detector, AUDIO), TRUTH)


def test_nan_infinity_clipping_and_dc_do_not_poison_a_stream(detector):
    audio = (AUDIO * 4 + 0.4).clip(-1, 1)
    audio[100:200], audio[300], audio[301] = np.nan, np.inf, -np.inf
    events = [event for event in fed(detector, audio) if event.onset > 0.1 and event.label == "low"]
    assert_matches(events, [event for event in TRUTH if event[0] == "low"])


def test_integer_pcm_is_scaled_and_nonsense_is_refused(detector):
    assert_matches(fed(detector, np.frombuffer(pcm(AUDIO), "<i2")), TRUTH)
    assert detector.feed([], rate_hz=RATE) == []
    for samples, rate, reason in [
        (AUDIO[None], RATE, "samples, channels"),
        ([1, 2], RATE, "int64"),
        (AUDIO, 16, "rate"),
    ]:
        with pytest.raises(SedstreamError, match=reason):
            detector.feed(samples, rate_hz=rate)
    assert_matches(fed(detector, AUDIO), TRUTH)


def test_the_format_may_change_in_mid_stream(detector):
    events = detector.feed(AUDIO[: round(1.2 * RATE)], rate_hz=RATE)
    later = tones(TRUTH, 3, 48_000)[round(1.2 * 48_000) :]
    events += detector.feed(np.stack([later, later], axis=1), rate_hz=48_000) + detector.flush()
    assert_matches(completed(events), TRUTH)


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000, 192_000])
def test_detected_covers_the_resamplers_lookahead(detector, rate):
    audio = tones(TRUTH, 1, rate)
    onset = (detector.feed(audio, rate_hz=rate) + detector.flush())[0]
    assert detector.feed(audio[: int(onset.detected * rate)], rate_hz=rate) == [onset]
    detector.flush()
    assert fed(detector, audio[: int((onset.detected - detector.hop_s) * rate)], rate) == []


def test_a_marker_after_an_hour_has_not_drifted(odd_model_path):
    detector, minute = Detector.load(odd_model_path, device="cpu"), np.zeros(60 * 8_000, np.float32)
    for _ in range(60):
        assert detector.feed(minute, rate_hz=8_000) == []
    (event,) = fed(detector, tones([("low", 0.5, 1.0)], 2, 8_000), 8_000)
    assert (event.onset, event.offset) == pytest.approx((3600.5, 3601.0), abs=0.012)


@given(
    st.sampled_from([8_000, 16_000, 44_100]), st.integers(1, 3), st.lists(st.integers(0, 4000), max_size=12)
)
def test_conditioning_does_not_depend_on_the_size_of_reads(rate, channels, cuts):
    audio = np.random.default_rng(0).normal(0, 0.1, (4000, channels)).astype(np.float32)
    audio[:2000, 0] = 0

    def condition(pieces):
        conditioner = Conditioner(RATE, 160)
        return np.concatenate(
            [*(conditioner.push(Block(piece, rate)).ravel() for piece in pieces), conditioner.flush()]
        )

    whole = condition([audio])
    assert abs(len(whole) - 4000 * RATE / rate) <= 1
    np.testing.assert_allclose(condition(np.split(audio, sorted(cuts))), whole, atol=1e-6)


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000])
def test_small_blocks_from_a_reused_buffer_delay_and_change_no_step(rate):
    audio = np.random.default_rng(0).normal(0, 0.1, (rate // 4 // 37 * 37, 1)).astype(np.float32)
    conditioner, buffer, steps = Conditioner(RATE, 640), np.empty((37, 1), np.float32), []
    for end in range(37, len(audio) + 1, 37):
        buffer[:] = audio[end - 37 : end]
        steps += list(conditioner.push(Block(buffer, rate)))
        at_once = Conditioner(RATE, 640).push(Block(audio[:end], rate))
        assert len(steps) == len(at_once)
    assert len(steps) == 6
    np.testing.assert_allclose(steps, at_once, atol=1e-6)
