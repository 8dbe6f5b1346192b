"""Sees a job through, and shows its results however it ends."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from regbisect import findings
from regbisect.cli import terminal
from regbisect.cli.failures import INTERRUPTED, explain
from regbisect.domain.events import Began, Progress
from regbisect.domain.result import Result
from regbisect.files import write_atomically
from regbisect.jobs.job import Job
from regbisect.jobs.storage import Stored
from regbisect.report import explanation, exports, layout, words
from regbisect.report.document import Heading, Paragraph
from regbisect.report.next_steps import next_steps
from regbisect.report.result import worded

DONE, WORSE, INCONCLUSIVE, NOTHING_MEASURED = 0, 1, 3, 4


def see_through(prepare: Callable[[Progress], Job], *, as_json: bool) -> NoReturn:
    job = None
    try:
        with terminal.progress() as progress:
            job = prepare(progress)
            progress.tell(Began(job.folder))
            job.work()
    except (Exception, KeyboardInterrupt) as error:
        if job is None:
            raise
        status = explain(error)
        click.echo(f"To go on: {words.shell(['regbisect', 'resume', str(job.folder)])}", err=True)
        with suppress(OSError):
            present(Stored(job.folder), job.folder, as_json=as_json, drawing=status != INTERRUPTED)
        sys.exit(status)
    conclude(job.folder, as_json=as_json)


def conclude(folder: Path, *, as_json: bool) -> NoReturn:
    result = present(stored := Stored(folder), folder, as_json=as_json)
    sys.exit(exit_code(result, check=stored.journal.start.spec.verdicts.check))


def present(
    stored: Stored, folder: Path, *, as_json: bool, prompts: bool = True, drawing: bool = True
) -> Result:
    from regbisect.report.publish import publish

    found = findings.of(journal := stored.journal)
    result = worded(found, journal)
    write_atomically(folder / "result.json", text := exports.as_json(result))
    prompts = prompts and journal.start.spec.report.prompts
    notes = publish(found, journal, stored.log, folder, prompts=prompts, drawing=drawing)
    if result.comparisons and not drawing:
        notes += [f"`{words.shell(['regbisect', 'report', str(folder)])}` adds the pictures."]
    told = [*map(Paragraph, notes)]
    if as_json:
        click.echo(text, nl=False)
        terminal.show(told, stderr=True)
    else:
        click.echo(err=True)
        shown = layout.for_terminal(result) if result.complete or result.comparisons else []
        if smallest := explanation.smallest(result, journal):
            shown += [Heading("The smallest requests"), *smallest]
        terminal.show([*shown, *next_steps(result, journal, folder), *told])
    return result


def exit_code(result: Result, *, check: bool) -> int:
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
    return INCONCLUSIVE if check and undecided else DONE
