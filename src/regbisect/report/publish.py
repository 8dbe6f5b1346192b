"""Writes the reports of a results folder."""

import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from regbisect.domain.launch import Launch
from regbisect.domain.records import Obtained
from regbisect.domain.result import Result
from regbisect.domain.workload import Workload
from regbisect.files import write_atomically
from regbisect.journal import FILE_NAME, Journal, encode
from regbisect.report import exports, html, layout, markdown, pictures, reproducer
from regbisect.report.finding import leading
from regbisect.report.privacy import Scrubber, own_scenarios
from regbisect.report.shareable import shareable
from regbisect.report.stored import Stored

MOST_CHARACTERS = 65_000  # GitHub takes 65,536
MOST_BYTES = 24_000_000  # and files of 25 MB
_MOST_LOGS = 12
Files = Mapping[str, str | bytes]


def publish(
    stored: Stored, find: Callable[[Journal], Result], folder: Path, *, prompts: bool
) -> list[str]:
    """All is derived from a scrubbed journal. Returns what the user should know of the zip."""
    scrubber = Scrubber(stored.journal, prompts=prompts)
    journal = shareable(stored.journal, scrubber)
    result = find(journal)
    drawn = pictures.draw(result, journal)
    original = {
        shared.log: own.log
        for shared, own in zip(journal.of(Launch), stored.journal.of(Launch), strict=True)
    }
    logs = {
        name: scrubber.log(log)
        for name in _telling_logs(result, journal)
        if (log := stored.log(original.get(name, name))) is not None
    }
    for most in (300, 100, 30, 10, 3):
        text = markdown.render(layout.for_sharing(result, journal, drawn, logs, most))
        if len(text) <= MOST_CHARACTERS:
            break
    page = html.render(layout.for_sharing(result, journal, drawn, logs, 1000))
    reports: Files = {
        "report.md": text,
        "report.html": page,
        **{each.name: each.png for each in drawn},
    }
    for name, content in reports.items():
        write_atomically(folder / name, content)
    essentials = {**reports, **logs, "result.json": exports.as_json(result)}
    own = bool(own_scenarios(journal))
    told = ["report.zip holds your own prompts. --no-prompts leaves them out."] * (own and prompts)
    replay = {} if own and not prompts else _reproducer(result, journal)
    archive = _zipped({**essentials, **replay, FILE_NAME: _lines(journal)})
    if len(archive) > MOST_BYTES:
        lean = _without_timelines(
            shareable(stored.journal, Scrubber(stored.journal, prompts=False))
        )
        archive = _zipped({**essentials, FILE_NAME: _lines(lean)})
        told = ["To stay under 25 MB, report.zip leaves out the requests and the timelines."]
    if len(archive) > MOST_BYTES:
        archive = _zipped(essentials)
        told = ["To stay under 25 MB, report.zip leaves out the requests and the journal."]
    write_atomically(folder / "report.zip", archive)
    return told


def _telling_logs(result: Result, journal: Journal) -> list[str]:
    """Both sides, then one for each target that failed."""
    sides = [each.log for each in pictures.typical_sides(result, journal)]
    failed = {each.arm: each.log for each in journal.of(Launch) if each.outcome.failure}
    names = [*sides, *failed.values(), *(each.log for each in journal.of(Obtained))]
    return [name for name in dict.fromkeys(names) if name][:_MOST_LOGS]


def _reproducer(result: Result, journal: Journal) -> Files:
    lead = leading(result)
    fitting = [
        each for each in journal.of(Workload) if not lead or each.variant.name == lead.variant
    ]
    return reproducer.files(journal.start, fitting[0]) if fitting else {}


def _without_timelines(journal: Journal) -> Journal:
    return Journal(
        replace(each, outcome=replace(each.outcome, timeline=None))
        if isinstance(each, Launch)
        else each
        for each in journal.records
    )


def _lines(journal: Journal) -> bytes:
    return b"".join(map(encode, journal.records))


def _zipped(files: Files) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
