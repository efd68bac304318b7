"""24 hours through the real daemon at full speed, with 200 drops of the source.

Each hour is the same: the corpus's test scenes, ten minutes of digital silence, and noise. At a drop the
pipe closes, and the daemon closes its events, resets it, and reconnects.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from common import AUDIO
from daemon import memory_mb, start_daemon

from kit import RATE, Processes, eventually, pcm
from sedstream.audio.files import read_mono
from sedstream.outputs.journal import read_history

HOURS, DROPS, HOUR = 24, 200, 3600 * RATE


def one_hour():
    scenes = [
        piece
        for path in sorted((AUDIO / "home/test/scenes").iterdir())
        for piece in read_mono(path, RATE, 640)
    ]
    hour = np.random.default_rng(0).normal(0, 1e-3, HOUR).astype(np.float32)
    played = np.concatenate([np.zeros(600 * RATE, np.float32), *scenes])[:HOUR]
    hour[: len(played)] = played
    return pcm(hour)


def soak(processes):
    os.mkfifo(pipe := processes.folder / "pipe")
    daemon, subscriber = start_daemon(processes, pipe, "--state-dir", processes.folder / "state")
    subscriber.until(type="status")
    hour, rng, memory, began = memoryview(one_hour()), np.random.default_rng(0), [], time.monotonic()
    # The first and last hours have no drops, so that they can be compared.
    drops = set((rng.choice(np.arange(360, 360 * (HOURS - 1)), DROPS, replace=False)).tolist())
    writer = pipe.open("wb")
    for piece in range(360 * HOURS):  # of ten seconds
        if piece in drops:
            writer.close()
            subscriber.until(health="waiting", position_s=lambda at, piece=piece: at >= 10 * piece)
            writer = pipe.open("wb")
        writer.write(hour[piece % 360 * 20 * RATE :][: 20 * RATE])
        if piece % 360 == 359:
            memory.append(memory_mb(daemon))
    writer.flush()
    status = subscriber.until(position_s=lambda at: at >= 3600 * HOURS - 1)
    writer.close()
    events = [
        m
        for m in eventually(lambda: list(read_history(processes.folder / "state", 0)))
        if m.offset is not None
    ]
    first, last = (
        Counter(
            (m.label, round(m.onset % 3600, 3), round(m.offset % 3600, 3))
            for m in events
            if m.onset // 3600 == at
        )
        for at in (0, HOURS - 1)
    )
    print(
        f"{HOURS} hours in {time.monotonic() - began:.0f} s; "
        f"{status['reconnects']} reconnects; {status['dropped_s']} s dropped"
    )
    print(f"position at the end: {status['position_s']} s of {3600 * HOURS}")
    print(f"memory after hours 1, 2, 12 and 24: {', '.join(f'{memory[at]:.1f}' for at in (0, 1, 11, -1))} MB")
    print(f"{len(events)} events; the longest lasts {max(m.offset - m.onset for m in events):.1f} s")
    print(f"first hour {first.total()} events, last {last.total()}, identical {(first & last).total()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as started:
        soak(started)
