"""Pairing a reference's true events with what a model, or a table of detections, found."""

import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sedstream.audio.files import SUFFIXES, find_files, read_blocks
from sedstream.batch import run_all
from sedstream.detector import Detector
from sedstream.engine.backends import Device
from sedstream.errors import SedstreamError
from sedstream.events import Event
from sedstream.modelfile import Model
from sedstream_train.annotations.folder import Recordings, match_rows, read_annotations, read_rows
from sedstream_train.annotations.records import Row
from sedstream_train.data.catalogue import Entry, entries_of
from sedstream_train.data.takes import Span, crop_spans

log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    """One annotated stretch of a recording. Times count from the recording's start."""

    entry: Entry
    found: list[Event]
    seconds: float | None  # of the stretch, if the audio is at hand

    @property
    def truth(self) -> list[Span]:
        start_s = self.entry.stretch[0]
        return [
            Span(on + start_s, off + start_s, label)
            for on, off, label in crop_spans(self.entry.spans, *self.entry.stretch)
        ]

    @property
    def sides(self) -> tuple[list[Span], list[Span]]:
        """The true events and those found, in time from the start of the stretch."""
        start_s = self.entry.stretch[0]
        found = [Span(e.onset - start_s, (e.offset or 0) - start_s, e.label) for e in self.found]
        return crop_spans(self.entry.spans, *self.entry.stretch), found


def read_reference(path: Path) -> list[Entry]:
    """A table's recordings are looked for under its folder, then that folder's parent's `audio`."""
    if path.is_dir():
        annotated = read_annotations(path, find_files(path))
    else:
        rows = read_rows(path)
        audio = find_files(path.parent) or find_files(path.resolve().parent.parent / "audio")
        recordings = Recordings(audio)
        own = recordings.beside(path) or path
        located = {
            name: recordings.named(name, path) or Path(name) for name in {row.filename for row in rows} - {""}
        }
        annotated = defaultdict(list)
        for row in rows:
            annotated[located.get(row.filename, own)].append(row)
    entries = [entry for recording, rows in annotated.items() for entry in entries_of(recording, rows)]
    timed = [entry for entry in entries if entry.role == "recording"]
    if not any(entry.spans for entry in timed):
        raise SedstreamError(f"{path}: found no events with times to score against")
    if len(timed) < len(entries):
        log.warning("left out %d recordings whose labels have no times", len(entries) - len(timed))
    return timed


def _compare(entry: Entry, events: list[Event], seconds: float | None) -> Comparison:
    start_s, stop_s = entry.stretch
    inside = [
        Event(
            event.label,
            max(event.onset, start_s),
            min(event.offset or 0, stop_s),
            event.detected,
            event.score,
        )
        for event in events
        if event.onset < stop_s and (event.offset or 0) > start_s
    ]
    return Comparison(entry, inside, seconds and max(0.0, min(seconds, stop_s) - start_s))


def from_model(entries: list[Entry], model: Model, device: Device) -> list[Comparison]:
    """The model runs as it does in the daemon."""
    annotated = {label for entry in entries for label in entry.labels}
    if not (shared := annotated & set(model.header.labels)):
        raise SedstreamError(f"{model.name} has none of the reference's classes, such as {min(annotated)!r}")
    if unknown := sorted(annotated - shared):
        log.warning("the model lacks these classes, which count as missed: %s", ", ".join(unknown))

    def work(detector: Detector, path: Path) -> tuple[list[Event], float]:
        frames: list[int] = []
        detector.on_scores = lambda scores: frames.append(len(scores))
        return detector.detect(path), sum(frames) * detector.hop_s

    results = {}
    for path, result in run_all(list(dict.fromkeys(entry.path for entry in entries)), work, model, device):
        if isinstance(result, SedstreamError):
            raise result
        results[path] = result
    return [_compare(entry, *results[entry.path]) for entry in entries]


def from_events(entries: list[Entry], table: Path) -> list[Comparison]:
    paths = list(dict.fromkeys(entry.path for entry in entries))
    rows = read_rows(table)
    matched = (
        {paths[0]: rows}
        if len(paths) == 1 and not any(row.filename for row in rows)
        else match_rows([table], paths)
    )
    if rows and not matched:
        raise SedstreamError(f"{table}: it names none of the reference's recordings")
    if any(row.label and row.onset is None for row in rows):
        raise SedstreamError(f"{table}: detections need times")

    def event(row: Row) -> Event:
        return Event(
            row.label, row.onset or 0, row.offset, math.nan if row.detected is None else row.detected, 1.0
        )

    seconds = {
        path: sum(len(samples) / rate_hz for samples, rate_hz in read_blocks(path))
        for path in paths
        if path.suffix.lower() in SUFFIXES and path.is_file()
    }
    return [
        _compare(
            entry, [event(row) for row in matched.get(entry.path, []) if row.label], seconds.get(entry.path)
        )
        for entry in entries
    ]
