"""The figures of docs/methods.md, on the corpus's strongly labelled sets.

python benchmarks/methods.py [defaults] [feedback] [weak]     all three if none is named

`defaults` is timed, so it needs an idle machine. The others go on from --work after an interruption.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from common import AUDIO, sedstream

from sedstream.audio.files import find_files, read_mono
from sedstream.audio.wav import write_wav

SETS = {"heart": "frame", "finch": "frame", "office": "segment"}
FINCH_HZ, FINCH_SNR_DB = 24_000, -10


def defaults(work):
    for name, kind in SETS.items():
        began = time.monotonic()
        sedstream("train", AUDIO / name / "train", "-o", work / f"{name}.model", "--minutes", 3)
        seconds = time.monotonic() - began
        figures = json.loads(
            sedstream("evaluate", AUDIO / name / "test", "--model", work / f"{name}.model", "--json")
        )
        print(
            f"{name}: {kind} F1 {figures[kind]['f1']:.3f}, in {seconds:.0f} s",
            flush=True,
        )


def noisy_finch(work):
    """The clean songs are too easy to tell methods apart, so white noise is added to both parts."""
    rng = np.random.default_rng(0)
    for part in ("train", "test"):
        if (folder := work / "finch-noisy" / part).exists():
            continue
        folder.mkdir(parents=True)
        for path in find_files(AUDIO / "finch" / part):
            song = np.concatenate(list(read_mono(path, FINCH_HZ, 1024)))
            noisy = song / song.std() + rng.normal(0, 10 ** (-FINCH_SNR_DB / 20), len(song))
            write_wav(folder / f"{path.stem}.wav", 0.02 * noisy, FINCH_HZ)
        (folder / "events.tsv").write_bytes((AUDIO / "finch" / part / "events.tsv").read_bytes())
    return work / "finch-noisy"


def experiment(title, work, *arguments):
    print(f"{title}\n{sedstream('experiment', *arguments, '--work', work / 'runs')}", flush=True)


def feedback(work):
    experiment("heart", work, "feedback", AUDIO / "heart", "--steps=250")
    clean_rate = "--set=model.features.rate_hz=16000"  # the noise would raise it
    experiment("finch", work, "feedback", noisy_finch(work), "--steps=250", clean_rate)
    experiment("office", work, "feedback", AUDIO / "office", "--steps=250")


def weak(work):
    experiment("BLSTM", work, "weak", AUDIO / "office")
    variants = [f"--variant={name}" for name in ("ii", "ii-longer", "iii")]
    crnn = "--set=model.kind=crnn", "--set=model.feedback=binary"
    experiment("CRNN", work, "weak", AUDIO / "office", *crnn, *variants)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, feedback, weak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--work", type=Path, default=Path("methods.work"))
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    for name in options.parts or parts:
        parts[name](options.work)
