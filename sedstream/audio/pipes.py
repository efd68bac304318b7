"""16-bit little-endian mono PCM from standard input or a named pipe."""

import os
import select
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sedstream.audio.conditioner import Block, full_scale
from sedstream.errors import SedstreamError, SourceUnavailableError

READ_BYTES = 1 << 16
STALL_S = 2.5
_CONTAINERS = (b"RIFF", b"fLaC", b"OggS")


def pcm_blocks(descriptor: int, rate_hz: int, stall_s: float | None = None) -> Iterator[Block]:
    """Whatever has arrived, as soon as it has, until the writer closes."""
    odd, first = b"", True
    watcher = select.poll()
    watcher.register(descriptor, select.POLLIN)
    while True:
        if not watcher.poll(stall_s and 1000 * stall_s):
            raise SourceUnavailableError("nothing is being written to the pipe")
        if not (data := os.read(descriptor, READ_BYTES)):
            return
        if first and data.startswith(_CONTAINERS):  # its rate and channels would be silently misread
            raise SedstreamError(
                "expected raw PCM, not an audio file; use `arecord -t raw` or `ffmpeg -f s16le`"
            )
        data, first = odd + data, False
        odd = data[len(data) & ~1 :]
        yield Block(full_scale(np.frombuffer(data, "<i2", len(data) // 2))[:, None], rate_hz)


def fifo_blocks(path: Path, rate_hz: int) -> Iterator[Block]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise SourceUnavailableError(f"{path}: {error.strerror}") from error
    try:
        yield from pcm_blocks(descriptor, rate_hz, STALL_S)
    finally:
        os.close(descriptor)
    raise SourceUnavailableError("the pipe's writer has gone")
