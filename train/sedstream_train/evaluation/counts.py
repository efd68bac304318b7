"""sed_eval's counts of hits and errors, in time that grows only with the number of events.

It loops in Python over every segment, and over every pair of events in a file. So it is asked once about
each kind of segment, and about events in small batches between which nothing can match.
"""

import itertools
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sedstream_train.data.takes import COLLAR_S, Span

with warnings.catch_warnings(action="ignore"):  # about pkg_resources
    from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

ROUNDING_S = 1e-6  # keeps a time that lies on the grid, or on the collar's edge, from falling off it
BATCH = 12  # events, true and found together

Sides = tuple[list[Span], list[Span]]  # one recording's true events, and those found
Counts = dict[str | None, Counter[str]]  # of each class, and under None of all


class _Question(NamedTuple):
    sides: Sides
    times: int  # that its answer counts


def segment_counts(recordings: Iterable[Sides], segment_s: float) -> Counts:
    kinds: Counter[frozenset[tuple[int, str]]] = Counter()  # the (side, label)s that sound in a segment
    for sides in recordings:
        edges = sorted(
            edge
            for side, spans in enumerate(sides)
            for onset, offset, label in spans
            for edge in (
                (math.floor((onset + ROUNDING_S) / segment_s), 1, (side, label)),
                (math.ceil(max(offset - ROUNDING_S, onset + ROUNDING_S) / segment_s), -1, (side, label)),
            )
        )
        sounding: Counter[tuple[int, str]] = Counter()
        for (at, change, key), (until, *_) in itertools.pairwise(edges):
            sounding[key] += change
            if until > at and (sounding := +sounding):
                kinds[frozenset(sounding)] += until - at

    def spans_of(kind: frozenset[tuple[int, str]], wanted: int) -> list[Span]:
        return [Span(0, 1, label) for side, label in kind if side == wanted]

    questions = (_Question((spans_of(kind, 0), spans_of(kind, 1)), times) for kind, times in kinds.items())
    return _ask(questions, SegmentBasedMetrics, time_resolution=1.0)


def event_counts(recordings: Iterable[Sides]) -> Counts:
    questions = (_Question(batch, 1) for sides in recordings for batch in _batches(sides))
    return _ask(questions, EventBasedMetrics, t_collar=COLLAR_S + ROUNDING_S, percentage_of_length=0.5)


def _batches(sides: Sides) -> Iterator[Sides]:
    """Cut only where the next onset is over a collar later."""
    batch: Sides = [], []
    last_s = -math.inf
    for span, side in sorted((span, side) for side, spans in enumerate(sides) for span in spans):
        if sum(map(len, batch)) >= BATCH and span.onset - last_s > COLLAR_S + 2 * ROUNDING_S:
            yield batch
            batch = [], []
        batch[side].append(span)
        last_s = span.onset
    if any(batch):
        yield batch


def _ask(questions: Iterable[_Question], metrics: type, **settings: float) -> Counts:
    """Labels go by number, since sed_eval reads some names, such as `none`, as no label at all."""
    counts: Counts = defaultdict(Counter)
    for sides, times in questions:
        labels = dict.fromkeys(span.label for spans in sides for span in spans)
        numbers = {label: f"c{number}" for number, label in enumerate(labels)}
        meter = metrics(list(numbers.values()), **settings)
        meter.evaluate(
            *([{"onset": on, "offset": off, "event_label": numbers[c]} for on, off, c in s] for s in sides)
        )
        answers = {None: meter.overall} | {label: meter.class_wise[numbers[label]] for label in labels}
        for label, answer in answers.items():
            counts[label].update({name: int(count) * times for name, count in answer.items()})
    return counts
