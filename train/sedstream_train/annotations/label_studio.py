"""Label Studio's full JSON export."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from sedstream.errors import SedstreamError
from sedstream_train.annotations.records import NotAnnotationsError, Row, checked


class _Value(msgspec.Struct):
    start: float | None = None
    end: float | None = None
    labels: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()


class _Result(msgspec.Struct):
    value: _Value | None = None  # a relation has none


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation]


def read_label_studio(text: str, origin: object) -> list[Row]:
    try:
        tasks = msgspec.json.decode(text, type=list[_Task])
    except (msgspec.MsgspecError, RecursionError) as error:
        problem = SedstreamError if '"annotations"' in text else NotAnnotationsError
        raise problem(f"{origin}: not Label Studio's JSON export ({error})") from None
    rows: list[Row] = []
    for number, task in enumerate(tasks, start=1):
        try:
            rows += map(checked, _rows(task))
        except ValueError as error:
            raise SedstreamError(f"{origin}, task {number}: {error}") from None
    return rows


def _rows(task: _Task) -> Iterator[Row]:
    """A task that nobody finished gives nothing; one finished with no regions is a quiet recording."""
    link = task.data.get("audio") or next(iter(task.data.values()), None)
    if not isinstance(link, str):
        raise ValueError("it names no audio file")
    filename = re.sub(r"^.*/upload/\d+/[0-9a-f]{8}-|^.*\?d=", "", unquote(link))
    for annotation in task.annotations:
        if annotation.was_cancelled:
            continue
        values = [result.value for result in annotation.result if result.value]
        rows = [Row(filename, label, value.start, value.end) for value in values for label in value.labels]
        rows += [Row(filename, label) for value in values if value.start is None for label in value.choices]
        yield from rows or [Row(filename)]
