import json
import os
import time
import wave

import numpy as np

from kit import RATE, eventually, free_address, json_lines, pcm, run, tones
from sedstream.audio.wav import write_wav
from sedstream.outputs.clips import ClipStore, class_folder
from sedstream_train.data.catalogue import catalogue, labels_of


def test_a_clip_holds_the_very_samples_that_it_says(model_path, tmp_path):
    audio = pcm(tones([("low", 0.3, 0.7), ("high", 3.0, 3.5), ("low", 5, 40), ("high", 44.5, 50)], 45))
    result = run(
        "listen",
        "-",
        "--model",
        model_path,
        "--bind",
        free_address(),
        "--json",
        "--clips",
        "c",
        input=audio,
        cwd=tmp_path,
    )
    onsets = [message for message in json_lines(result.stdout) if message["type"] == "onset"]
    for onset, (start_s, stop_s) in zip(onsets, [(0, 1.7), (2, 4.5), (4, 19), (43.5, 45)], strict=True):
        path = tmp_path / "c/recent" / f"{onset['id']}.wav"
        assert json.loads(path.with_suffix(".json").read_text())["start"] == start_s
        with wave.open(str(path)) as clip:
            assert clip.readframes(10**7) == audio[2 * round(start_s * RATE) : 2 * round(stop_s * RATE)]
    assert (tmp_path / "c/recent").stat().st_mode & 0o077 == 0


def test_nothing_is_written_unless_asked_for(model_path, tmp_path):
    run(
        "listen",
        "-",
        "--model",
        model_path,
        "--bind",
        free_address(),
        input=pcm(tones([("low", 0.3, 0.7)], 2)),
        cwd=tmp_path,
    )
    assert not list(tmp_path.iterdir())


def test_the_caps_spare_marked_clips_and_other_files(tmp_path):
    store = ClipStore(tmp_path, keep_days=1, keep_mb=1)
    paths = [store.recent / f"0123456789ab-{number}.wav" for number in range(5)]
    for path, age_h in zip([*paths, store.recent / "mine.wav"], (30, 4, 3, 2, 1, 99), strict=True):
        write_wav(path, np.zeros(150_000), RATE)
        os.utime(path, (time.time() - 3600 * age_h,) * 2)
    store.mark(paths[0], "dog")
    ClipStore(tmp_path, keep_days=1, keep_mb=100).prune()
    assert [path.exists() for path in paths] == [False, True, True, True, True]
    ClipStore(tmp_path, keep_days=1, keep_mb=1).prune()
    assert [path.exists() for path in paths] == [False, False, True, True, True]
    assert (store.recent / "mine.wav").exists()
    assert store.find(paths[0].stem) == store.marked / "dog" / paths[0].name


def test_any_label_survives_being_a_folder(tmp_path):
    labels = ("..", "50%2F", "a/b", "other", "鳥 song")
    for label in labels:
        (tmp_path / class_folder(label)).mkdir()
        (tmp_path / class_folder(label) / "x.wav").touch()
    assert labels_of(catalogue(tmp_path)) == labels


def test_record_collects_each_sound_from_the_microphone(sound, processes, model_path, tmp_path):
    sound.start()
    write_wav(tmp_path / "x.wav", tones([("low", 0.5, 0.9), ("high", 2.8, 3.1)], 4.6), RATE)
    recorder = processes.sedstream(
        "record", "my bell", "-o", tmp_path / "sounds", "--count", 2, env=sound.env
    )
    eventually(lambda: "listening" in recorder.log())
    sound.play(tmp_path / "x.wav")
    assert recorder.wait(20) == 0
    found = json_lines(run("detect", tmp_path / "sounds/my bell", "--model", model_path, "--json").stdout)
    assert [(event["label"], round(event["offset"] - event["onset"], 1)) for event in found] == [
        ("low", 0.4),
        ("high", 0.3),
    ]
    assert len({event["filename"] for event in found}) == 2
