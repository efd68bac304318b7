"""Annotations in rows: DCASE and TUT tables, Audacity labels, Raven selections and spreadsheets."""

import re

from sedstream.errors import SedstreamError
from sedstream.outputs.tables import as_text
from sedstream_train.annotations.layout import CLOCK, by_position, find_layout, split_lines
from sedstream_train.annotations.records import Row, checked


def parse_time(text: str) -> float | None:
    """Seconds from `83.5`, `83,5`, `1:23.5` or `0:01:23.5`. An empty cell is None."""
    if not text:
        return None
    if not (clock := CLOCK.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time in seconds or mm:ss.s")
    return 3600 * int(clock[1] or 0) + 60 * int(clock[2] or 0) + float(clock[3].replace(",", "."))


def read_table(text: str, origin: object) -> list[Row]:
    """`origin` names the file in errors."""
    delimiter, first_line, columns, heading = find_layout(text, origin)
    rows: list[Row] = []
    selections = set()
    for line, cells in split_lines(text, delimiter, origin):
        if line < first_line or cells == heading or cells[0] == "\\":  # Audacity's frequency ranges
            continue
        try:
            if heading and any(cells[len(heading) :]):
                raise ValueError(f"more cells than headings; is there a stray {delimiter!r}?")
            if not heading and delimiter == "," and len(cells) > 4 and all(map(str.isdigit, cells[-5:-1])):
                raise ValueError("commas part the cells, so it cannot have decimal commas too")
            cell = {
                name: (cells[at : at + 1] or [""])[0] for name, at in (columns or by_position(cells)).items()
            }
            if not (selection := cell.get("selection")) or selection not in selections:  # one row a view
                selections.add(selection)
                rows += map(checked, _rows(cell, heading[columns["onset"]] if "onset" in columns else ""))
        except ValueError as error:
            raise SedstreamError(f"{origin}, line {line}: {error}") from None
    return rows


def _rows(cell: dict[str, str], onset_heading: str) -> list[Row]:
    if not cell:
        raise ValueError("expected [file, [scene,]] onset, offset and label")
    filename = _unguarded(cell.get("filename", ""))
    label = _unguarded(cell.get("label", cell.get("labels", "")))
    if "filename" in cell and not filename:
        raise ValueError("the row names no file")
    onset, offset = parse_time(cell.get("onset", "")), parse_time(cell.get("offset", ""))
    if onset is not None and "offset" not in cell and (length := parse_time(cell["duration"])) is not None:
        offset = onset + length
    if onset is None or offset is None:
        labels = re.split("[,;]", label) if "label" not in cell else [label]
        return [Row(filename, name.strip(), onset, offset) for name in labels]
    if (within := parse_time(cell.get("within", ""))) is not None:
        onset, offset = within, within + offset - onset
    scale = 1e-3 if re.search(r"[\W_]ms\W?$", onset_heading.lower()) else 1
    return [
        Row(
            filename,
            label,
            onset * scale,
            offset * scale,
            parse_time(cell["detected"]) if CLOCK.fullmatch(cell.get("detected", "")) else None,
        )
    ]


def _unguarded(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a cell."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell
