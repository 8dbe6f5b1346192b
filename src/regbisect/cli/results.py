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
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.result import Conclusion, Result
from regbisect.domain.spec import Privacy
from regbisect.errors import MachineError
from regbisect.files import write_atomically
from regbisect.jobs.lab.bench import LocalBench
from regbisect.jobs.runner import Runner
from regbisect.jobs.storage.journals import Stored
from regbisect.report import layout, summary
from regbisect.report.render import exports
from regbisect.report.render.document import Code, Heading, Paragraph
from regbisect.report.result import worded
from regbisect.report.sections import explanation
from regbisect.report.text import words
from regbisect.report.text.next_steps import next_steps

DONE, WORSE, INCONCLUSIVE, NOTHING_MEASURED = 0, 1, 3, 4
_UNDER_CHECK = {
    "worse": WORSE,
    "other_answers": WORSE,
    "other_work": INCONCLUSIVE,
    "unsure": INCONCLUSIVE,
    "better": DONE,
    "same": DONE,
}
_EARLY = 0.05  # A timer may fire this many seconds before the clock agrees.


class Ending(NamedTuple):
    """Takes the place of the usual report. Once it is due, nothing else may show the results."""

    is_due: Callable[[Path], bool]
    conclude: Callable[[Path], None]
    can_wait: bool = False  # If the deadline cuts the job short, the caller has other news to tell.


def see_through(
    prepare: Callable[[Progress], Runner | None], *, as_json: bool, ending: Ending | None = None
) -> None:
    """Exits with the job's code, unless `ending` has concluded it, or there was no job."""
    job, left = None, time_left()
    timer = interrupt_after(max(0, left)) if left < math.inf else None
    try:
        with terminal.progress() as progress, ExitStack() as stack:
            if timer:
                stack.callback(timer.cancel)
            if not (job := prepare(progress)):
                return
            progress.tell(Message("began", terms=(str(job.folder),)))
            job.work(bench(), time_left)
    except (Exception, KeyboardInterrupt) as error:
        is_late = isinstance(error, KeyboardInterrupt) and time_left() <= _EARLY
        if job is None:
            if is_late:
                cause = "The deadline passed before the job began."
                raise MachineError(cause, "Allow more.") from None
            raise
        if ending and ending.is_due(job.folder):
            if not is_late:
                raise
            ending.conclude(job.folder)
            return
        if is_late:
            click.echo("The deadline has passed.", err=True)
        status = None if is_late else explain(error)
        onward = "run it again" if ending else _command("resume", job.folder)
        click.echo(f"To go on: {onward}", err=True)
        if is_late and ending and ending.can_wait:
            return
        if status is None:
            conclude(job.folder, as_json=as_json)
        stored, drawing = Stored(job.folder), status != INTERRUPTED
        with suppress(OSError):
            present(stored, job.folder, stored.privacy, as_json=as_json, drawing=drawing)
        sys.exit(status)
    if ending:
        ending.conclude(job.folder)
    else:
        conclude(job.folder, as_json=as_json)


def bench() -> type[LocalBench]:
    """A caller of `main` can hand every job another bench, as click's `obj`."""
    return click.get_current_context().obj or LocalBench


def time_left() -> float:
    """Returns the seconds until the command's `--deadline`, which counts from its first job."""
    meta = click.get_current_context().meta
    began: float = meta.setdefault("began", time.monotonic())
    return began + float(meta.get("deadline") or math.inf) - time.monotonic()


def _command(name: str, folder: Path) -> str:
    return words.shell(["regbisect", name, str(folder)])


def conclude(folder: Path, *, as_json: bool) -> NoReturn:
    stored = Stored(folder)
    result = present(stored, folder, stored.privacy, as_json=as_json)
    sys.exit(exit_code(result.conclusion, check=stored.journal.start.spec.verdicts.check))


def written(
    stored: Stored, folder: Path, privacy: Privacy, *, drawing: bool = True
) -> tuple[Result, list[str]]:
    """Writes the reports, and gives the result with the notes on what they hold."""
    from regbisect.report.publish import publish

    journal = stored.journal
    found = findings.of(journal)
    result = worded(found, journal)
    write_atomically(folder / "result.json", exports.as_json(result))
    notes = publish(found, journal, stored.log, folder, privacy=privacy, drawing=drawing)
    if result.comparisons and not drawing:
        notes += [f"`{_command('report', folder)}` adds the pictures."]
    return result, notes


def present(
    stored: Stored, folder: Path, privacy: Privacy, *, as_json: bool, drawing: bool = True
) -> Result:
    journal = stored.journal
    result, notes = written(stored, folder, privacy, drawing=drawing)
    told = [*map(Paragraph, notes)]
    onward = next_steps(result, journal, folder, privacy)
    if stored.path.is_file() and result.lead:  # The job's own commands name the reporter's files.
        onward = [
            Paragraph("To measure it here:"),
            Code(_command("verify", stored.path)),
            onward[-1],
        ]
    if as_json:
        click.echo(exports.as_json(result), nl=False)
        terminal.show(told, stderr=True)
    elif result.investigation:
        terminal.show(told, stderr=True)
        click.echo(err=True)
        terminal.show(summary.of(result, onward))
    else:
        click.echo(err=True)
        has_findings = result.complete or result.comparisons or result.diagnoses
        shown = layout.for_terminal(result) if has_findings else []
        if smallest := explanation.smallest(result, journal):
            shown += [Heading("The smallest requests"), *smallest]
        terminal.show([*shown, *onward, *told])
    return result


def exit_code(conclusion: Conclusion, *, check: bool) -> int:
    if conclusion.reason == "nothing_compared":
        return NOTHING_MEASURED
    return _UNDER_CHECK[conclusion.outcome] if check else DONE
