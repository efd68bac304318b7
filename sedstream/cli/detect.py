import json
import logging
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sedstream.cli import options
from sedstream.errors import SedstreamError

if TYPE_CHECKING:
    from sedstream.engine.backends import Device
    from sedstream.events import Event

log = logging.getLogger(__name__)

DELIMITERS = {".tsv": "\t", ".csv": ","}


def _print(name: str, events: "list[Event]", as_json: bool) -> None:
    from sedstream.outputs.lines import printable

    for event in events:
        if as_json:
            times = {"onset": event.onset, "offset": event.offset, "detected": event.detected}
            click.echo(json.dumps({"filename": name, "label": event.label, **times, "score": event.score}))
        else:
            click.echo(
                printable(
                    f"{name}  {event.onset:8.2f} {event.offset:8.2f}  {event.label}  ({event.score:.2f})"
                )
            )


@click.command("detect")
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="PATH...")
@options.model
@options.device
@options.labels
@options.thresholds
@options.as_json
@click.option("-o", "--output", type=options.PATH, help="A .tsv or .csv table; with --format, a folder.")
@click.option(
    "--format", "layout", type=click.Choice(["audacity", "raven"]), help="Write a file for each recording."
)
@click.option(
    "--scores", type=options.PATH, metavar="FOLDER", help="Write each recording's frame scores here."
)
@options.plot
def command(
    paths: tuple[Path, ...],
    model: str | None,
    device: "Device | None",
    labels: tuple[str, ...],
    thresholds: dict[str, float],
    as_json: bool,
    output: Path | None,
    layout: str | None,
    scores: Path | None,
    plot: Path | None,
) -> None:
    """Find the events in audio files, and in the audio files under folders."""
    if layout and not output:
        raise click.UsageError("--format needs -o FOLDER")
    if output and not layout and output.suffix.lower() not in DELIMITERS:
        raise click.UsageError("-o takes a .tsv or .csv file, or with --format a folder")
    from sedstream.batch import Recording, list_recordings, output_stems, run_all
    from sedstream.detector import Detector
    from sedstream.modelfile import load_model
    from sedstream.outputs.tables import BESIDE, EventTable, ScoreTable, replacing

    if plot:
        from sedstream_train.evaluation.plots import plot_recording

    recordings, loaded = list_recordings(paths), load_model(model or "default")
    stems = output_stems(recordings)
    if layout and output:
        suffix, write = BESIDE[layout]
        for stem in stems.values():
            if (
                taken := output / f"{stem}{suffix}"
            ).exists():  # people keep their own labels under such names
                raise SedstreamError(f"{taken} exists already; move it, or choose another folder")

    def work(detector: Detector, recording: Recording) -> "list[Event]":
        with ExitStack() as stack:
            if scores:
                file = stack.enter_context(replacing(scores / f"{stems[recording]}.tsv"))
                detector.on_scores = ScoreTable(file, detector.labels, detector.hop_s).add
            return detector.detect(recording.path)

    failures, table = 0, None
    with ExitStack() as stack:
        for recording, events in run_all(recordings, work, loaded, device or "auto", labels, thresholds):
            if isinstance(events, SedstreamError):
                log.error("%s", events)
                failures += 1
                continue
            if layout and output:
                with replacing(output / f"{stems[recording]}{suffix}") as file:
                    write(file, events, loaded.header.architecture.rate_hz / 2)
            elif output:  # opened late, so that a run with no result leaves an earlier table alone
                table = table or EventTable(
                    stack.enter_context(replacing(output)), DELIMITERS[output.suffix.lower()]
                )
                table.add(recording.name, events)
            if plot:
                plot_recording(recording.path, None, events, plot / stems[recording])
            if as_json or not output:
                _print(recording.name, events, as_json)
    sys.exit(1 if failures else 0)
