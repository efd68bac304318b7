"""Holding out validation data, by recording."""

import logging
import re
import zlib
from collections import defaultdict

from sedstream.errors import SedstreamError
from sedstream_train.data.store import Sound
from sedstream_train.settings import Data

log = logging.getLogger(__name__)

FEW_RECORDINGS = 8  # with fewer than this, long ones are split by blocks of time
MIN_BLOCK_S = 2.0


def name_key(pattern: str, sound: Sound) -> str | None:
    """What `pattern` matches in the file's name, if it matches anything."""
    try:
        match = re.search(pattern, sound.entry.path.stem)
    except re.error as error:
        raise SedstreamError(f"{pattern!r} is not a regular expression: {error}") from error
    return match[0] if match and match[0] else None


def split(sounds: list[Sound], settings: Data) -> tuple[list[Sound], list[Sound]]:
    """Training and validation sounds. Each class is split on its own, and the seed plays no part."""
    if not settings.validation:
        return sounds, sounds
    strata: dict[tuple[str, str], dict[str, list[Sound]]] = defaultdict(lambda: defaultdict(list))
    for sound in sounds:
        entry = sound.entry
        recording = name_key(settings.recording, sound) or str(entry.path)
        strata[entry.role, entry.label][recording].append(sound)

    held_out: dict[str, bool] = {}  # a recording with clips of two classes is on one side for both
    training: list[Sound] = []
    validation: list[Sound] = []
    for (role, label), recordings in sorted(strata.items()):
        if role in ("recording", "background") and len(recordings) < FEW_RECORDINGS:
            recordings = _blocks_of_time(recordings)
        if len(recordings) == 1:
            if role in ("clip", "recording"):
                log.warning(
                    "%s is validated on its training data: there is too little to split", label or "the model"
                )
            (only,) = recordings.values()
            training, validation = training + only, validation + only
            continue
        wanted = min(max(1, round(settings.validation * len(recordings))), len(recordings) - 1)
        wanted -= sum(held_out.get(name, False) for name in recordings)
        for name in sorted(recordings, key=lambda name: _shuffled(recordings[name][0])):
            if name not in held_out:
                held_out[name] = wanted > 0 and _may_leave(name, recordings, held_out)
                wanted -= held_out[name]
            (validation if held_out[name] else training).extend(recordings[name])
    return training, validation


def _shuffled(sound: Sound) -> int:
    return zlib.crc32(ascii((sound.entry.path.name, sound.start)).encode())


def _may_leave(name: str, recordings: dict[str, list[Sound]], held_out: dict[str, bool]) -> bool:
    """Whether training keeps an example of each of this recording's classes without it."""
    needed = {label for sound in recordings[name] for label in sound.labels}
    for other, sounds in recordings.items():
        if needed and other != name and not held_out.get(other, False):
            needed -= {label for sound in sounds for label in sound.labels}
    return not needed


def _blocks_of_time(recordings: dict[str, list[Sound]]) -> dict[str, list[Sound]]:
    blocks = {}
    for name, sounds in recordings.items():
        for number, sound in enumerate(sounds):
            count = max(1, min(int(sound.seconds / MIN_BLOCK_S), 20 // len(recordings)))
            length = -(-sound.length // count)
            for start in range(0, sound.length, length):
                blocks[f"{name} {number} {start}"] = [sound.part(start, length)]
    return blocks
