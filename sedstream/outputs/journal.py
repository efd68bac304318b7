"""Every event message, kept in SQLite so that a subscriber can fetch what it missed."""

import fcntl
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from sedstream.errors import SedstreamError
from sedstream.messages import EventMessage, Replay, ReplayRequest

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "journal.sqlite"
PAGE = 1_000
MEMORY_MB = 8.0  # the most that a journal with no folder keeps
MAX_UNSAVED = 50_000  # messages held in memory while the disk refuses them

_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (number INTEGER PRIMARY KEY, run TEXT UNIQUE NOT NULL, last INTEGER NOT NULL, seen REAL);
CREATE TABLE events (number INTEGER PRIMARY KEY, run TEXT, seq INTEGER, sent REAL, body BLOB);
CREATE UNIQUE INDEX events_by_seq ON events (run, seq);
CREATE INDEX events_by_time ON events (sent);
CREATE TABLE unfinished (id TEXT PRIMARY KEY, source TEXT, heard_until REAL, body BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_decode = msgspec.json.Decoder(EventMessage).decode


def _check_format(database: sqlite3.Connection) -> None:
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
        raise sqlite3.DatabaseError(f"format {version} needs a newer sedstream than this one")


def read_history(folder: Path, since: float) -> Iterator[EventMessage]:
    """The messages sent since a Unix time, whether or not a daemon is writing."""
    path = folder / FILE_NAME
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            _check_format(database)
            query = "SELECT number, body FROM events WHERE number > ? AND +sent >= ? ORDER BY number LIMIT ?"
            after = 0
            while rows := database.execute(query, [after, since, PAGE]).fetchall():  # no lock between pages
                after = rows[-1][0]
                yield from (_decode(body) for _, body in rows)
    except sqlite3.Error as error:
        raise SedstreamError(f"{path}: cannot read the journal: {error}") from error


class Journal:
    """A failing disk costs durability for a while, and never stops detection."""

    def __init__(self, folder: Path | None, run: str, keep_days: float, keep_mb: float) -> None:
        self._run, self._last, self._noted = run, 0, 0
        self._keep_s = keep_days * 86400
        self._keep_bytes = 1e6 * (keep_mb if folder else min(keep_mb, MEMORY_MB))
        self._unsaved: deque[tuple[EventMessage, float]] = deque(maxlen=MAX_UNSAVED)
        self._failing = False
        self._held = ExitStack()
        try:
            self._database = self._open(folder)
        except (OSError, sqlite3.Error) as error:
            self._held.close()
            reason = "another daemon is using it" if isinstance(error, BlockingIOError) else error
            raise SedstreamError(f"{folder}: cannot keep a journal here: {reason}") from error
        self._try_to_save({})

    def _open(self, folder: Path | None) -> sqlite3.Connection:
        if folder:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(self._held.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        database = sqlite3.connect(folder / FILE_NAME if folder else ":memory:", timeout=0.05)
        self._held.callback(database.close)
        # A commit then costs no fsync, and survives anything short of a power cut.
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            database.executescript(_SCHEMA)
        _check_format(database)
        return database

    def append(self, messages: list[EventMessage]) -> None:
        now = time.time()
        self._unsaved.extend((message, now) for message in messages)
        self._last = messages[-1].seq
        if not self._failing:
            self._try_to_save()

    def maintain(self, heard_until: Mapping[str, float]) -> None:
        """Once a second: note how far the sources with open events have got, retry, and prune."""
        try:
            self._prune()
        except sqlite3.Error as error:
            log.debug("cannot prune the journal: %s", error)
        if heard_until or self._failing or self._noted != self._last:
            self._noted = self._last
            self._try_to_save(heard_until)

    def unfinished(self) -> list[tuple[EventMessage, float]]:
        """Onsets that never got an offset, each with how far its source was heard."""
        rows = self._database.execute("SELECT body, heard_until FROM unfinished")
        return [(_decode(body), heard_until) for body, heard_until in rows]

    def replay(self, request: ReplayRequest) -> Replay:
        ask, run, after = self._database.execute, request.run, request.after
        if request.since is not None:
            first = ask(
                "SELECT run, seq - 1 FROM events WHERE sent >= ? ORDER BY sent, number", [request.since]
            )
            run, after = first.fetchone() or (self._run, self._last - len(self._unsaved))
        rows = ask(
            "SELECT body FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?", [run, after, PAGE]
        )
        events = [_decode(body) for (body,) in rows]
        if run == self._run:
            events += [message for message, _ in self._unsaved if message.seq > after]
            return Replay(run, events[:PAGE], self._last, None)
        number, last = ask("SELECT number, last FROM runs WHERE run = ?", [run]).fetchone() or (0, None)
        (following,) = ask("SELECT run FROM runs WHERE number > ? ORDER BY number", [number]).fetchone() or [
            self._run
        ]
        (newest,) = ask("SELECT max(seq) FROM events WHERE run = ?", [run]).fetchone()
        # `last` lags by a second.
        return Replay(run, events, max(last or 0, newest) if newest else last, following)

    def close(self) -> None:
        self._try_to_save({})
        self._held.close()

    def _try_to_save(self, heard_until: Mapping[str, float] | None = None) -> None:
        """The unsaved events and, if `heard_until` is given, the run's progress, in one transaction."""
        try:
            with self._database:
                self._insert_unsaved()
                if heard_until is not None:
                    self._note_progress(heard_until)
        except sqlite3.Error as error:
            if not self._failing:
                log.warning("cannot write the journal (%s); keeping events in memory until it can", error)
            self._failing = True
        else:
            self._unsaved.clear()
            if self._failing:
                log.info("the journal is being written again")
            self._failing = False

    def _insert_unsaved(self) -> None:
        write = self._database.execute
        for message, sent in self._unsaved:
            body = msgspec.json.encode(message)
            write("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", [message.run, message.seq, sent, body])
            if message.type == "onset":
                write(
                    "INSERT INTO unfinished VALUES (?, ?, ?, ?)",
                    [message.id, message.source, message.detected, body],
                )
            else:
                write("DELETE FROM unfinished WHERE id = ?", [message.id])

    def _note_progress(self, heard_until: Mapping[str, float]) -> None:
        """Kept off the way from a sound to its subscribers."""
        self._database.executemany(
            "UPDATE unfinished SET heard_until = ? WHERE source = ?",
            [(s, name) for name, s in heard_until.items()],
        )
        self._database.execute(
            "INSERT INTO runs VALUES (NULL, :run, :last, :now) "
            "ON CONFLICT (run) DO UPDATE SET last = :last, seen = :now",
            {"run": self._run, "last": self._last, "now": time.time()},
        )

    def _prune(self) -> None:
        """Delete the oldest, a few thousand at a time so that the loop never waits long."""
        with self._database as database:
            expired = time.time() - self._keep_s
            database.execute(
                "DELETE FROM events WHERE number IN (SELECT number FROM events WHERE sent < ? LIMIT 5000)",
                [expired],
            )
            database.execute(
                "DELETE FROM runs WHERE seen < ? AND run != ?", [expired - self._keep_s, self._run]
            )
            used = "SELECT (page_count - freelist_count) * page_size "
            used += "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            for _ in range(200):
                if database.execute(used).fetchone()[0] <= self._keep_bytes:
                    break
                database.execute(
                    "DELETE FROM events WHERE number IN (SELECT number FROM events ORDER BY number LIMIT 100)"
                )
