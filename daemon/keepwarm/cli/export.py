"""`keepwarm export`."""

import click


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    metavar="FILE",
    help="Write here, gzipped if the name ends in .gz. Default: standard output.",
)
def export(out: str) -> None:
    """Write the whole history as CSV, with no text, path or real id."""
    import gzip

    from keepwarm.cli.importing import import_new
    from keepwarm.history.trace import write_trace
    from keepwarm.learning.clock import local_offset
    from keepwarm.store import Store

    with Store.open() as store:
        import_new(store)
        opener = gzip.open if out.lower().endswith(".gz") else click.open_file
        with opener(out, "wt" if opener is gzip.open else "w", encoding="utf-8") as file:
            rows = write_trace(store.calls(), file, local_offset)  # type: ignore[arg-type]
    if not rows:
        click.echo("keepwarm: no history yet; no client's logs were found, and no call was proxied", err=True)
    elif out != "-":
        click.echo(f"Wrote {rows:,} call{'s' * (rows != 1)} to {click.format_filename(out)}", err=True)
