"""Pictures: a recording's spectrogram with its events, and learning curves."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy import signal

from sedstream.audio.conditioner import Samples
from sedstream.audio.files import read_blocks, read_mono
from sedstream.batch import list_recordings, output_stems
from sedstream.events import Event
from sedstream_train.data.takes import Span
from sedstream_train.evaluation.comparisons import Comparison

PAGE_S = 60  # of one picture
TRUE, FOUND = "#2a9d8f", "#e76f51"


def _pages(path: Path, rate_hz: int) -> Iterator[Samples]:
    rest = np.empty(0, np.float32)
    for piece in read_mono(path, rate_hz, 1024):
        rest = np.concatenate([rest, piece])
        while len(rest) > PAGE_S * rate_hz:
            page, rest = np.split(rest, [PAGE_S * rate_hz])
            yield page
    yield rest


@matplotlib.rc_context({"text.parse_math": False})  # a $ in a label is a $
def plot_recording(path: Path, truth: list[Span] | None, found: list[Event], stem: Path) -> None:
    """Write `stem`.png for the first minute, and `stem`-minute-N.png for each later one with an event."""
    rate_hz = next(read_blocks(path, 1024)).rate_hz
    bands = [("found", FOUND, [Span(event.onset, event.offset or 0, event.label) for event in found])]
    bands += [] if truth is None else [("true", TRUE, truth)]
    for minute, audio in enumerate(_pages(path, rate_hz)):
        start_s, stop_s = minute * PAGE_S, minute * PAGE_S + max(len(audio), 1) / rate_hz
        shown = [
            [span for span in spans if span.offset > start_s and span.onset < stop_s] for *_, spans in bands
        ]
        labels = sorted({span.label for spans in shown for span in spans})
        if minute and not labels:
            continue
        figure = Figure((14, 4 + 0.3 * len(labels)), layout="constrained")
        above, below = figure.subplots(2, sharex=True, height_ratios=[10, 1 + len(labels)])
        size = max(64, 2 * round(0.01 * rate_hz))
        power = signal.spectrogram(np.pad(audio, (0, size)), rate_hz, "hann", size, size // 2)[2]
        level_db = 10 * np.log10(power + 1e-20)
        extent = start_s, stop_s, 0, rate_hz / 2000
        above.imshow(
            level_db, "magma", aspect="auto", origin="lower", extent=extent, vmin=level_db.max() - 80
        )
        above.set(title=path.name.encode(errors="replace").decode(), ylabel="kHz")
        for lane, ((name, colour, _), spans) in enumerate(zip(bands, shown, strict=True)):
            rows = [labels.index(span.label) + 0.4 * ((len(bands) - 1) / 2 - lane) for span in spans]
            below.barh(
                rows,
                [span.offset - span.onset for span in spans],
                0.36,
                [span.onset for span in spans],
                color=colour,
                label=name if spans else None,
            )
        below.set(
            yticks=range(len(labels)),
            yticklabels=labels,
            ylim=(max(len(labels), 1) - 0.4, -0.6),
            xlim=extent[:2],
            xlabel="seconds",
        )
        if labels:
            figure.legend(loc="outside lower right", ncols=2, frameon=False)
        stem.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(f"{stem}-minute-{minute + 1}.png" if minute else f"{stem}.png", dpi=100)


def plot_comparisons(comparisons: list[Comparison], folder: Path) -> None:
    for recording, stem in output_stems(list_recordings([c.entry.path for c in comparisons])).items():
        own = [c for c in comparisons if c.entry.path == recording.path]
        plot_recording(
            recording.path,
            [s for c in own for s in c.truth],
            [e for c in own for e in c.found],
            folder / stem,
        )


def plot_curves(stages: list[list[dict[str, float]]], path: Path) -> None:
    figure = Figure((10, 3.5), layout="constrained")
    losses, precision = figure.subplots(1, 2)
    done = 0.0
    for curve in stages:
        steps = [done + point["step"] for point in curve]
        for axes, key, colour in (
            (losses, "training_loss", TRUE),
            (losses, "loss", FOUND),
            (precision, "precision", FOUND),
        ):
            axes.plot(steps, [point[key] for point in curve], "o-", color=colour)
        done = steps[-1]
    losses.legend(["training", "validation"], frameon=False)
    losses.set(xlabel="step", ylabel="loss", yscale="log")
    precision.set(xlabel="step", ylabel="average precision, validation")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format="png", dpi=100)
