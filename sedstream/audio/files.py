"""Audio files, in any format that FFmpeg decodes."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from sedstream.audio.conditioner import Block, Conditioner, Samples, frame_samples
from sedstream.errors import SedstreamError

SUFFIXES = frozenset(
    f".{suffix}"
    for kind in (
        "aif aifc aiff au caf flac rf64 w64 wav wave wv",
        "aac amr m4a m4b mka mp2 mp3 oga ogg opus wma",
        "3gp avi m4v mkv mov mp4 webm",
    )
    for suffix in kind.split()
)
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise. 19 needs Python 3.12.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
BLOCK_SAMPLES = 1 << 17


def find_files(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> list[Path]:
    """The files of some kinds under `folder`, without hidden ones such as macOS's `._` twins."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def _decode(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Junk after the last good packet is let go: cut-off files and trailing tags leave some."""
    fault = None
    for packet in container.demux(audio=0):
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            fault = error
            continue
        if fault and frames and packet.size:
            raise fault  # skipping it would shift every later time
        yield from (frame for frame in frames if isinstance(frame, av.AudioFrame))


def _regroup(frames: Iterable[av.AudioFrame], block_samples: int) -> Iterator[Block]:
    """A codec's small frames, joined. The format may change from one to the next."""
    for (rate_hz, *_), alike in itertools.groupby(frames, lambda f: (f.rate, f.format.name, f.layout.name)):
        waiting = av.AudioFifo()
        for frame in alike:
            frame.pts = None  # or the queue would insist that they join up exactly
            waiting.write(frame)
            while waiting.samples >= block_samples and (full := waiting.read(block_samples)):
                yield Block(frame_samples(full), rate_hz)
        if rest := waiting.read():
            yield Block(frame_samples(rest), rate_hz)


def read_blocks(path: Path, block_samples: int = BLOCK_SAMPLES) -> Iterator[Block]:
    """The first audio track of a file, in memory that does not grow with its length."""
    empty = True
    try:
        if path.is_file() and not path.stat().st_size:
            raise SedstreamError(f"{path}: the file is empty")
        # The protocol is pinned so that neither a file's name nor a playlist in it can name a URL.
        options = {"protocol_whitelist": "file"}
        with av.open(f"file:{path}", options=options, **ANY_TAGS) as container:
            if not container.streams.audio:
                raise SedstreamError(f"{path}: no audio track")
            for block in _regroup(_decode(container), block_samples):
                empty = False
                yield block
    except OSError as error:
        raise SedstreamError(f"{path}: {error.strerror}") from error
    except av.FFmpegError as error:
        reason = "not an audio file, or a damaged one" if empty else "the audio is damaged part way through"
        raise SedstreamError(f"{path}: {reason}") from error
    if empty:
        raise SedstreamError(f"{path}: the file holds no samples")


def read_mono(path: Path, rate_hz: int, step: int) -> Iterator[Samples]:
    """A file as a model with this rate and step hears it, in consecutive flat pieces."""
    conditioner = Conditioner(rate_hz, step)
    for block in read_blocks(path):
        yield conditioner.push(block).ravel()
    yield conditioner.flush()
