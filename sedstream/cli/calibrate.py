import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sedstream.cli import options
from sedstream.errors import SedstreamError

if TYPE_CHECKING:
    from sedstream.engine.backends import Device

log = logging.getLogger(__name__)

EVIDENCE = 3  # no alarm in T hours shows, with 95% confidence, a rate under 3 / T


@click.command("calibrate")
@click.argument("model")
@click.argument("recordings", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--false-alarms-per-hour",
    "per_hour",
    required=True,
    type=click.FloatRange(0, min_open=True),
    help="For the chosen classes together.",
)
@click.option("-o", "--output", required=True, type=options.PATH, help="The model file to write.")
@click.option("--label", "labels", multiple=True, help="Calibrate only this class. Repeatable.")
@options.device
def command(
    model: str,
    recordings: tuple[Path, ...],
    per_hour: float,
    output: Path,
    labels: tuple[str, ...],
    device: "Device | None",
) -> None:
    """Raise MODEL's thresholds to suit RECORDINGS of a room in which its classes do not occur.

    Every event in them counts as a false alarm. If people speak there, choose classes with --label.
    """
    from msgspec.structs import replace

    from sedstream.batch import list_recordings
    from sedstream.calibration import calibrate
    from sedstream.modelfile import load_model, save_model
    from sedstream.outputs.lines import printable

    loaded = load_model(model, with_bank=True)
    header = loaded.header
    result = calibrate(
        loaded, [found.path for found in list_recordings(recordings)], per_hour, labels, device or "auto"
    )
    for error in result.unread:
        log.warning("skipped %s", error)
    if sum(result.after) > per_hour * result.hours:
        worst = header.labels[result.after.index(max(result.after))]
        raise SedstreamError(
            f"no threshold silences {worst!r}: is it really there? Choose other classes with --label"
        )
    for label, old, new, before, after in zip(
        header.labels, header.rules, result.rules, result.before, result.after, strict=True
    ):
        if before:
            click.echo(
                f"{printable(label):16} {old.threshold:g} -> {new.threshold:g}, alarms {before} -> {after}"
            )
    click.echo(f"{sum(result.after)} alarms in {result.hours:.2f} hours, from {sum(result.before)}")
    if per_hour * result.hours < EVIDENCE:
        log.warning(
            "%.2f hours are too short to support %g an hour; that takes %.1f",
            result.hours,
            per_hour,
            EVIDENCE / per_hour,
        )
    note = {"hours": round(result.hours, 2), "false_alarms_per_h": per_hour, "labels": labels}
    training = header.training | {"calibrated": [*header.training.get("calibrated", []), note]}
    save_model(
        dataclasses.replace(loaded, header=replace(header, rules=result.rules, training=training)), output
    )
