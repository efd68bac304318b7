"""Where in a clip its sound is, judged by energy."""

import numpy as np

from sedstream.audio.conditioner import Samples
from sedstream_train.data.takes import Span, merge_spans

FRAME_S = 0.01
RANGE_DB = 28.0  # below the loud frames, a sound has died away
ABOVE_FLOOR_DB = 8.0  # and closer to the clip's own noise than this, too
ALWAYS_DB = 12.0  # but this close to the loud frames it has not: steady sounds are their own floor


def find_activity(audio: Samples, rate_hz: int, label: str, bridge_s: float) -> tuple[list[Span], float]:
    """The spans in which the clip sounds, and its RMS level there. Digital silence has no spans."""
    size = max(1, min(round(FRAME_S * rate_hz), len(audio)))
    frames = audio[: len(audio) // size * size].reshape(-1, size)
    tilted = np.diff(frames, axis=1, prepend=frames[:, :1]) + 0.1 * (frames - frames.mean(1, keepdims=True))
    power = np.convolve(np.square(tilted).mean(axis=1), np.ones(3) / 3)[1:-1]  # tilted, against rumble
    level_db = 10 * np.log10(power + 1e-20)
    if level_db.max() < -150:
        return [], 0.0
    floor_db, loud_db = np.percentile(level_db[level_db > level_db.max() - 70], [10, 98])
    active = level_db >= max(loud_db - RANGE_DB, min(floor_db + ABOVE_FLOOR_DB, loud_db - ALWAYS_DB))
    edges_s = np.flatnonzero(np.diff(active, prepend=False, append=False)) * size / rate_hz
    spans = merge_spans((Span(on, off, label) for on, off in edges_s.reshape(-1, 2).tolist()), bridge_s)
    clicks_s = min(0.05, max(span.offset - span.onset for span in spans))
    return [span for span in spans if span.offset - span.onset >= clicks_s], float(frames[active].std())
