import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sedstream.cli import options

if TYPE_CHECKING:
    from sedstream.engine.backends import Device


@click.command("evaluate")
@click.argument("reference", type=options.PATH)
@options.model
@click.option("--events", type=options.PATH, help="Score these detections, in place of a model.")
@options.device
@options.as_json
@options.plot
def command(
    reference: Path,
    model: str | None,
    events: Path | None,
    device: "Device | None",
    as_json: bool,
    plot: Path | None,
) -> None:
    """Score a model against REFERENCE: an annotated folder, or a table beside its audio."""
    if model and events:
        raise click.UsageError("give --model or --events, not both")
    from sedstream.modelfile import load_model
    from sedstream_train.evaluation.comparisons import from_events, from_model, read_reference
    from sedstream_train.evaluation.metrics import measure, summary

    truth = read_reference(reference)
    comparisons = (
        from_events(truth, events)
        if events
        else from_model(truth, load_model(model or "default"), device or "auto")
    )
    figures = measure(comparisons)
    if plot:
        from sedstream_train.evaluation.plots import plot_comparisons

        plot_comparisons(comparisons, plot)
    click.echo(json.dumps(figures) if as_json else summary(figures))
