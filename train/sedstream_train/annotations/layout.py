"""How a table is laid out: its delimiter, where its data start, and what each column holds."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PureWindowsPath

from sedstream.audio.files import SUFFIXES
from sedstream.errors import SedstreamError
from sedstream_train.annotations.records import NotAnnotationsError

HEADINGS = {  # in order of preference, after `_plain`
    "filename": "filename file beginfile beginpath audio audiofile filepath path recording wav clip",
    "onset": "onset start begintime starttime onsettime begin from",
    "offset": "offset end endtime stop stoptime offsettime to",
    "duration": "duration length deltatime",
    "label": "eventlabel label annotation commonname species class event category sound calltype tag",
    "labels": "eventlabels labels classes tags",
    "detected": "detected",
    "selection": "selection",
    "within": "fileoffset",  # Raven, where one table spans several recordings
}
RAVEN_OWN = re.compile("selection|view|channel|.*(time|freq|power|file|path|offset|density).*|")
TITLE_ROWS = 20

CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+)", re.IGNORECASE)
_UNIT = re.compile(r"(\s*[(\[]|[\s_])(s|sec|secs|seconds|ms|hz)[)\]]?$")

Columns = dict[str, int]


def split_lines(text: str, delimiter: str, origin: object) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, without blank cells at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SedstreamError(f"{origin}, line {line}: {error}") from None


def find_layout(text: str, origin: object) -> tuple[str, int, Columns, list[str]]:
    """The delimiter, the first line of data, and the headings with their columns, if there are any."""
    start = text[: 1 << 16]
    tops = {
        delimiter: list(islice(split_lines(start, delimiter, origin), TITLE_ROWS)) for delimiter in "\t;,|"
    }
    for delimiter, top in tops.items():
        for line, cells in top:
            columns = _by_heading(cells)
            if "onset" in columns and len(columns) > 1 and not columns.keys() & {"label", "labels"}:
                raise SedstreamError(f"{origin}, line {line}: no column of labels; head one `label`")
            if columns.keys() & {"label", "labels"} and columns.keys() & {"onset", "filename"}:
                _refuse_unread_times(cells, columns, f"{origin}, line {line}")
                return delimiter, line + 1, columns, cells
    for delimiter, top in tops.items():
        for line, cells in top:
            if "onset" in by_position(cells):
                data = [at for at, row in top if _is_audio(row[0]) or any(map(CLOCK.fullmatch, row))]
                return delimiter, min(line, *data), {}, []
    if not tops["\t"]:
        return "\t", 1, {}, []
    raise NotAnnotationsError(
        f"{origin}: found no headings such as `onset`, `offset` and `label`, and no rows of them"
    )


def _refuse_unread_times(heading: list[str], columns: Columns, where: str) -> None:
    """Times under headings that we do not know must not pass for weak labels."""
    if "onset" in columns and not columns.keys() & {"offset", "duration"}:
        raise SedstreamError(f"{where}: no column of offsets; head one `offset`")
    if "onset" not in columns and (
        "offset" in columns or any(re.search("start|begin|onset", h.lower()) for h in heading)
    ):
        raise SedstreamError(f"{where}: no column of onsets; head one `onset`")


def _plain(heading: str) -> str:
    return re.sub(r"[^a-z]", "", _UNIT.sub("", heading.lower()))


def _by_heading(cells: list[str]) -> Columns:
    plain = [_plain(cell) for cell in cells]
    columns = {}
    for name, headings in HEADINGS.items():
        if found := [plain.index(heading) for heading in headings.split() if heading in plain]:
            columns[name] = found[0]
    if "selection" in columns and "label" not in columns:  # Raven's users name that column as they like
        own = [at for at, heading in enumerate(plain) if not RAVEN_OWN.fullmatch(heading)]
        columns |= {"label": own[0]} if len(own) == 1 else {}
    return columns


def _is_audio(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in SUFFIXES


def by_position(cells: list[str]) -> Columns:
    """With no headings: an optional file and scene, then two times and a label."""
    named = {"filename": 0} if _is_audio(cells[0]) else {}
    for at in (1, 2) if named else (0,):
        if len(cells) > at + 1 and CLOCK.fullmatch(cells[at]) and CLOCK.fullmatch(cells[at + 1]):
            return named | {"onset": at, "offset": at + 1, "label": at + 2}
    return named if len(cells) <= 2 else {}
