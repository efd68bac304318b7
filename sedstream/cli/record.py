import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sedstream.cli import options

if TYPE_CHECKING:
    from sedstream.audio.conditioner import Samples

log = logging.getLogger(__name__)

RATE_HZ, PIECE = 48_000, 2_400


@click.command("record")
@click.argument("label")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="my_sounds",
    show_default=True,
    help="The folder that holds a folder for each class.",
)
@click.option("--count", type=click.IntRange(1), default=5, show_default=True, help="How many clips.")
@click.option(
    "--seconds", type=click.FloatRange(1, 600), default=8.0, show_default=True, help="The longest clip."
)
@click.option("--mic", default="", metavar="NAME", help="A microphone from `sedstream devices`.")
def command(label: str, output: Path, count: int, seconds: float, mic: str) -> None:
    """Collect clips of one sound for `sedstream train --from`: make it, pause, and make it again.

    LABEL `other` is for sounds to ignore. LABEL `background` records the room without waiting for a sound.
    """
    import numpy as np

    from sedstream.audio.conditioner import Conditioner
    from sedstream.audio.microphone import microphone_blocks
    from sedstream.audio.trigger import loud_stretches
    from sedstream.audio.wav import write_wav
    from sedstream.outputs.clips import class_folder

    def pieces() -> "Iterator[Samples]":
        conditioner = Conditioner(RATE_HZ, PIECE)
        for number, block in enumerate(
            filter(None, microphone_blocks(mic.removeprefix("mic:"), 0, RATE_HZ, PIECE))
        ):
            if number == 15:  # by now the background has been measured
                log.info("listening for %d clips of %s", count, label)
            yield from conditioner.push(block)

    folder, heard = output / (label if label in ("other", "background") else class_folder(label)), pieces()
    if label == "background":
        clips: Iterator[Samples] = (
            np.concatenate(list(itertools.islice(heard, round(seconds * RATE_HZ / PIECE))))
            for _ in range(count)
        )
    else:
        clips = loud_stretches(heard, PIECE / RATE_HZ, seconds)
    for clip in itertools.islice(clips, count):
        folder.mkdir(parents=True, exist_ok=True)
        write_wav(path := folder / f"{time.time_ns() // 1_000_000}.wav", clip, RATE_HZ)
        click.echo(
            f"{path}  {len(clip) / RATE_HZ:.1f} s"
            + "  (clipped: move further away)" * bool(np.abs(clip).max() > 0.99)
        )
    log.info("next: sedstream train %s --from default -o mine.model", output)
