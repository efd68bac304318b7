import click

from sedstream.cli import options


@click.command("info")
@click.argument("model", default="default")
@options.as_json
def command(model: str, as_json: bool) -> None:
    """Describe a model: its classes, timing, thresholds and training."""
    import msgspec

    from sedstream.modelfile import load_model
    from sedstream.outputs.lines import printable

    loaded = load_model(model)
    header, architecture = loaded.header, loaded.header.architecture
    if as_json:
        click.echo(
            msgspec.json.encode({k: v for k, v in msgspec.structs.asdict(header).items() if k != "weights"})
        )
        return
    hop_ms, training = 1000 * architecture.hop_s, header.training
    ahead_ms = (architecture.lookahead + architecture.step_frames - 1) * hop_ms
    click.echo(
        f"model       {printable(model)} (format {header.format}, {len(loaded.graph) / 1e6:.1f} MB)\n"
        f"network     {architecture}\n"
        f"audio       {architecture.rate_hz} Hz, {architecture.features.bands} mel bands\n"
        f"timing      a frame every {hop_ms:.3g} ms, scored up to {ahead_ms:.4g} ms after its end\n"
        + printable(f"training    {training.get('steps')} steps, {training.get('hours_heard')} hours heard")
    )
    width = max(5, *(len(printable(label)) for label in header.labels))
    click.echo(f"\n{'class':{width}}  threshold  release  shortest event  shortest gap")
    for label, rule in zip(header.labels, header.rules, strict=True):
        click.echo(
            f"{printable(label):{width}}  {rule.threshold:9.2f}  {min(rule.release, rule.threshold):7.2f}"
            f"  {rule.min_duration_s:12.3f} s  {rule.min_gap_s:10.3f} s"
        )
