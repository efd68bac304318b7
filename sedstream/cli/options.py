"""Options that several commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)


def _thresholds(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    try:
        return {label: float(value) for label, value in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise click.BadParameter("expected LABEL=NUMBER, such as dog=0.8") from None


model = click.option("--model", metavar="FILE", help="A model file.  [default: the built-in model]")
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "eager"]),
    help="auto takes a GPU if there is one; eager is the slow reference.  [default: auto]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
labels = click.option("--label", "labels", multiple=True, help="Report only this class. Repeatable.")
thresholds = click.option(
    "--threshold",
    "thresholds",
    metavar="LABEL=NUMBER",
    multiple=True,
    callback=_thresholds,
    help="Replace a class's threshold. Repeatable.",
)
server_keys = click.option("--keys", metavar="FOLDER", help="The server folder from `sedstream keygen`.")
insecure = click.option("--insecure", is_flag=True, help="Allow a network address with no keys.")
plot = click.option(
    "--plot", type=PATH, metavar="FOLDER", help="Draw each recording's spectrogram and events here."
)

config = click.option("--config", metavar="NAME|FILE", help="Settings.  [default: chosen to suit the data]")
changes = click.option(
    "--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a setting. Repeatable."
)
minutes = click.option(
    "--minutes", type=click.FloatRange(0, 1e6, min_open=True), help="The time for a whole run."
)
steps = click.option("--steps", type=click.IntRange(1), help="So many weight updates, in place of --minutes.")
seed = click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
training_device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
