"""Sees a job through, and shows its results however it ends."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import click

from regbisect import findings
from regbisect.cli import terminal
from regbisect.cli.failures import INTERRUPTED, explain, interrupt_after
from regbisect.domain.events import Began, Progress
from regbisect.domain.result import Result
from regbisect.domain.text import duration
from regbisect.errors import MachineError
from regbisect.files import write_atomically
from regbisect.jobs.job import Job
from regbisect.jobs.storage.journals import Stored
from regbisect.report import explanation, exports, layout, summary, words
from regbisect.report.document import Heading, Paragraph
from regbisect.report.next_steps import next_steps
from regbisect.report.result import worded

DONE, WORSE, INCONCLUSIVE, NOTHING_MEASURED = 0, 1, 3, 4
_EARLY = 0.05  # A timer may fire so many seconds before the clock agrees.


class Ending(NamedTuple):
    """Takes the place of the usual report. Once it is due, nothing else may show the results."""

    is_due: Callable[[Path], bool]
    conclude: Callable[[Path], NoReturn]


def see_through(
    prepare: Callable[[Progress], Job],
    *,
    as_json: bool,
    prompts: bool = True,
    ending: Ending | None = None,
) -> NoReturn:
    job, deadline = None, click.get_current_context().meta.get("deadline")
    timer = interrupt_after(deadline) if deadline else None
    ends = time.monotonic() + (deadline or math.inf) - _EARLY
    try:
        with terminal.progress() as progress, ExitStack() as stack:
            if timer:
                stack.callback(timer.cancel)
            job = prepare(progress)
            progress.tell(Began(job.folder))
            job.work()
    except (Exception, KeyboardInterrupt) as error:
        is_late = isinstance(error, KeyboardInterrupt) and time.monotonic() >= ends
        if job is None and is_late:
            raise MachineError("The deadline passed before the job began.", "Allow more.") from None
        if job is None:
            raise
        if ending and ending.is_due(job.folder):
            if is_late:
                ending.conclude(job.folder)
            raise
        if is_late:
            click.echo(f"The deadline of {duration(deadline or 0)} has passed.", err=True)
        status = None if is_late else explain(error)
        onward = "run it again" if ending else _command("resume", job.folder, prompts=prompts)
        click.echo(f"To go on: {onward}", err=True)
        if status is None:
            conclude(job.folder, as_json=as_json, prompts=prompts)
        stored, drawing = Stored(job.folder), status != INTERRUPTED
        with suppress(OSError):
            present(stored, job.folder, as_json=as_json, prompts=prompts, drawing=drawing)
        sys.exit(status)
    if ending:
        ending.conclude(job.folder)
    conclude(job.folder, as_json=as_json, prompts=prompts)


def _command(name: str, folder: Path, *, prompts: bool) -> str:
    private = [] if prompts else ["--no-prompts"]
    return words.shell(["regbisect", name, str(folder), *private])


def conclude(folder: Path, *, as_json: bool, prompts: bool) -> NoReturn:
    result = present(stored := Stored(folder), folder, as_json=as_json, prompts=prompts)
    sys.exit(exit_code(result, check=stored.journal.start.spec.verdicts.check))


def written(
    stored: Stored, folder: Path, *, prompts: bool = True, drawing: bool = True
) -> tuple[Result, list[str]]:
    """Writes the reports, and gives the result with the notes on what they hold."""
    from regbisect.report.publish import publish

    journal = stored.journal
    found = findings.of(journal)
    result = worded(found, journal)
    write_atomically(folder / "result.json", exports.as_json(result))
    prompts = prompts and journal.start.spec.report.prompts
    notes = publish(found, journal, stored.log, folder, prompts=prompts, drawing=drawing)
    if result.comparisons and not drawing:
        notes += [f"`{_command('report', folder, prompts=prompts)}` adds the pictures."]
    return result, notes


def present(
    stored: Stored, folder: Path, *, as_json: bool, prompts: bool = True, drawing: bool = True
) -> Result:
    journal = stored.journal
    result, notes = written(stored, folder, prompts=prompts, drawing=drawing)
    prompts = prompts and journal.start.spec.report.prompts
    told = [*map(Paragraph, notes)]
    if as_json:
        click.echo(exports.as_json(result), nl=False)
        terminal.show(told, stderr=True)
    elif result.investigation:
        terminal.show(told, stderr=True)
        click.echo(err=True)
        steps = next_steps(result, journal, folder, prompts=prompts)
        terminal.show(summary.of(result, steps))
    else:
        click.echo(err=True)
        has_findings = result.complete or result.comparisons or result.diagnoses
        shown = layout.for_terminal(result) if has_findings else []
        if smallest := explanation.smallest(result, journal):
            shown += [Heading("The smallest requests"), *smallest]
        terminal.show([*shown, *next_steps(result, journal, folder, prompts=prompts), *told])
    return result


def exit_code(result: Result, *, check: bool) -> int:
    if result.kind == "diagnose":
        if check and any(diagnosis.slows for diagnosis in result.diagnoses):
            return WORSE
        return NOTHING_MEASURED if result.untestable and not result.setups else DONE
    if result.kind == "watch":
        return WORSE if check and any(one.kind != "machine" for one in result.alerts) else DONE
    primary = result.deciding
    worse = any(row.verdict == "worse" for row in (*primary, *result.steps))
    if check and (worse or result.untestable):
        return WORSE
    if not primary:
        # A run that shows one version to work and another to crash has done its job.
        told_apart = result.kind == "run" and result.setups and result.untestable
        return DONE if told_apart else NOTHING_MEASURED
    undecided = any(row.verdict == "inconclusive" and not row.below_resolution for row in primary)
    undecided |= any(warning.code in ("metric_missing", "zero") for warning in result.warnings)
    undecided |= result.is_too_coarse or not result.complete
    return INCONCLUSIVE if check and undecided else DONE
