"""Data sets as their publishers lay them out, read into folds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from sedstream.audio.files import find_files
from sedstream.errors import SedstreamError
from sedstream_train.annotations.folder import Recordings, match_rows
from sedstream_train.data.catalogue import Entry, catalogue, entries_of
from sedstream_train.data.takes import merge_spans
from sedstream_train.evaluation.comparisons import read_reference

MARGIN_S = 0.3  # around the events of a scene that lends its background
MIN_BACKGROUND_S = 1.0


@dataclass(frozen=True)
class Fold:
    train: list[Entry]
    test: list[Entry]
    validation: list[Entry] = field(default_factory=list)  # if the publisher sets some aside


def _find(root: Path, pattern: str) -> Path:
    """The archives unpack into folders of their own, so look at any depth."""
    found = sorted(path for path in root.rglob(pattern) if "__MACOSX" not in path.parts)
    if not found:
        raise SedstreamError(f"{root}: found no {pattern} in this data set")
    return found[0]


def _annotated(tables: list[Path], audio: list[Path]) -> list[Entry]:
    entries = [entry for path, rows in match_rows(tables, audio).items() for entry in entries_of(path, rows)]
    if not entries:
        raise SedstreamError(f"{tables[0] if tables else 'the data set'}: found no annotated audio")
    return entries


def split_folders(root: Path, _scene: str) -> list[Fold]:
    """Anyone's data: `train/` in either shape, and an annotated `test/`."""
    return [Fold(catalogue(root / "train"), read_reference(root / "test"))]


def tut_sound_events(root: Path, scene: str) -> list[Fold]:
    """The development sets of 2016 and 2017, with their four folds."""
    setup, audio = _find(root, f"evaluation_setup/{scene}_fold1_train.txt").parent, find_files(root)
    return [
        Fold(
            *(
                _annotated([_find(setup, f"{scene}_fold{fold}_{part}.txt")], audio)
                for part in ("train", "evaluate")
            )
        )
        for fold in range(1, 5)
    ]


def tut_synthetic(root: Path, _scene: str) -> list[Fold]:
    """`meta/` holds a file of events for each mixture, and `evaluation_setup/` lists the three parts."""
    setup, audio = _find(root, "evaluation_setup/validate.txt").parent, find_files(root)
    entries, recordings = _annotated(sorted((setup.parent / "meta").glob("*.txt")), audio), Recordings(audio)

    def listed(name: str) -> set[Path | None]:
        table = _find(setup, name)
        return {
            recordings.named(line.split("\t")[0].strip(), table)
            for line in table.read_text("utf-8-sig").splitlines()
        }

    validation = listed("validate.txt")
    parts = listed("train+validate.txt") - validation, listed("test.txt"), validation
    return [Fold(*([entry for entry in entries if entry.path in part] for part in parts))]


def dcase2016_task2(root: Path, _scene: str) -> list[Fold]:
    """Isolated samples named CLASS123.wav; backgrounds cut from between the development scenes' events."""
    clips = [
        Entry(path, "clip", re.sub(r"\d+$", "", path.stem))
        for path in find_files(_find(root, "dcase2016_task2_train"))
    ]
    scenes = {}
    for part, pattern in (("development", "dcase2016_task2_dev"), ("test", "dcase2016_task2_test*/")):
        folder = _find(_find(root, pattern), "annotation").parent
        scenes[part] = _annotated(sorted((folder / "annotation").glob("*.txt")), find_files(folder / "sound"))
    backgrounds = [
        replace(
            entry, role="background", spans=(), stretch=(before.offset + MARGIN_S, after.onset - MARGIN_S)
        )
        for entry in scenes["development"]
        for before, after in pairwise(merge_spans(span._replace(label="") for span in entry.spans))
        if after.onset - before.offset > 2 * MARGIN_S + MIN_BACKGROUND_S
    ]
    return [Fold(clips + backgrounds, scenes["test"], scenes["development"])]


LAYOUTS: dict[str, Callable[[Path, str], list[Fold]]] = {
    "split": split_folders,
    "tut-sound-events": tut_sound_events,
    "tut-synthetic": tut_synthetic,
    "dcase2016-task2": dcase2016_task2,
}
