"""The commands around a job."""

import json
from datetime import date
from pathlib import Path
from typing import Any

import click

from regbisect.cli import options
from regbisect.domain import typed_in
from regbisect.domain.spec import Spec
from regbisect.domain.text import code, file_size


@click.command()
@options.named("server from since package image repo")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def versions(as_json: bool, **chosen: Any) -> None:
    """List the releases on offer, with their dates, and which are installed or cached."""
    from regbisect.cli import terminal
    from regbisect.jobs.tools.offers import listed
    from regbisect.report.render.document import Table

    with terminal.progress() as progress:
        offers = listed(Spec.of("run", versions="latest", **options.given(chosen)), progress)
    if as_json:
        click.echo(json.dumps([vars(offer) for offer in offers], indent=1))
        return
    rows = []
    for offer in offers:
        states = {
            "installed": offer.installed,
            "cached": offer.cached,
            "not on offer": not offer.source,
        }
        here = ", ".join(state for state, holds in states.items() if holds)
        rows.append([code(offer.version), offer.date or "", here])
    terminal.show([Table(["Version", "Date", "Here"], rows)])


@click.command()
@click.argument("folder", type=click.Path(file_okay=False))
@click.option("--model", default="synthetic", help="synthetic, -large or -embedding.")
def synthetic(folder: str, model: str) -> None:
    """Write a synthetic model to a new FOLDER, as an Ollama store and as model.gguf."""
    from regbisect.artifacts.models.library import export_synthetic

    export_synthetic(model, Path(folder))
    click.echo(f"Wrote {model}. Set OLLAMA_MODELS to {Path(folder).absolute()} to serve it.")


@click.command()
@click.option("--save", type=click.Path(dir_okay=False), help="Save raw GPU readings to this file.")
@click.option("--time", type=typed_in.seconds, default="10s", metavar="T", help="For --save (10s).")
@click.option("--calibrate", is_flag=True, help="Start a server, and measure the probe's error.")
@click.option("--repeat", type=click.IntRange(1, 1000), metavar="N", help="For each delay (5).")
@options.one_server
def doctor(save: str | None, time: float, calibrate: bool, **chosen: Any) -> None:
    """Check this machine's GPU probes, container engine and toolchains.

    --calibrate starts a server of its own, holds requests back by known delays, and compares them
    with what the GPU probe measures. It exits with 4 unless the probe passes.

    \b
    Example:
      regbisect doctor --calibrate --versions 0.12.3
    """
    if calibrate and save:
        raise click.UsageError("--save and --calibrate are separate checks. Give one.")
    if calibrate:
        _calibrate(**chosen)
        return
    if any(chosen.values()):
        raise click.UsageError("The options for a server, and --repeat, go with --calibrate.")

    from regbisect.cli.terminal import show
    from regbisect.jobs.tools.doctor import examine, save_readings

    show(examine())
    if save:
        click.echo("Reading the probes. Send your server a request now.", err=True)
        click.echo(f"Saved {save_readings(Path(save), time)} readings to {save}.")


def _calibrate(repeat: int | None, **chosen: Any) -> None:
    if not chosen["versions"]:
        raise click.UsageError("Name the server to start, such as --versions 0.12.3.")
    from regbisect.cli import terminal
    from regbisect.jobs.tools import calibration

    spec = Spec.of("run", **options.given(chosen))
    with terminal.progress() as progress:
        measured = calibration.measure(spec, repeat or 5, progress)
    terminal.show(measured.table())
    terminal.show([measured.verdict()])


@click.group(invoke_without_command=True)
@click.pass_context
def cache(context: click.Context) -> None:
    """List or prune downloads, builds and models.

    REGBISECT_CACHE moves the cache, and REGBISECT_CACHE_LIMIT sets its size (50GB).
    """
    if context.invoked_subcommand is None:
        context.invoke(list_entries)


@cache.command("list")
def list_entries() -> None:
    """List the entries, the least recently used first."""
    from regbisect.artifacts.cache import Cache
    from regbisect.cli.terminal import show
    from regbisect.report.render.document import Paragraph, Table

    store = Cache()
    entries = store.entries()
    rows = []
    for entry in entries:
        day = str(date.fromtimestamp(entry.used))
        rows.append([entry.kind, code(entry.label), file_size(entry.size), day])
    total = f"{file_size(sum(entry.size for entry in entries))} of {file_size(store.limit)}"
    table = [Table(["Kind", "Entry", "Size", "Last used"], rows, [2])] if rows else []
    show([*table, Paragraph(f"{total} in {code(store.root)}")])


@cache.command()
@click.option("--keep", metavar="SIZE", help="Keep the most recently used, up to this size.")
@click.option("--days", type=click.FloatRange(0), help="Remove only what was unused for this long.")
def prune(keep: str | None, days: float | None) -> None:
    """Remove entries; by default, all that no job is using."""
    from regbisect.artifacts.cache import Cache, parse_size

    store = Cache()
    limit = 0 if days is None else store.limit
    if keep:
        limit = parse_size(keep)
    removed = store.prune(limit, None if days is None else days * 86400)
    freed = file_size(sum(entry.size for entry in removed))
    click.echo(f"Removed {len(removed)}, which freed {freed}.")
