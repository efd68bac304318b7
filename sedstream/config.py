"""TOML into checked, frozen records."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from sedstream.errors import SedstreamError

MAX_CONFIG_BYTES = 1 << 20

Table = dict[str, Any]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=0, le=3600)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A record that refuses keys it does not know. Checks across fields go in `__post_init__`."""


S = TypeVar("S", bound=msgspec.Struct)


def read_toml(path: Path) -> Table:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise SedstreamError(f"{path}: a config may be at most {MAX_CONFIG_BYTES >> 20} MB")
        return tomllib.loads(text)
    except OSError as error:
        raise SedstreamError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SedstreamError(f"{path}: not TOML in UTF-8: {error}") from error


def check(table: Table, kind: type[S], origin: object) -> S:
    """Build `kind` from `table`. An error names `origin` and the key at fault."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        reason = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise SedstreamError(f"{origin}: {reason}") from error


def merge(base: Table, changes: Table) -> Table:
    """`changes` laid over `base`, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def parse_assignment(text: str) -> Table:
    """`a.b=1` as a table. A value that is not TOML is a string, so a shell needs no inner quotes."""
    path, equals, literal = text.partition("=")
    if not equals:
        raise SedstreamError(f"expected KEY=VALUE, got {text!r}")
    try:
        value = tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        value = literal
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return value
