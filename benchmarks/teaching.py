"""Teaching the built-in model on real audio: new classes from five clips, and marked false alarms.

python benchmarks/teaching.py new|marks [--classes A B ...] [--quiet FOLDER] [--model FILE]
"""

import argparse
import csv
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import AUDIO, sedstream

from kit import free_address, json_lines, pcm
from sedstream.audio.files import read_mono
from sedstream.audio.wav import write_wav
from sedstream.modelfile import load_model
from sedstream.outputs.clips import ClipStore


def detect(model, *paths):
    return json_lines(sedstream("detect", *paths, "--model", model, "--json"))


def new_classes(options, work):
    """All classes in one model. Each learns from its first five clips, and is tested on the other ten."""
    clips = {label: sorted((AUDIO / "office/train" / label).iterdir()) for label in options.classes}
    for label, paths in clips.items():
        (work / "clips" / label).mkdir(parents=True)
        for path in paths[:5]:
            (work / "clips" / label / path.name).symlink_to(path)
    began = time.monotonic()
    sedstream("train", work / "clips", "--from", options.model, "-o", work / "m")
    print(f"taught in {time.monotonic() - began:.0f} s")
    alarms = detect(work / "m", options.quiet)
    for label, paths in clips.items():
        found = {event["filename"] for event in detect(work / "m", *paths[5:]) if event["label"] == label}
        print(
            f"{label}: {len(found)} of {len(paths) - 5} unseen clips; "
            f"{sum(e['label'] == label for e in alarms)} false alarms"
        )
    scenes = sorted((AUDIO / "home/test/scenes").iterdir())[:15]
    before, after = detect(options.model, *scenes), detect(work / "m", *scenes)
    print(f"old classes: {sum(event in after for event in before)} of {len(before)} events unchanged")


def marked_alarms(options, work):
    """A room's first half is heard and every alarm marked wrong. Its second half is the test."""
    store, later = ClipStore(work / "clips", 1, 1000), work / "later"
    later.mkdir()
    marked = 0
    for path in sorted(options.quiet.iterdir()):
        if not path.name.startswith("reader"):  # which is speech, so it is no false alarm
            audio = np.concatenate(list(read_mono(path, 16_000, 640)))
            first, second = np.array_split(audio, 2)
            write_wav(later / f"{path.stem}.wav", second, 16_000)
            listen = (
                "listen",
                "-",
                "--model",
                options.model,
                "--json",
                "--bind",
                free_address(),
                "--clips",
                work / "clips",
            )
            for message in json_lines(sedstream(*listen, *options.thresholds, input=pcm(first))):
                if message["type"] == "onset":
                    store.mark(store.find(message["id"]), "")
                    marked += 1
    sedstream("train", store.marked, "--from", options.model, "-o", work / "m")
    with (AUDIO / "home/test/clips.tsv").open() as table:
        truth = {
            row["filename"]: row["label"] for row in csv.DictReader(table, delimiter="\t") if row["label"]
        }
    print(f"{marked} false alarms marked")
    for name, model in (("before", options.model), ("after", work / "m")):
        again, unseen = (len(detect(model, folder, *options.thresholds)) for folder in (store.marked, later))
        events = detect(model, *(AUDIO / "home/test/clips" / name for name in truth), *options.thresholds)
        true = {event["filename"] for event in events if truth[event["filename"]] == event["label"]}
        print(
            f"{name}: {again} alarms in the marked clips, {unseen} in the second halves; "
            f"{len(true)} of {len(truth)} true clips found"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["new", "marks"])
    parser.add_argument(
        "--classes", nargs="+", default=["phone", "keysDrop", "keyboard", "drawer", "doorslam"]
    )
    parser.add_argument("--quiet", type=Path, default=AUDIO / "home/test/quiet")
    parser.add_argument("--model", default="default")
    parser.add_argument("--threshold", type=float, help="for all classes, to have more false alarms to mark")
    options = parser.parse_args()
    labels = load_model(options.model).header.labels if options.threshold else ()
    options.thresholds = [f"--threshold={label}={options.threshold}" for label in labels]
    with TemporaryDirectory() as work:
        (new_classes if options.what == "new" else marked_alarms)(options, Path(work))
