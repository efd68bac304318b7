"""A short synthetic scene, for trying the daemon without a microphone."""

import numpy as np

from sedstream.audio.alarms import ALARMS
from sedstream.audio.conditioner import Block

RATE_HZ = 16_000
LENGTH_S = 16.0
SCORE = (("doorbell", 1.0, 3.0), ("smoke_alarm", 5.0, 4.0), ("siren", 10.5, 3.5))  # label, onset, longest


def demo_scene() -> Block:
    rng = np.random.default_rng(3)
    scene = rng.normal(0, 0.002, round(LENGTH_S * RATE_HZ))
    for label, onset_s, longest_s in SCORE:
        sound = ALARMS[label](rng, RATE_HZ)[: round(longest_s * RATE_HZ)]
        sound *= np.linspace(len(sound) / (0.05 * RATE_HZ), 0, len(sound)).clip(max=1)
        start = round(onset_s * RATE_HZ)
        scene[start : start + len(sound)] += 0.3 * sound / np.abs(sound).max()
    return Block(scene.astype(np.float32)[:, None], RATE_HZ)
