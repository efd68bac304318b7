"""Cutting a stream into the sounds that stand out of its background."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from sedstream.audio.conditioner import Samples

LOUDER = 4.0  # times the background's RMS: 12 dB
QUIETEST_RMS = 1e-3
BEFORE_S, AFTER_S, BACKGROUND_S = 0.5, 1.0, 3.0


def loud_stretches(pieces: Iterable[Samples], piece_s: float, longest_s: float) -> Iterator[Samples]:
    """Each sound with a little of the quiet around it. The first BEFORE_S only measure the background."""
    before: deque[Samples] = deque(maxlen=round(BEFORE_S / piece_s))
    levels: deque[float] = deque(maxlen=round(BACKGROUND_S / piece_s))
    sound: list[Samples] = []
    quiet_s = 0.0
    for piece in pieces:
        level = float(piece.std())
        loud = len(levels) * piece_s >= BEFORE_S and level > max(
            LOUDER * float(np.median(levels)), QUIETEST_RMS
        )
        if not sound and not loud:
            before.append(piece)
            levels.append(level)
            continue
        sound = sound or list(before)
        sound.append(piece)
        quiet_s = 0.0 if loud else quiet_s + piece_s
        if quiet_s >= AFTER_S or len(sound) * piece_s >= longest_s:
            yield np.concatenate(sound)
            sound = []
            before.clear()
