"""Finding annotation files, and matching their rows to recordings."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath, PureWindowsPath

from sedstream.audio.files import SUFFIXES, find_files
from sedstream.errors import SedstreamError
from sedstream_train.annotations.label_studio import read_label_studio
from sedstream_train.annotations.records import MAX_FILE_BYTES, NotAnnotationsError, Row
from sedstream_train.annotations.tables import read_table

log = logging.getLogger(__name__)

ANNOTATION_SUFFIXES = frozenset({".ann", ".csv", ".json", ".lab", ".tsv", ".txt"})
WORKBOOKS = frozenset({".ods", ".xls", ".xlsx"})
_NOTES = re.compile("readme|licen[cs]e|eula|copying", re.IGNORECASE)


def read_rows(path: Path) -> list[Row]:
    """One annotation file, in whichever format it is."""
    if path.suffix.lower() in WORKBOOKS:
        raise NotAnnotationsError(f"{path}: a workbook cannot be read; save it as CSV UTF-8")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SedstreamError(f"{path}: an annotation file may be at most {MAX_FILE_BYTES >> 20} MB")
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except OSError as error:
        raise SedstreamError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise NotAnnotationsError(f"{path}: not UTF-8 text; save it again with that encoding") from error
    return (read_label_studio if path.suffix.lower() == ".json" else read_table)(text, path)


def _key(path: PurePath) -> tuple[str, ...]:
    """A path's parts from the last to the first, without an audio suffix."""
    bare = path.with_suffix("") if path.suffix.lower() in SUFFIXES else path
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in reversed(bare.parts))


class Recordings:
    """Looks recordings up by the names that annotations give them, which may come from another machine."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._by_stem[_key(path)[0]].append(path)

    def named(self, name: str, table: Path) -> Path | None:
        """The recording whose path ends most like `name`; failing that, the one nearest to `table`."""
        wanted = PureWindowsPath(name)  # which takes either kind of slash

        def likeness(path: Path) -> tuple[int, int, int, bool]:
            return (
                _shared(_key(path), _key(wanted)),
                _shared(path.parts[:-1], table.parts[:-1]),
                _shared(path.parts[-2::-1], table.parts[-2::-1]) - abs(len(path.parts) - len(table.parts)),
                path.suffix.lower() == wanted.suffix.lower(),
            )

        found = (
            sorted(self._by_stem.get(_key(wanted)[0], []), key=likeness, reverse=True) if wanted.name else []
        )
        if len(found) > 1 and likeness(found[0]) == likeness(found[1]):
            raise SedstreamError(f"{table}: {name!r} could be {found[0]} or {found[1]}; give its folder too")
        return found[0] if found else None

    def beside(self, table: Path) -> Path | None:
        """The recording that `x.txt`, `x.wav.txt` or `x.Table.1.selections.txt` describes."""
        name = table.name
        while (name := name.rpartition(".")[0]) and not (found := self.named(name, table)):
            continue
        return found if name else None


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def match_rows(tables: Iterable[Path], paths: Iterable[Path]) -> dict[Path, list[Row]]:
    """The rows of each recording that the tables speak of."""
    recordings = Recordings(paths)
    matched: dict[Path, list[Row]] = {}
    for table in tables:
        own = recordings.beside(table)
        try:
            rows = read_rows(table)
        except NotAnnotationsError as error:
            if own and table.suffix.lower() != ".json":  # recorders leave their metadata in such files
                raise
            log.warning("passed over %s", error)
            continue
        by_name: dict[str, list[Row]] = defaultdict(list, {"": []} if own and not rows else {})
        for row in rows:
            by_name[row.filename].append(row)
        missing = []
        for name, its_rows in by_name.items():
            if path := recordings.named(name, table) if name else own:
                matched.setdefault(path, []).extend(its_rows)
            else:
                missing.append(name or table.name.partition(".")[0])
        if missing:
            log.warning("%s: no audio for %d of its recordings, such as %r", table, len(missing), missing[0])
    return matched


def read_annotations(folder: Path, paths: list[Path]) -> dict[Path, list[Row]]:
    tables = find_files(folder, ANNOTATION_SUFFIXES | WORKBOOKS)
    return match_rows([table for table in tables if not _NOTES.match(table.name)], paths)
