"""The kept audio of events, and the user's verdicts on it.

`recent/ID.wav` is capped by age and size, and `recent/ID.json` says where in the source it starts.
`marked/` is a folder for each class, as `sedstream train --from` reads it, and is never pruned.
"""

import re
import shutil
import time
from collections import deque
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from sedstream.audio.conditioner import Samples
from sedstream.audio.wav import write_wav
from sedstream.drafts import draft_of
from sedstream.messages import EventMessage

EVENT_ID = re.compile(r"[0-9a-f]{12}-\d+")


def class_folder(label: str) -> str:
    """A label as the name of one visible folder that has no other meaning. The trainer decodes it."""
    name = re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: quote(found[0], safe=""), label)
    return (
        f"%{ord(name[0]):02X}{name[1:]}"
        if name[:1] == "." or name.lower() in ("other", "background")
        else name
    )


class ClipStore:
    def __init__(self, folder: Path, keep_days: float, keep_mb: float) -> None:
        self.recent, self.marked = folder / "recent", folder / "marked"
        for own in (self.recent, self.marked):
            own.mkdir(mode=0o700, parents=True, exist_ok=True)  # clips record people
        self._keep_s, self._keep_bytes = keep_days * 86400, keep_mb * 1e6
        found = [(path.stat(), path) for path in self.recent.glob("*.wav") if EVENT_ID.fullmatch(path.stem)]
        self._kept = deque(sorted((stat.st_mtime, stat.st_size, path) for stat, path in found))
        self._bytes = sum(size for _, size, _ in self._kept)

    def save(self, event: EventMessage, clip: Samples, first: int, rate_hz: int) -> None:
        """`first` counts the source's samples before the clip."""
        path = self.recent / f"{event.id}.wav"
        try:
            path.with_suffix(".json").write_bytes(
                msgspec.json.encode({"start": first / rate_hz, "event": event})
            )
            with draft_of(path) as draft:
                write_wav(draft, clip, rate_hz)
        except OSError:
            self._delete(path)
            raise
        self._kept.append((time.time(), size := path.stat().st_size, path))
        self._bytes += size

    def prune(self) -> None:
        while self._kept and (
            self._bytes > self._keep_bytes or self._kept[0][0] < time.time() - self._keep_s
        ):
            _, size, path = self._kept.popleft()
            self._bytes -= size
            self._delete(path)

    def _delete(self, path: Path) -> None:
        for suffix in (".wav", ".json"):
            path.with_suffix(suffix).unlink(missing_ok=True)

    def find(self, event_id: str) -> Path | None:
        if not EVENT_ID.fullmatch(event_id):
            return None
        path = self.recent / f"{event_id}.wav"
        return path if path.exists() else next(self.marked.glob(f"*/{path.name}"), None)

    def verdicts(self) -> dict[str, str]:
        """The label that each marked clip was given; "" for a false alarm."""
        return {
            path.stem: "" if path.parent.name == "other" else unquote(path.parent.name)
            for path in self.marked.glob("*/*.wav")
        }

    def mark(self, clip: Path, label: str) -> None:
        """File a clip under `label`, or with "" as a false alarm, in place of any earlier verdict."""
        target = self.marked / (class_folder(label) if label else "other") / clip.name
        if clip != target:
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(clip, target)
        for earlier in set(self.marked.glob(f"*/{clip.name}")) - {target}:
            earlier.unlink()
