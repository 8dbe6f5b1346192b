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
from regbisect.report.document import Block, Code, Paragraph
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
        terminal.show([*shown, *_next_steps(result, folder), *map(Paragraph, told)])
    return result


def _next_steps(result: Result, folder: Path) -> list[Block]:
    report = str(folder / "report.md")
    if not (result.complete and result.comparisons):
        return [Paragraph(f"Report: `{report}`")]
    blocks: list[Block] = [
        Paragraph("To post the report (attach `report.zip` and the pictures beside it):"),
        Code(words.shell(["gh", "issue", "comment", "NUMBER", "--body-file", report])),
    ]
    repo = (
        result.command[result.command.index("--repo") + 1] if "--repo" in result.command else None
    )
    bisect = ["regbisect", "bisect", "--repo", repo or f"./{result.server}"]
    steps = [each for each in result.steps if each.baseline != each.target]
    if result.kind == "run" and steps and result.source != "local":
        bisect += ["--find-fix"] * (steps[0].verdict == "better")
    elif result.culprits and result.source not in ("git", "local"):
        culprit = result.culprits[0]
        bisect += ["--good", culprit.previous, "--bad", culprit.candidates[-1]]
        bisect += _workload_options(result.command)
    else:
        return blocks
    where = "" if repo else ", with a clone of the source"
    return [Paragraph(f"To find the commit{where}:"), Code(words.shell(bisect)), *blocks]


def _workload_options(command: tuple[str, ...]) -> list[str]:
    kept, rest = [], iter(command[2:])
    for word in rest:
        if word in ("--versions", "--good", "--bad", "--from", "--image", "--seed"):
            next(rest)
        else:
            kept.append(word)
    return kept
