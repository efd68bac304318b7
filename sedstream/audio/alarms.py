"""Synthetic smoke alarms, doorbells and sirens, for the demo and to widen scarce training classes."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Wave = NDArray[np.float64]


def tone(pitch_hz: Wave, harmonics: Wave, rate_hz: int) -> Wave:
    """A tone that follows `pitch_hz` sample by sample, without the harmonics that would alias."""
    phase = (2 * np.pi * (np.cumsum(pitch_hz / rate_hz) % 1)).astype(np.float32)
    wave = np.zeros(len(phase))
    for order, amplitude in enumerate(harmonics, start=1):
        if amplitude and order * pitch_hz.max() < 0.49 * rate_hz:
            wave += amplitude * np.sin(order * phase)
    return wave


def gate(pattern_s: list[tuple[float, float]], rate_hz: int) -> Wave:
    """An envelope of (on, off) times, with edges of 4 ms."""
    parts = []
    for on_s, off_s in pattern_s:
        time_s = np.arange(round((on_s + off_s) * rate_hz)) / rate_hz
        parts.append((np.minimum(time_s, on_s - time_s) / 0.004).clip(0, 1))
    return np.concatenate(parts)


def strike(pitch_hz: float, partials: dict[float, float], decay_s: float, samples: int, rate_hz: int) -> Wave:
    """A struck bar or bell. `partials` maps frequency ratios to amplitudes; high ones die first."""
    time_s = np.arange(samples, dtype=np.float32) / rate_hz
    wave = np.zeros(samples)
    for ratio, amplitude in partials.items():
        if ratio * pitch_hz < 0.49 * rate_hz:
            fade = np.exp((time_s * float(-(ratio**0.6) / decay_s)).clip(-20))
            wave += amplitude * fade * np.sin(float(2 * np.pi * ratio * pitch_hz) * time_s)
    return wave * (time_s / 0.002).clip(0, 1)


def smoke_alarm(rng: Generator, rate_hz: int) -> Wave:
    """A piezo horn near 3.1 kHz: the three-pulse evacuation signal, or steady or swept beeps."""
    style = rng.choice(["three", "steady", "swept"], p=[0.45, 0.4, 0.15])
    if style == "three":
        on_s, off_s = rng.uniform(0.4, 0.65), rng.uniform(0.3, 0.55)
        pattern = [(on_s, off_s), (on_s, off_s), (on_s, off_s + rng.uniform(0.5, 1.0))] * 2
    else:
        period_s, duty = np.exp(rng.uniform(np.log(0.13), np.log(0.9))), rng.uniform(0.5, 0.9)
        pattern = [(period_s * duty, period_s * (1 - duty))] * int(rng.uniform(2.5, 5) / period_s)
    envelope = gate(pattern, rate_hz)
    time_s = np.arange(len(envelope)) / rate_hz
    depth = rng.uniform(0.05, 0.2) if style == "swept" else rng.uniform(0, 0.015)
    pitch_hz = rng.uniform(2800, 3600) * (1 + depth * (time_s / sum(pattern[0]) % 1 - 0.5))
    rasp = 1 + rng.uniform(0, 0.6) ** 2 * np.sin(2 * np.pi * rng.uniform(30, 200) * time_s)
    return envelope * rasp * tone(pitch_hz, np.array([1, rng.uniform(0, 0.3), rng.uniform(0, 0.2)]), rate_hz)


def doorbell(rng: Generator, rate_hz: int) -> Wave:
    """A ding-dong of struck bars or of an electronic chime, or the Westminster quarters."""
    if rng.random() < 0.55:  # the modes of a free bar
        partials = {1.0: 1.0, 1.003: rng.uniform(0, 0.4)}
        partials |= {ratio * rng.uniform(0.97, 1.03): rng.random() ** 2 for ratio in (2.76, 5.4, 8.93)}
    else:
        even, slope = rng.choice([0.05, 1.0]), rng.uniform(0.6, 2.5)
        partials = {float(n): (1 if n % 2 else even) * rng.uniform(0.5, 1) / n**slope for n in range(1, 8)}
    third = -int(rng.choice([3, 4, 4, 5]))
    tunes = [[0, third], [0, third] * 2, [0, -4, -2, -9, -9, -2, 0, -4], [0, -3, -7]]
    tune = tunes[rng.choice(4, p=[0.6, 0.22, 0.12, 0.06])]
    pitch_hz, beat_s, decay_s = 480 * 2 ** rng.uniform(0, 1.3), rng.uniform(0.25, 0.8), rng.uniform(0.25, 1.0)
    ring = round(3.5 * decay_s * rate_hz)
    wave = np.zeros(round(len(tune) * beat_s * rate_hz) + ring)
    for beat, semitones in enumerate(tune):
        start = round(beat * beat_s * rate_hz)
        note = strike(pitch_hz * 2 ** (semitones / 12), partials, decay_s, ring, rate_hz)
        wave[start : start + ring] += rng.uniform(0.6, 1) * note
    return wave


def siren(rng: Generator, rate_hz: int) -> Wave:
    """An emergency vehicle's wail, yelp or two tones."""
    time_s = np.arange(round(rng.uniform(3, 6) * rate_hz)) / rate_hz
    style = rng.choice(["wail", "yelp", "two"])
    period_s = rng.uniform(*{"wail": (2.5, 7.0), "yelp": (0.2, 0.45), "two": (0.8, 1.6)}[style])
    cycle = (time_s / period_s + rng.random()) % 1
    if style == "two":
        pitch_hz = rng.uniform(400, 800) * np.where(cycle < 0.5, 1, rng.uniform(1.2, 1.4))
    else:
        sweep = np.sin(np.pi * cycle ** rng.uniform(0.6, 1.2))
        pitch_hz = rng.uniform(500, 800) * (1 + rng.uniform(0.7, 1.3) * sweep)
    harmonics = rng.uniform(0.1, 1, 6) / np.arange(1, 7) ** rng.uniform(0.5, 2)
    return gate([(len(time_s) / rate_hz, 0)], rate_hz) * tone(pitch_hz, harmonics, rate_hz)


ALARMS: dict[str, Callable[[Generator, int], Wave]] = {
    "smoke_alarm": smoke_alarm,
    "doorbell": doorbell,
    "siren": siren,
}
