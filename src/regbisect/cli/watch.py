"""The command that follows a branch or the releases, one step at a time."""

import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from regbisect.cli import options

if TYPE_CHECKING:
    from pathlib import Path

    from regbisect.domain.history import Night
    from regbisect.jobs.job import Job
    from regbisect.jobs.storage.histories import HistoryFolder


@click.command()
@click.option("--accept", multiple=True, metavar="N|all", help="Accept this alert's slowdown.")
@options.named("history branch no-revert-proof path")
@options.job
def watch(accept: tuple[str, ...], out: str | None, as_json: bool, **chosen: Any) -> None:
    """Take one step of a history, from cron or CI, and name the culprit of a new slowdown.

    It follows the newest release, or with --repo a branch. --versions names another head for this
    step. The other options are remembered. With --check it exits with 1 for a new step or creep.

    \b
    Examples:
      regbisect watch --repo . --branch main --command ./bench.sh
      regbisect watch --history ~/ollama-history --model gemma3
      regbisect watch --accept 3
    """
    from pathlib import Path

    from regbisect.cli import terminal
    from regbisect.cli.results import Ending, see_through
    from regbisect.domain.events import Progress
    from regbisect.domain.history import USUAL_FOLDER
    from regbisect.jobs.job import Job
    from regbisect.jobs.planning import nights
    from regbisect.jobs.storage.histories import HistoryFolder
    from regbisect.jobs.tools import watch as watching
    from regbisect.report import history as pages

    history = HistoryFolder(Path(chosen["history"] or USUAL_FOLDER).expanduser())
    given = options.given(chosen)
    with history.locked(terminal.Lines()):
        if accept:
            night = watching.accept(history, accept)
            terminal.show(pages.of_the_night(night, history.nights(), history.site))
            return
        spec = nights.spec_for(history.start(), given)

        def prepare(progress: Progress) -> Job:
            if unfinished := watching.unfinished(history, progress):
                return unfinished
            job = Job(spec, progress)
            return watching.begin(history, job, Path(out) if out else None) or _idle(job, as_json)

        def conclude(folder: Path) -> NoReturn:
            night = _conclude(history, folder, as_json=as_json)
            has_slowdown = any(alert.kind != "machine" for alert in night.alerts)
            history.set_pending(None)
            sys.exit(int(chosen["check"] and has_slowdown))

        # Only `conclude` may tell a step's alerts, or the next step would tell them again.
        see_through(prepare, as_json=as_json, ending=Ending(watching.is_measured, conclude))


def _idle(job: "Job", as_json: bool) -> NoReturn:
    from regbisect import findings
    from regbisect.execute.runtimes.ownership import scratch_folder
    from regbisect.jobs.storage.journals import Stored
    from regbisect.report import exports

    click.echo("Nothing is new, so nothing was measured.", err=as_json)
    if as_json:
        with scratch_folder() as folder:
            job.begin_idle(folder).work()
            click.echo(exports.as_json(findings.of(Stored(folder).journal).result), nl=False)
    raise click.exceptions.Exit


def _conclude(history: "HistoryFolder", folder: "Path", *, as_json: bool) -> "Night":
    from regbisect.cli import terminal
    from regbisect.cli.results import written
    from regbisect.jobs.storage.journals import Stored
    from regbisect.jobs.tools import watch as watching
    from regbisect.report import exports
    from regbisect.report import history as pages
    from regbisect.report.document import Paragraph

    result, notes = written(Stored(folder), folder)
    night = watching.keep(history, folder)
    blocks = pages.of_the_night(night, history.nights(), history.site)
    if night.alerts:
        blocks += [Paragraph(f"The results are in `{folder}`. {' '.join(notes)}")]
    terminal.show(blocks, stderr=as_json)
    if as_json:
        click.echo(exports.as_json(result), nl=False)
    return night
