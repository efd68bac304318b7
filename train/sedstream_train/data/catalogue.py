"""What a data folder holds, found without decoding any audio."""

import logging
import math
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from sedstream.architecture import MAX_CLASSES
from sedstream.audio.files import find_files
from sedstream.errors import SedstreamError
from sedstream_train.annotations.folder import read_annotations
from sedstream_train.annotations.records import ANNOTATED, Row
from sedstream_train.data.takes import Span, merge_spans

log = logging.getLogger(__name__)

NO_LABELS = "found no labels; give a folder of clips for each class, or annotations"

Role = Literal["clip", "other", "background", "recording", "weak"]


@dataclass(frozen=True)
class Entry:
    """A file, or a stretch of one, and what is known about it."""

    path: Path
    role: Role
    label: str = ""  # of a clip
    spans: tuple[Span, ...] = ()  # of a recording
    tags: tuple[str, ...] = ()  # of a weak recording; a class may be listed once for each occurrence
    stretch: tuple[float, float] = (0.0, math.inf)

    @property
    def labels(self) -> set[str]:
        return {self.label, *self.tags, *(span.label for span in self.spans)} - {""}


def entries_of(path: Path, rows: list[Row]) -> list[Entry]:
    """An annotated recording. If any class of it has no times, all of its labels are taken as weak."""
    timed = [
        Span(row.onset, row.offset, row.label)
        for row in rows
        if row.onset is not None and row.offset is not None
    ]
    listened = merge_spans(span._replace(label="") for span in timed if span.label.lower() == ANNOTATED)
    spans = tuple(merge_spans(span for span in timed if span.label.lower() != ANNOTATED))
    classes = {span.label for span in spans}
    if tags := [row.label for row in rows if row.onset is None and row.label and row.label not in classes]:
        whole = Entry(path, "weak", tags=(*tags, *(span.label for span in spans)))
    else:
        whole = Entry(path, "recording", spans=spans)
    return [replace(whole, stretch=(span.onset, span.offset)) for span in listened] or [whole]


def catalogue(folder: Path) -> list[Entry]:
    """Annotated recordings, clips in a folder for each class, or both."""
    if not folder.is_dir():
        raise SedstreamError(f"{folder}: no such folder")
    if not (paths := find_files(folder)):
        raise SedstreamError(f"{folder}: no audio files")
    annotated = read_annotations(folder, paths)
    entries = [entry for path, rows in annotated.items() for entry in entries_of(path, rows)]
    named = labels_of(entries)
    unlabelled = []
    for path in paths:
        if path not in annotated:
            entry = _sorted_by_folder(path, folder)
            if entry and (not annotated or entry.label in ("", *named)):  # or `audio/` would be a class
                entries.append(entry)
            else:
                unlabelled.append(path)
    if unlabelled:
        log.warning(
            "skipped %d files that have no annotations and no class's folder, such as %s",
            len(unlabelled),
            unlabelled[0],
        )
    if not entries:
        raise SedstreamError(f"{folder}: {NO_LABELS}")
    if len(labels := labels_of(entries)) > MAX_CLASSES:
        raise SedstreamError(f"{folder}: found {len(labels)} classes, and a model may have {MAX_CLASSES}")
    if len({label.casefold() for label in labels}) < len(labels):
        twins = [
            label for label in labels if sum(label.casefold() == other.casefold() for other in labels) > 1
        ]
        log.warning("these differ only in case, and are separate classes: %s", ", ".join(twins))
    return entries


def _sorted_by_folder(path: Path, root: Path) -> Entry | None:
    name, *rest = path.relative_to(root).parts
    if not rest:
        return None
    if name.lower() == "background":
        return Entry(path, "background")
    label = unicodedata.normalize("NFC", unquote(name).encode(errors="replace").decode())
    return Entry(path, "other") if name.lower() == "other" else Entry(path, "clip", label)


def labels_of(entries: list[Entry]) -> tuple[str, ...]:
    return tuple(sorted({label for entry in entries for label in entry.labels}))


def seed_weak_classes(entries: list[Entry]) -> list[Entry]:
    """CTC needs a start, so a class with only weak labels also uses its one-class recordings as clips."""
    strong = labels_of([entry for entry in entries if entry.role != "weak"])
    clips = [
        replace(entry, role="clip", label=entry.tags[0], tags=())
        for entry in entries
        if len(set(entry.tags)) == 1 and entry.tags[0] not in strong
    ]
    if labels_of(entries) and not strong and not clips:
        raise SedstreamError(
            "weak labels need a start: give times for a few events, or recordings of one class"
        )
    return entries + clips
