"""Labelled audio in memory: what scenes and recordings both come down to."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sedstream.audio.conditioner import Samples

COLLAR_S = 0.2  # within which a found onset counts as the true one


class Span(NamedTuple):
    """A true event, in seconds."""

    onset: float
    offset: float
    label: str


class Take(NamedTuple):
    audio: Samples
    spans: list[Span]


def merge_spans(spans: Iterable[Span], gap_s: float = 0.0) -> list[Span]:
    """Join spans of one class that overlap or lie less than `gap_s` apart."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.label, span.onset)):
        if merged and merged[-1].label == span.label and span.onset < merged[-1].offset + gap_s:
            merged[-1] = merged[-1]._replace(offset=max(merged[-1].offset, span.offset))
        else:
            merged.append(span)
    return sorted(merged)


def crop_spans(spans: Iterable[Span], start_s: float, stop_s: float) -> list[Span]:
    """What lies between two times, counted from the first."""
    return [
        Span(max(span.onset, start_s) - start_s, min(span.offset, stop_s) - start_s, span.label)
        for span in spans
        if span.offset > start_s and span.onset < stop_s
    ]


def piano_roll(
    spans: Iterable[Span], labels: tuple[str, ...], frames: int, hop_s: float
) -> NDArray[np.bool_]:
    """(frames, classes): whether an event covers the middle of the frame. Each gets at least one."""
    roll = np.zeros((frames, len(labels)), bool)
    for span in spans:
        first = round(span.onset / hop_s)
        roll[first : max(first + 1, round(span.offset / hop_s)), labels.index(span.label)] = True
    return roll
