"""How fast an engine runs on this machine."""

import time

import numpy as np

from sedstream.audio.conditioner import Samples
from sedstream.engine.streams import Engine

WARM_UP = 3  # ticks
STAGGER = 37  # steps of the audio between one stream and the next


def time_ticks(engine: Engine, streams: int, audio: Samples, seconds: float) -> list[float]:
    """The seconds that each tick takes, samples in to events out, with one step of every stream in each."""
    step = engine.architecture.step
    steps, slots = np.resize(audio, (-(-len(audio) // step), 1, step)), np.arange(streams)
    times_s: list[float] = []
    end = time.perf_counter() + seconds
    while len(times_s) < 2 * WARM_UP or time.perf_counter() < end:
        heard = steps[(len(times_s) + STAGGER * slots) % len(steps)]
        began = time.perf_counter()
        engine.step(slots, heard)
        times_s.append(time.perf_counter() - began)
    return times_s[WARM_UP:]
