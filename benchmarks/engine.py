"""The built-in model on each back end, decoder included, side by side with eager torch on the same device.

It needs only numpy, msgspec, onnxruntime and torch. With a GPU it first checks CUDA against the reference.
"""

import time

import numpy as np
import torch

from sedstream.audio.demo import demo_scene
from sedstream.engine.eager import EagerBackend
from sedstream.engine.streams import Engine
from sedstream.modelfile import load_model

MODEL = load_model()
STEP = MODEL.header.architecture.step
STEP_S = STEP / MODEL.header.architecture.rate_hz
SCENE = demo_scene().samples.reshape(-1, STEP)


def engine(name, streams):
    made = Engine(MODEL, "cpu" if name == "eager cuda" else name, streams)
    if name == "eager cuda":
        made.backend = EagerBackend(MODEL, streams, "cuda")
    return made


def ticks(streams, count):
    """Each stream is at its own place in the scene."""
    return [SCENE[(at + 37 * np.arange(streams)) % len(SCENE), None] for at in range(count)]


def check_cuda(streams=5):
    engines, slots = [engine(name, streams) for name in ("cuda", "eager")], np.arange(streams)
    found, error = ([], []), 0.0
    for audio in ticks(streams, len(SCENE)):
        results = [each.step(slots, audio) for each in engines]
        error = max(error, np.abs(results[0].scores - results[1].scores).max())
        for events, result in zip(found, results, strict=True):
            events += [(slot, event.label, event.onset, event.offset) for slot, event in result.events]
    print(f"CUDA against the reference: same events {found[0] == found[1]}, largest score error {error:.1e}")


def measure(name, streams):
    running, slots, audio, times = (
        engine(name, streams),
        np.arange(streams),
        ticks(streams, max(8, 2000 // streams)),
        [],
    )
    for tick in audio * 2:
        began = time.perf_counter()
        running.step(slots, tick)
        times.append(time.perf_counter() - began)
    tick_s = np.median(times[len(audio) :])
    print(
        f"{name:11}{streams:6} streams {1e6 * tick_s:9.0f} us a tick {streams * STEP_S / tick_s:9.0f}x live"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    plan = [(name, streams) for streams in (1, 64) for name in ("eager", "cpu")]
    if torch.cuda.is_available():
        check_cuda()
        plan += [(name, streams) for streams in (1, 1024, 16_384) for name in ("eager cuda", "cuda")]
    for name, streams in plan:
        measure(name, streams)
