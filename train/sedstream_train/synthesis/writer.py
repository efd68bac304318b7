"""`sedstream synth`: the trainer's scenes, as files with labels."""

import csv
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sedstream.audio.wav import write_wav
from sedstream.config import Table
from sedstream.errors import SedstreamError
from sedstream.outputs.tables import as_text, replacing
from sedstream_train.data.catalogue import Entry
from sedstream_train.data.store import decode_all
from sedstream_train.defaults import complete_config
from sedstream_train.synthesis.mixer import Mixer

log = logging.getLogger(__name__)


def write_scenes(
    entries: list[Entry], table: Table, folder: Path, count: int, seconds: float, seed: int, *, weak: bool
) -> None:
    """A scene depends only on the seed and its number. A weak table has a row for each event, too."""
    if folder.exists() and any(folder.iterdir()):
        raise SedstreamError(f"{folder} is not empty; choose a new folder")
    config = complete_config(table, entries)
    rate_hz = config.model.rate_hz
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder) as work, replacing(folder / "events.tsv") as file:
        mixer = Mixer(
            decode_all(entries, Path(work), rate_hz, config.model.step),
            rate_hz,
            config.scenes,
            config.data.collection,
        )
        if not mixer.labels:
            raise SedstreamError("scenes are mixed from a folder of clips for each class, and there are none")
        rows = csv.writer(file, delimiter="\t", lineterminator="\n")
        rows.writerow(["filename", "event_label"] if weak else ["filename", "onset", "offset", "event_label"])
        for number in range(count):
            audio, spans = mixer.scene(np.random.default_rng([seed, number]), round(seconds * rate_hz))
            name = f"scene-{number:0{len(str(count))}}.wav"
            write_wav(folder / name, audio, rate_hz)
            cells = [[] if weak else [f"{span.onset:.4f}", f"{span.offset:.4f}"] for span in spans]
            rows.writerows(
                [[name, *times, as_text(span.label)] for times, span in zip(cells, spans, strict=True)]
                or [[name]]
            )
    log.info("wrote %d scenes at %d Hz, and events.tsv, in %s", count, rate_hz, folder)
