"""F1 and error rate through sed_eval, and two figures of a live detector: false alarms and delay."""

import bisect
import math
import statistics
from collections import Counter, defaultdict
from typing import Any

from sedstream.outputs.lines import printable
from sedstream_train.data.takes import COLLAR_S, Span
from sedstream_train.evaluation.comparisons import Comparison
from sedstream_train.evaluation.counts import event_counts, segment_counts

KINDS = ("frame", "segment", "event")

Figures = dict[str, Any]


def _rates(counts: Counter[str]) -> dict[str, float]:
    """From counts, because sed_eval's own F1 is NaN when nothing is detected."""
    f1 = 2 * counts["Ntp"] / max(counts["Nref"] + counts["Nsys"], 1)
    # A substitution is one error, and not a miss as well as an insertion. A class alone has none.
    errors = counts["Nref"] + counts["Nsys"] - 2 * counts["Ntp"] - counts["S"] - counts["Nsubs"]
    return {"f1": round(f1, 4), "er": round(errors / max(counts["Nref"], 1), 4)}


def _alarms_and_delays(comparisons: list[Comparison]) -> tuple[Counter[str], dict[str, list[float]]]:
    """A false alarm overlaps no true event of its class. Delay runs from a true onset to its announcement."""
    alarms, delays = Counter[str](), defaultdict(list)
    for comparison in comparisons:
        truth = defaultdict(list)
        for span in comparison.truth:
            truth[span.label].append(span)
        heard: dict[Span, float] = {}
        for event in comparison.found:
            spans = truth[event.label]
            first = bisect.bisect_left(spans, event.onset - COLLAR_S, key=lambda span: span.offset)
            last = bisect.bisect_right(spans, (event.offset or 0) + COLLAR_S, key=lambda span: span.onset)
            alarms[event.label] += first >= last
            if begun := [span for span in spans[first:last] if span.onset <= event.detected]:
                heard.setdefault(min(begun, key=lambda span: abs(span.onset - event.onset)), event.detected)
        for span, detected in heard.items():
            delays[span.label].append(detected - span.onset)
    return alarms, delays


def measure(comparisons: list[Comparison]) -> Figures:
    """Frame (10 ms), segment (1 s) and event figures, overall (micro-averaged) and for each class."""
    recordings = [comparison.sides for comparison in comparisons]
    counts = segment_counts(recordings, 0.01), segment_counts(recordings, 1.0), event_counts(recordings)
    alarms, delays = _alarms_and_delays(comparisons)
    hours = sum(math.nan if c.seconds is None else c.seconds for c in comparisons) / 3600

    def figures(label: str | None, false_alarms: int, delays_s: list[float]) -> Figures:
        return {kind: _rates(own[label]) for kind, own in zip(KINDS, counts, strict=True)} | {
            "false_alarms_per_h": round(false_alarms / hours, 2) if hours > 0 else None,
            "median_delay_s": round(statistics.median(delays_s), 3) if delays_s else None,
        }

    labels = sorted({span.label for sides in recordings for spans in sides for span in spans})
    classes = {label: figures(label, alarms[label], delays[label]) for label in labels}
    return figures(None, alarms.total(), [s for own in delays.values() for s in own]) | {"classes": classes}


def summary(figures: Figures) -> str:
    rows = {printable(label): row for label, row in figures["classes"].items()}
    width = max(7, *map(len, rows))
    lines = [
        f"{'':{width}}"
        + "".join(f"{kind + ' F1':>12}{'ER':>6}" for kind in KINDS)
        + "  false alarms/h  delay, s"
    ]
    for name, row in [("overall", figures), *rows.items()]:
        alarms, delay = (
            ("-" if row[key] is None else f"{row[key]:.2f}")
            for key in ("false_alarms_per_h", "median_delay_s")
        )
        rates = "".join(f"{row[kind]['f1']:12.3f}{row[kind]['er']:6.2f}" for kind in KINDS)
        lines.append(f"{name:{width}}{rates}{alarms:>16}{delay:>10}")
    return "\n".join(lines)
