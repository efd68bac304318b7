"""Quick figures of a decoder rule on validation scores: a search tries thousands, too many for sed_eval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sedstream.decoder import Decoder, Rule
from sedstream_train.data.supply import Validation
from sedstream_train.data.takes import COLLAR_S, merge_spans
from sedstream_train.evaluation.scoring import Scores

PROMPT_S = 0.5
MAX_GAP_S = 1.0  # of a rule

Frames = NDArray[np.int64]


class Timeline(NamedTuple):
    """One class over all the takes laid end to end, with silence between them. Times count frames."""

    scores: NDArray[np.float32]
    truth: Frames  # (events, 2)
    starts: Frames  # of the takes
    timed: int  # so many of the takes have times to trust
    quiet: NDArray[np.bool_]  # the takes with no event of any class
    quiet_hours: float


def timelines(
    scores: list[Scores], validation: Validation, labels: tuple[str, ...], hop_s: float, merge_s: float
) -> list[Timeline]:
    takes = validation.timed + validation.bare
    pause = round(max(MAX_GAP_S, merge_s) / hop_s) + 1
    joined = np.concatenate([np.pad(score, ((pause, pause), (0, 0))) for score in scores])
    lengths = np.array([len(score) for score in scores])
    starts = np.concatenate([[0], np.cumsum(lengths + 2 * pause)])
    quiet = np.array([not take.spans for take in takes])
    truth: dict[str, list[tuple[int, int]]] = {label: [] for label in labels}
    for take, start in zip(takes, starts + pause, strict=False):
        for onset, offset, label in merge_spans(take.spans, merge_s):
            first = start + round(onset / hop_s)
            truth[label].append((first, max(first + 1, start + round(offset / hop_s))))
    hours = float(lengths[quiet].sum()) * hop_s / 3600
    return [
        Timeline(
            column,
            np.array(truth[label], np.int64).reshape(-1, 2),
            starts,
            len(validation.timed),
            quiet,
            hours,
        )
        for label, column in zip(labels, np.ascontiguousarray(joined.T), strict=True)
    ]


def decode(scores: NDArray[np.float32], rules: list[Rule], hop_s: float) -> list[Frames]:
    """The onset, offset and announcement of each event that each rule finds. A rule stands for a class."""
    decoder, slot = Decoder(rules, hop_s), np.zeros(1, np.intp)
    pieces = [
        decoder.step(slot, np.broadcast_to(piece[None, :, None], (1, len(piece), len(rules))))
        for piece in np.array_split(scores, -(-len(scores) // 512))
    ]
    decisions = np.concatenate(pieces)
    # Onsets and offsets by turns.
    lanes = (decisions[decisions["label"] == lane] for lane in range(len(rules)))
    return [np.stack([own["onset"][::2], own["offset"][1::2], own["frame"][::2]], axis=1) for own in lanes]


def _f1(hits: float, found: float, wanted: float) -> float:
    return 2 * hits / (found + wanted) if found + wanted else 0.0


def _overlap_f1(found: Frames, truth: Frames, end: int, size: int) -> float:
    """F1 over segments of `size` frames."""
    rolls = []
    for events in (found, truth):
        edges = np.bincount(events[:, 0] // size, minlength=end // size + 2)
        edges -= np.bincount(-(-events[:, 1] // size), minlength=len(edges))
        rolls.append(edges.cumsum() > 0)
    return _f1((rolls[0] & rolls[1]).sum(), rolls[0].sum(), rolls[1].sum())


def figures_of(found: Frames, line: Timeline, hop_s: float) -> dict[str, float]:
    end = line.starts[line.timed]
    timed, truth = found[found[:, 0] < end], line.truth[line.truth[:, 0] < end]
    collar = round(COLLAR_S / hop_s)
    near = np.searchsorted(timed[:, 0], truth[:, 0] + collar, "right") > np.searchsorted(
        timed[:, 0], truth[:, 0] - collar
    )
    prompt = np.searchsorted(timed[:, 2], truth[:, 0] + round(PROMPT_S / hop_s)) > np.searchsorted(
        timed[:, 2], truth[:, 0]
    )
    found_in, true_in = (
        np.searchsorted(line.starts, events[:, 0], "right") - 1 for events in (found, line.truth)
    )
    found_clips, true_clips = (
        {take for take in takes.tolist() if take >= line.timed} for takes in (found_in, true_in)
    )
    return {
        "frame": _overlap_f1(timed, truth, end, 1),
        "segment": _overlap_f1(timed, truth, end, max(1, round(1 / hop_s))),
        "onset": _f1(min(near.sum(), len(timed)), len(timed), len(truth)),
        "clip": _f1(len(found_clips & true_clips), len(found_clips), len(true_clips)),
        "prompt": prompt.sum() / max(1, len(truth)),
        # Minutes of audio cannot show a rate an hour, so one alarm never counts as more than four.
        "false_alarms_per_h": line.quiet[found_in].sum() / max(line.quiet_hours, 0.25),
    }
