"""Whole commands, start-up included, on small inputs and large ones. It needs an idle machine.

python benchmarks/commands.py yamnet YAMNET.tflite     detection beside YAMNet's; needs ai-edge-litert
python benchmarks/commands.py others                   every other command, and the Python API
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import AUDIO

from kit import SEDSTREAM, free_address, pcm
from sedstream.audio.files import find_files, read_mono
from sedstream.audio.wav import write_wav

RATE_HZ = 16_000
YAMNET = """
import pathlib, sys, wave
import numpy as np
from ai_edge_litert.interpreter import Interpreter

network = Interpreter(sys.argv[1], num_threads=1)
network.allocate_tensors()
samples, scores = network.get_input_details()[0]["index"], network.get_output_details()[0]["index"]
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    with wave.open(str(path)) as file:
        window = np.zeros(15600, np.float32)
        while data := file.readframes(4000):
            window = np.concatenate([window, np.frombuffer(data, "<i2") / np.float32(32768)])[-15600:]
            network.set_tensor(samples, window)
            network.invoke()
            network.get_tensor(scores)
"""
API = """
import sys, numpy as np
from sedstream import Detector

detector, block = Detector.load(), np.random.default_rng(0).normal(0, 0.01, 480).astype(np.float32)
for _ in range(100 * int(sys.argv[1])):
    detector.feed(block, rate_hz=48_000)
"""
READ = """
import pathlib, sys
from sedstream_train.annotations.folder import read_rows

read_rows(pathlib.Path(sys.argv[1]))
"""


def measure(title, *command, stdin=subprocess.DEVNULL):
    """Print and return the CPU seconds of a command."""
    began = time.monotonic()
    process = subprocess.Popen(
        list(map(str, command)), stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    cpu_s = used.ru_utime + used.ru_stime
    print(
        f"{title:46}{time.monotonic() - began:7.2f} s{cpu_s:8.2f} s of CPU",
        flush=True,
    )
    return cpu_s


def scenes():
    """The test's 60 scenes as 16-bit PCM, one after another."""
    paths = find_files(AUDIO / "home/test/scenes")
    return b"".join(pcm(piece) for path in paths for piece in read_mono(path, RATE_HZ, 640))


def write_files(folder, data, count, seconds):
    folder.mkdir()
    samples, length = np.frombuffer(data, "<i2"), seconds * RATE_HZ
    for number in range(count):
        start = number * length % max(1, len(samples) - length)
        write_wav(folder / f"{number}.wav", samples[start : start + length] / np.float32(32768), RATE_HZ)
    return folder


def yamnet(work, model):
    data = scenes()[: 2 * RATE_HZ * 1200]
    (work / "raw").write_bytes(data)
    long, short = write_files(work / "long", data, 1, 1200), write_files(work / "short", data, 1000, 3)
    theirs = {
        folder: measure(f"YAMNet, {folder.name}", sys.executable, "-c", YAMNET, model, folder)
        for folder in (long, short)
    }
    for title, folder in (("one file of 20 minutes", long), ("1,000 files of 3 s", short)):
        print(f"{measure(f'detect, {title}', *SEDSTREAM, 'detect', folder) / theirs[folder]:.2f} of YAMNet's")
    with (
        (work / "raw").open("rb") as raw,
        subprocess.Popen(["cat"], stdin=raw, stdout=subprocess.PIPE) as pipe,
    ):
        ours = measure(
            "listen, 20 minutes on a pipe",
            *SEDSTREAM,
            "listen",
            "-",
            "--bind",
            free_address(),
            stdin=pipe.stdout,
        )
    print(f"{ours / theirs[long]:.2f} of YAMNet's")


def others(work):
    data = scenes()
    measure("--help", *SEDSTREAM, "--help")
    measure("info", *SEDSTREAM, "info")
    for scale in (1, 10):
        folder, count = work / f"scenes{scale}", 10 * scale
        synth = "synth", AUDIO / "office/train", "-o", folder, "--scenes", count, "--seconds", 10
        measure(f"synth, {count} scenes of 10 s", *SEDSTREAM, *synth)
        measure(f"evaluate --model, {count} scenes", *SEDSTREAM, "evaluate", folder, "--model", "default")
        rows = [
            f"{row // 100}.wav\t{row % 100 * 3}\t{row % 100 * 3 + 1.5}\tclass{row % 7}\n"
            for row in range(2000 * scale)
        ]
        (table := work / "tables" / f"{scale}.tsv").parent.mkdir(exist_ok=True)
        table.write_text("filename\tonset\toffset\tevent_label\n" + "".join(rows))
        measure(f"evaluate --events, {len(rows):,} rows", *SEDSTREAM, "evaluate", table, "--events", table)
        measure(f"reading them, {len(rows):,} rows", sys.executable, "-c", READ, table)
        room = write_files(work / f"room{scale}", data, 5 * scale, 60)
        calibrate = "calibrate", "default", room, "--false-alarms-per-hour", 1000, "-o", work / "m"
        measure(f"calibrate, {5 * scale} minutes", *SEDSTREAM, *calibrate)
        measure(f"Detector.feed, {scale} minutes in 10 ms at 48 kHz", sys.executable, "-c", API, 60 * scale)


if __name__ == "__main__":
    with TemporaryDirectory() as work:
        {"yamnet": yamnet, "others": others}[sys.argv[1]](Path(work), *sys.argv[2:])
