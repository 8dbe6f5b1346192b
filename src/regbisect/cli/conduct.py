"""Sees a job through, and shows its results however it ends."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from regbisect import findings
from regbisect.cli import terminal
from regbisect.cli.failures import explain
from regbisect.domain.progress import Progress
from regbisect.domain.result import Result
from regbisect.files import write_atomically
from regbisect.report import exports, layout, words
from regbisect.report.document import Paragraph
from regbisect.report.next_steps import next_steps
from regbisect.report.stored import Stored
from regbisect.workflows.job import Job
from regbisect.workflows.outcome import exit_code


def conduct(prepare: Callable[[Progress], Job], *, as_json: bool) -> NoReturn:
    job = None
    try:
        with terminal.progress() as progress:
            job = prepare(progress)
            progress.note(f"Results go to {job.folder}.")
            job.work()
    except (Exception, KeyboardInterrupt) as error:
        if job is None:
            raise
        status = explain(error)
        click.echo(f"To go on: {words.shell(['regbisect', 'resume', str(job.folder)])}", err=True)
        with suppress(OSError):
            present(Stored.open(job.folder), job.folder, as_json=as_json)
        sys.exit(status)
    conclude(job.folder, as_json=as_json)


def conclude(folder: Path, *, as_json: bool) -> NoReturn:
    stored = Stored.open(folder)
    result = present(stored, folder, as_json=as_json)
    sys.exit(exit_code(result, check=stored.journal.start.settings.check))


def present(stored: Stored, folder: Path, *, as_json: bool, prompts: bool = True) -> Result:
    from regbisect.report.publish import publish

    result = findings.result(stored.journal)
    write_atomically(folder / "result.json", text := exports.as_json(result))
    prompts = prompts and stored.journal.start.settings.prompts
    told = publish(stored, findings.result, folder, prompts=prompts)
    if as_json:
        click.echo(text, nl=False)
        terminal.show([*map(Paragraph, told)], stderr=True)
    else:
        click.echo(err=True)
        shown = layout.for_terminal(result) if result.complete or result.comparisons else []
        terminal.show([*shown, *next_steps(result, folder), *map(Paragraph, told)])
    return result
