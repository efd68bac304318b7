"""Choosing each class's decoder rule on validation data, with the daemon's own decoder."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sedstream.decoder import Rule
from sedstream_train.data.supply import Validation
from sedstream_train.data.takes import COLLAR_S
from sedstream_train.evaluation.scoring import Scores
from sedstream_train.evaluation.timelines import MAX_GAP_S, Timeline, decode, figures_of, timelines
from sedstream_train.settings import Tuning

THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
RELEASES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
MAX_DURATION_S = 0.4  # every frame of it is a frame of delay
MARGIN = 0.01  # by which a class's own rule must beat the shared one; less is noise...
LUCK = 0.5  # ...and so is this over the number of its examples: a clip mixed many times is still one


def _climb(
    rule: Rule,
    choices: dict[str, list[float]],
    quality: Callable[[list[Rule]], NDArray[np.float64]],
    margin: float,
) -> Rule:
    """Improve one setting at a time. The threshold goes first and last, since the others move it."""
    for key in [*choices, "threshold"]:
        rules = [
            rule,
            *(replace(rule, **{key: value}) for value in choices[key] if value != getattr(rule, key)),
        ]
        qualities = quality(rules)
        qualities[0] += margin
        rule = rules[int(qualities.argmax())]
    return rule


def tune(
    scores: list[Scores], validation: Validation, labels: tuple[str, ...], hop_s: float, settings: Tuning
) -> tuple[tuple[Rule, ...], dict[str, dict[str, float]]]:
    """A rule for each class, and its figures. One rule is fitted to all, and then each class may differ."""
    lines = timelines(scores, validation, labels, hop_s, settings.merge_s)
    weights = {name: getattr(settings, name) for name in ("frame", "segment", "onset", "clip", "prompt")}

    def quality(chosen: list[Timeline]) -> Callable[[list[Rule]], NDArray[np.float64]]:
        def of(figures: dict[str, float]) -> float:
            f1 = sum(weight * figures[name] for name, weight in weights.items()) / (
                sum(weights.values()) or 1
            )
            return f1 - settings.false_alarm * figures["false_alarms_per_h"]

        return lambda rules: np.mean(
            [
                [of(figures_of(found, line, hop_s)) for found in decode(line.scores, rules, hop_s)]
                for line in chosen
            ],
            axis=0,
        )

    def durations(low_s: float, high_s: float) -> list[float]:
        frames = np.geomspace(max(1, low_s / hop_s), max(1, high_s / hop_s), 6).round()
        return [round(count * hop_s, 6) for count in np.unique(frames).tolist()]

    rules = [Rule()] * len(labels)
    if settings.enabled and (seen := [line for line in lines if len(line.truth)]):
        typical_s = hop_s * float(np.median(np.concatenate([np.diff(line.truth)[:, 0] for line in seen])))
        choices = {
            "threshold": [threshold for threshold in THRESHOLDS if threshold >= settings.lowest],
            "min_gap_s": durations(settings.merge_s, max(settings.merge_s, min(MAX_GAP_S, 2 * typical_s))),
            "release": list(RELEASES),
            "min_duration_s": durations(0, min(MAX_DURATION_S, typical_s / 2)),
            "lead_s": [0.0, *durations(0, min(COLLAR_S, typical_s / 4))],
        }
        first = Rule(threshold=max(0.5, settings.lowest), release=0.3, min_gap_s=choices["min_gap_s"][0])
        shared = _climb(first, choices, quality(seen), 0.0)
        clips = Counter(label for take in validation.bare for label in {span.label for span in take.spans})
        rules = [
            _climb(shared, choices, quality([line]), max(MARGIN, LUCK / examples))
            if (examples := clips[label] or len(line.truth))
            else shared
            for label, line in zip(labels, lines, strict=True)
        ]
    figures = {
        label: {
            name: round(float(value), 3)
            for name, value in figures_of(decode(line.scores, [rule], hop_s)[0], line, hop_s).items()
        }
        for label, line, rule in zip(labels, lines, rules, strict=True)
    }
    return tuple(rules), figures
