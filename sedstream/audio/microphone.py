"""Microphones, each read from a `capture` process."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from sedstream.audio import capture
from sedstream.audio.conditioner import Block, resampler_lag_s
from sedstream.errors import SedstreamError, SourceUnavailableError

START_S = 8.0  # PortAudio probes every device first
STALL_S = 2.0
USUAL_RATE_HZ = 44_100


@contextmanager
def _capture(*arguments: str) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    """A capture process's greeting and its output, which times out when the device stalls."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", capture.__file__, *arguments]
    with ours, ours.makefile("rb") as output:
        with theirs:  # ALSA writes pages of noise to stderr; a new session keeps Ctrl-C for the daemon
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            ours.settimeout(START_S)
            greeting = json.loads(output.readline() or '{"error": "PortAudio could not start"}')
            if "error" in greeting:
                raise (SedstreamError if "fatal" in greeting else SourceUnavailableError)(greeting["error"])
            ours.settimeout(STALL_S)
            yield greeting, output
        except TimeoutError:
            raise SourceUnavailableError("the microphone or its sound server does not answer") from None
        finally:
            process.kill()
            process.wait()


def list_microphones() -> list[dict[str, Any]]:
    with _capture() as (greeting, _):
        return greeting["inputs"]


def microphone_blocks(name: str, channel: int, rate_hz: int, hop: int) -> Iterator[Block | None]:
    """Blocks in the device's own format, one for each hop of the model, and None where samples were lost."""
    lag_s = resampler_lag_s(USUAL_RATE_HZ, rate_hz)
    request = {"name": name, "channel": channel, "hop_s": hop / rate_hz, "lag_s": lag_s}
    with _capture(json.dumps(request)) as (greeting, output):
        while len(header := output.read(capture.BLOCK_HEADER.size)) == capture.BLOCK_HEADER.size:
            size, overflowed = capture.BLOCK_HEADER.unpack(header)
            if len(data := output.read(size)) < size:
                break
            if overflowed:
                yield None
            yield Block(
                np.frombuffer(data, np.float32).reshape(-1, greeting["channels"]), greeting["rate_hz"]
            )
    raise SourceUnavailableError("the microphone went away")
