"""The commands that go on from stored results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from regbisect.cli import options
from regbisect.domain.spec import Spec


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path())
@options.named(
    "max-rounds max-time deadline cluster unload beside-server trust with-prompts no-prompts json"
)
def resume(folder: str | None, trust: bool, as_json: bool, **chosen: Any) -> None:
    """Go on with a job; by default, the newest one.

    --max-rounds and --max-time extend it, finished or not. They count the launches so far, which
    are kept.

    A folder that you did not make goes through the checks of `verify`.
    """
    from regbisect.cli.results import conclude, see_through
    from regbisect.domain.records import End, Extended
    from regbisect.jobs import runner
    from regbisect.jobs.kit import Kit
    from regbisect.jobs.planning.trust import runnable
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored

    path = options.path(folder) or folders.newest()
    if path.is_file():
        raise click.UsageError("A zip cannot be resumed. Name a results folder.")
    stored = Stored(path)
    journal = stored.journal
    stored.choose(options.privacy(chosen))
    extension, finished = None, bool(journal.of(End))
    if chosen["max_rounds"] or chosen["max_time"]:
        extension = Extended(chosen["max_rounds"], chosen["max_time"])
    elif finished and journal.messages("remainder"):
        extension = Extended(*journal.limits)
    elif finished:
        click.echo(f"{path} is already finished. --max-rounds extends it.", err=True)
        conclude(path, as_json=as_json)
    # The cluster's address may be new.
    given = {name: chosen[name] for name in ("cluster", "unload", "beside_server") if chosen[name]}
    runnable(stored, given, trusted=trust)
    stored.adopt()
    spec = Spec.of(journal.start.spec.kind, **journal.start.spec.options | given)
    see_through(
        lambda progress: runner.resume(Kit(spec, progress), path, journal, extension),
        as_json=as_json,
    )


@click.command()
@click.argument("results", metavar="[DIR|ZIP]", required=False, type=click.Path())
@click.option("--out", type=click.Path(), metavar="DIR", help="Write the reports here.")
@click.option(
    "--format", "export", type=click.Choice(["csv", "benchstat"]), help="Print this instead."
)
@options.named("with-prompts no-prompts json")
def report(
    results: str | None, out: str | None, export: str | None, as_json: bool, **sharing: Any
) -> None:
    """Render results again; by default, the newest. Nothing in them is run.

    \b
    Examples:
      regbisect report ~/Downloads/report.zip
      regbisect report --format benchstat | benchstat -col /target -
    """
    from regbisect.cli.results import present
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored
    from regbisect.report.render import exports
    from regbisect.report.sharing.privacy import Scrubber

    if export and out:
        raise click.UsageError("--format prints, so leave out --out, and redirect the output.")
    stored = Stored(options.path(results) or folders.newest())
    journal = stored.journal
    chosen = options.privacy(sharing)
    privacy = chosen or stored.privacy
    if export:
        shared = Scrubber(journal, privacy).journal(journal)
        write = exports.as_csv if export == "csv" else exports.as_benchstat
        click.echo(write(shared), nl=False)
        return
    folder = options.path(out)
    if stored.path.is_dir() and (not folder or folder.resolve() == stored.path.resolve()):
        folder = stored.path
        stored.choose(chosen)
    else:
        folders.check_vacant(folder)
        folder = folders.create(folder, "report")
    present(stored, folder, privacy, as_json=as_json)


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(exists=True))
@options.named("only max-rounds max-time deadline seed cluster unload beside-server out trust")
@options.named("with-prompts no-prompts json")
def explain(folder: str | None, out: str | None, as_json: bool, trust: bool, **chosen: Any) -> None:
    """Go below the leading finding of a results folder; by default, the newest.

    It names the functions and the GPU kernels whose time rose, the smallest requests that show the
    slowdown, and the hunks of a culprit commit that make it. A folder that you did not make goes
    through the checks of `verify`.
    """
    from regbisect.cli.results import see_through
    from regbisect.jobs.beginning import begin_from
    from regbisect.jobs.planning.inherit import finding_of
    from regbisect.jobs.planning.trust import runnable
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored

    if (given := options.path(folder)) and given.is_file():
        raise click.UsageError(
            f"{folder} is a file. Run `regbisect verify` on a zip, and explain its results."
        )
    stored, own = Stored(given or folders.newest()), options.given(chosen)
    found = finding_of(runnable(stored, own, trusted=trust), "explain")
    inherited = found.spec.options | {"prompts": stored.privacy != "strict"}
    found = replace(found, spec=Spec.of("explain", **inherited | own))
    see_through(lambda progress: begin_from(found, progress, options.path(out)), as_json=as_json)


@click.command()
@click.argument("results", metavar="ZIP|DIR", type=click.Path(exists=True))
@options.named("trust")
@options.named("from repo model versions scenario server server-args env command build build-args")
@options.named("max-rounds max-time deadline timeout seed cluster unload beside-server out")
@options.named("with-prompts no-prompts json")
def verify(results: str, trust: bool, out: str | None, as_json: bool, **chosen: Any) -> None:
    """Measure the leading finding of someone's report on this machine.

    Without --trust it runs only built-in servers from their official sources, with harmless
    settings. The options take the place of the report's own.

    \b
    Examples:
      regbisect verify report.zip
      regbisect verify report.zip --repo ./ollama --model synthetic
    """
    from regbisect.cli.results import see_through
    from regbisect.domain.events import Progress
    from regbisect.jobs.beginning import begin_from
    from regbisect.jobs.planning import verify as verifying
    from regbisect.jobs.runner import Runner
    from regbisect.jobs.storage.journals import Stored

    def prepare(progress: Progress) -> Runner:
        theirs = verifying.prepare(
            Stored(Path(results)), options.given(chosen), progress, trusted=trust
        )
        return begin_from(theirs, progress, options.path(out))

    see_through(prepare, as_json=as_json)
