"""Writes the reports of a results folder."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from regbisect.domain.journal import FILE_NAME, Journal, Obtained, Record, encode
from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.files import write_atomically
from regbisect.findings import Findings
from regbisect.report import exports, html, layout, markdown, pictures, reproducer
from regbisect.report.finding import leading
from regbisect.report.privacy import Scrubber, own_scenarios
from regbisect.report.result import worded

MOST_CHARACTERS = 65_000  # GitHub takes 65,536
MOST_BYTES = 24_000_000  # and files of 25 MB
_MOST_LOGS = 12
Files = Mapping[str, str | bytes]


def publish(
    found: Findings,
    own: Journal,
    log_of: Callable[[str | None], str | None],
    folder: Path,
    *,
    prompts: bool,
) -> list[str]:
    """All is derived from scrubbed copies. Returns what the user should know of the zip."""
    scrubber = Scrubber(own, prompts=prompts)
    journal = scrubber.journal(own)
    result = worded(scrubber.shared(found), journal)
    drawn = pictures.draw(result, journal)
    logged = [
        record.log for record in own.records if isinstance(record, Launch | Obtained) and record.log
    ]
    original = {scrubber.text(name): name for name in logged}
    logs = {
        name: scrubber.log(log)
        for name in _telling_logs(result, journal)
        if (log := log_of(original.get(name))) is not None
    }
    for most in (300, 100, 30, 10, 3):
        text = markdown.render(layout.for_sharing(result, journal, drawn, logs, most))
        if len(text) <= MOST_CHARACTERS:
            break
    page = html.render(layout.for_sharing(result, journal, drawn, logs, 1000))
    reports: Files = {
        "report.md": text,
        "report.html": page,
        **{picture.name: picture.png for picture in drawn},
    }
    for name, content in reports.items():
        write_atomically(folder / name, content)
    essentials = {**reports, **logs, "result.json": exports.as_json(result)}
    private = bool(own_scenarios(journal))
    told = ["report.zip holds your own prompts. --no-prompts leaves them out."] * (
        private and prompts
    )
    replay = {} if private and not prompts else _reproducer(result, journal)
    archive = _zipped({**essentials, **replay, FILE_NAME: encode(journal.records)})
    if len(archive) > MOST_BYTES:
        lean = _without_timelines(Scrubber(own, prompts=False).journal(own))
        archive = _zipped({**essentials, FILE_NAME: encode(lean)})
        told = ["To stay under 25 MB, report.zip leaves out the requests and the timelines."]
    if len(archive) > MOST_BYTES:
        archive = _zipped(essentials)
        told = ["To stay under 25 MB, report.zip leaves out the requests and the journal."]
    write_atomically(folder / "report.zip", archive)
    return told


def _telling_logs(result: Result, journal: Journal) -> list[str]:
    """Both sides, then one for each target that failed."""
    sides = [launch.log for launch in pictures.typical_sides(result, journal)]
    failed = {launch.target: launch.log for launch in journal.of(Launch) if launch.outcome.failure}
    names = [*sides, *failed.values(), *(record.log for record in journal.of(Obtained))]
    return [name for name in dict.fromkeys(names) if name][:_MOST_LOGS]


def _reproducer(result: Result, journal: Journal) -> Files:
    lead = leading(result)
    workload = (
        journal.workloads[lead.variant] if lead else next(iter(journal.workloads.values()), None)
    )
    return reproducer.files(journal.start.server, workload) if workload else {}


def _without_timelines(journal: Journal) -> Iterator[Record]:
    for record in journal.records:
        yield (
            replace(record, outcome=replace(record.outcome, timeline=None))
            if isinstance(record, Launch)
            else record
        )


def _zipped(files: Files) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
