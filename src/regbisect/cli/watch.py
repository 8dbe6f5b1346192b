"""The command that follows a branch or the releases, one step at a time."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from regbisect.cli import options
from regbisect.domain.spec import Spec

if TYPE_CHECKING:
    from regbisect.domain.events import Progress
    from regbisect.domain.result import Result
    from regbisect.jobs.runner import Runner
    from regbisect.jobs.storage.histories import HistoryFolder

_GRAVEST = ("worse", "other_answers", "other_work", "unsure", "better", "same")


@click.command()
@click.option("--accept", multiple=True, metavar="N|all", help="Accept this alert's slowdown.")
@options.named("history branch no-revert-proof path trust")
@options.job
def watch(
    accept: tuple[str, ...], out: str | None, as_json: bool, trust: bool, **chosen: Any
) -> None:
    """Take one step of a history, from cron or CI, and name the culprit of a new slowdown.

    It follows the newest release, or with --repo a branch. --versions names another head for this
    step. The other options are remembered. With --check it exits with 1 for a new step or creep,
    and for a head that stops working.

    \b
    Examples:
      regbisect watch --repo . --branch main --command ./bench.sh
      regbisect watch --history ~/ollama-history --model gemma3
      regbisect watch --accept 3
    """
    from regbisect.cli import terminal
    from regbisect.cli.results import exit_code, time_left
    from regbisect.domain.history import USUAL_FOLDER
    from regbisect.jobs.planning import nights
    from regbisect.jobs.storage.histories import HistoryFolder
    from regbisect.jobs.tools import watch as watching
    from regbisect.report.render import exports
    from regbisect.report.sections import history as pages

    history = HistoryFolder(Path(chosen["history"] or USUAL_FOLDER).expanduser())
    given, folder = options.given(chosen), options.path(out)
    with history.locked(terminal.Lines()):
        if accept:
            night = watching.accept(history, accept)
            terminal.show(pages.of_the_night(night, history.nights(), history.site))
            return
        spec = nights.spec_for(history, given, trusted=trust)
        is_changed = nights.has_other_options(history, spec)
        results: dict[Path, Result] = {}
        for pending in history.pending:
            results |= _step(history, partial(watching.unfinished, history, pending), as_json)
        if results and folder and (folder / "result.json").exists():
            folder = None  # The unfinished step had that folder.
        if not results or time_left() > 0:
            # A step that fails a gate stays pending until the JSON and the exit code tell it.
            quiet = [step for step, result in results.items() if not _fails_a_gate(result)]
            history.drop_pending(quiet)
            begin = partial(watching.begin, history, spec, folder, is_changed=is_changed)
            results |= _step(history, begin, as_json, can_wait=len(quiet) < len(results))
        if not results:
            _idle(spec, as_json)
            return
        result = _as_one(list(results.values()))
        if as_json:
            click.echo(exports.as_json(result), nl=False)
        history.drop_pending(results)
    sys.exit(exit_code(result.conclusion, check=chosen["check"]))


def _fails_a_gate(result: "Result") -> bool:
    from regbisect.cli.results import WORSE, exit_code

    return exit_code(result.conclusion, check=True) == WORSE


def _as_one(results: list["Result"]) -> "Result":
    """The step that fails a gate speaks for all, and carries every alert."""
    gravest = min(reversed(results), key=lambda result: _GRAVEST.index(result.conclusion.outcome))
    return replace(gravest, alerts=tuple(alert for result in results for alert in result.alerts))


def _step(
    history: "HistoryFolder",
    begin: Callable[["Progress"], "Runner | None"],
    as_json: bool,
    *,
    can_wait: bool = False,
) -> dict[Path, "Result"]:
    """Returns the step's result by its folder, or nothing if `begin` finds no work."""
    from regbisect.cli.results import Ending, see_through
    from regbisect.jobs.tools import watch as watching

    results = {}

    def conclude(folder: Path) -> None:
        results[folder.absolute()] = _conclude(history, folder, as_json=as_json)

    # Only `conclude` may tell a step's alerts, or the next step would tell them again.
    see_through(begin, as_json=as_json, ending=Ending(watching.is_measured, conclude, can_wait))
    return results


def _idle(spec: Spec, as_json: bool) -> None:
    from regbisect import findings
    from regbisect.domain.events import Progress
    from regbisect.execute.runtimes.ownership import scratch_folder
    from regbisect.jobs.beginning import begin_idle
    from regbisect.jobs.kit import Kit
    from regbisect.jobs.storage.journals import Stored
    from regbisect.report.render import exports

    click.echo("Nothing is new, so nothing was measured.", err=as_json)
    if as_json:
        with scratch_folder() as folder:
            begin_idle(Kit(spec, Progress()), folder).work()
            click.echo(exports.as_json(findings.of(Stored(folder).journal).result), nl=False)


def _conclude(history: "HistoryFolder", folder: Path, *, as_json: bool) -> "Result":
    from regbisect.cli import terminal
    from regbisect.cli.results import written
    from regbisect.jobs.storage.journals import Stored
    from regbisect.jobs.tools import watch as watching
    from regbisect.report.render.document import Paragraph
    from regbisect.report.sections import history as pages
    from regbisect.report.text import finding

    stored = Stored(folder)
    result, notes = written(stored, folder, stored.privacy)
    night = watching.keep(history, folder)
    blocks = pages.of_the_night(night, history.nights(), history.site)
    if result.conclusion.outcome in ("unsure", "other_work") and not night.failure:
        blocks[:0] = finding.finding(result)
    if night.alerts:
        blocks += [Paragraph(f"The results are in `{folder}`. {' '.join(notes)}")]
    terminal.show(blocks, stderr=as_json)
    return result
