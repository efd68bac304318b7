"""F1 and error rate through sed_eval, and two figures of a live detector: false alarms and delay."""

import bisect
import math
import statistics
import warnings
from collections import defaultdict
from typing import Any

from sedstream.outputs.lines import printable
from sedstream_train.data.takes import Span
from sedstream_train.evaluation.comparisons import Comparison

with warnings.catch_warnings(action="ignore"):  # about pkg_resources
    from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

COLLAR_S = 0.2
KINDS = ("frame", "segment", "event")

Figures = dict[str, Any]


def _for_sed_eval(
    spans: list[Span], numbers: dict[str, str], start_s: float, nudge_s: float
) -> list[Figures]:
    """Labels go by number, since sed_eval reads some names, such as `none`, as no label at all.

    It takes the floor of onsets and the ceiling of offsets. The nudge keeps a time that lies on the
    grid from falling off it by a rounding error.
    """
    return [
        {
            "filename": "-",
            "event_label": numbers[label],
            "onset": on - start_s + nudge_s,
            "offset": max(off - start_s - nudge_s, on - start_s + nudge_s),
        }
        for on, off, label in spans
    ]


def _rates(counts: dict[str, float], errors: float) -> dict[str, float]:
    """From counts, because sed_eval's own F1 is NaN when nothing is detected."""
    f1 = 2 * counts["Ntp"] / max(counts["Nref"] + counts["Nsys"], 1)
    return {"f1": round(float(f1), 4), "er": round(float(errors / max(counts["Nref"], 1)), 4)}


def _live_figures(comparisons: list[Comparison], label: str | None) -> Figures:
    """A false alarm overlaps no true event of its class. Delay runs from a true onset to its announcement."""
    alarms, delays = 0, []
    for comparison in comparisons:
        truth = defaultdict(list)
        for span in comparison.truth:
            truth[span.label].append(span)
        heard: dict[Span, float] = {}
        for event in comparison.found:
            if label in (None, event.label):
                spans = truth[event.label]
                first = bisect.bisect_left(spans, event.onset - COLLAR_S, key=lambda span: span.offset)
                last = bisect.bisect_right(spans, (event.offset or 0) + COLLAR_S, key=lambda span: span.onset)
                alarms += first >= last
                if begun := [span for span in spans[first:last] if span.onset <= event.detected]:
                    heard.setdefault(
                        min(begun, key=lambda span: abs(span.onset - event.onset)), event.detected
                    )
        delays += [detected - span.onset for span, detected in heard.items()]
    hours = sum(math.nan if c.seconds is None else c.seconds for c in comparisons) / 3600
    return {
        "false_alarms_per_h": round(alarms / hours, 2) if hours > 0 else None,
        "median_delay_s": round(statistics.median(delays), 3) if delays else None,
    }


def measure(comparisons: list[Comparison]) -> Figures:
    """Frame (10 ms), segment (1 s) and event figures, overall (micro-averaged) and for each class."""
    labels = sorted(
        {s.label for c in comparisons for s in c.truth} | {e.label for c in comparisons for e in c.found}
    )
    numbers = {label: f"c{number}" for number, label in enumerate(labels)}
    names = list(numbers.values())
    meters = (
        SegmentBasedMetrics(names, 0.01),
        SegmentBasedMetrics(names, 1.0),
        EventBasedMetrics(names, t_collar=COLLAR_S + 1e-6, percentage_of_length=0.5),
    )
    for comparison in comparisons:
        found = [Span(event.onset, event.offset or 0, event.label) for event in comparison.found]
        for meter in meters:
            meter.evaluate(
                *(
                    _for_sed_eval(spans, numbers, comparison.entry.stretch[0], 1e-8)
                    for spans in (comparison.truth, found)
                )
            )

    figures: Figures = {}
    classes: Figures = {label: {} for label in labels}
    for kind, meter in zip(KINDS, meters, strict=True):
        overall = meter.overall
        wrong = ("Nsubs", "Nfn", "Nfp") if kind == "event" else ("S", "D", "I")
        figures[kind] = _rates(overall, sum(overall[name] for name in wrong))
        for label, number in numbers.items():
            counts = meter.class_wise[number]
            classes[label][kind] = _rates(counts, counts["Nfn"] + counts["Nfp"])
    for label in labels:
        classes[label] |= _live_figures(comparisons, label)
    return figures | _live_figures(comparisons, None) | {"classes": classes}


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
