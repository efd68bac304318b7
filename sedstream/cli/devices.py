import json

import click

from sedstream.cli import options
from sedstream.errors import SedstreamError


@click.command("devices")
@options.as_json
def command(as_json: bool) -> None:
    """List the microphones."""
    from sedstream.audio.capture import NO_MICROPHONE
    from sedstream.audio.microphone import list_microphones

    if not (microphones := list_microphones()):
        raise SedstreamError(NO_MICROPHONE)
    for device in microphones:
        line = "{index:>3}  mic:{name}  ({rate_hz} Hz, {channels} channels)".format_map(device)
        click.echo(json.dumps(device) if as_json else line + "  default" * device["default"])
