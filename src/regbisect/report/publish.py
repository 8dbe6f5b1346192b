"""Writes the reports of a results folder."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from regbisect.domain.journal import FILE_NAME, Journal, Obtained, Record, encode
from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.domain.text import code, count, listing
from regbisect.files import write_atomically
from regbisect.findings import Findings
from regbisect.report import (
    attachments,
    explanation,
    exports,
    html,
    layout,
    markdown,
    reproducer,
)
from regbisect.report.document import Picture
from regbisect.report.focus import leading
from regbisect.report.privacy import Scrubber, own_scenarios
from regbisect.report.result import command, worded
from regbisect.report.typical import typical_sides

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
    drawing: bool,
) -> list[str]:
    """All is derived from scrubbed copies. Returns what the user should know of the zip."""
    scrubber = Scrubber(own, prompts=prompts)
    journal = scrubber.journal(own)
    result = worded(scrubber.shared(found), journal)
    inputs, names = attachments.inputs(journal, prompts=prompts)
    result = replace(result, command=command(journal, **names))
    _remove_earlier_pictures(folder)
    drawn = _pictures(result, journal, folder) if drawing else []
    logged = [
        record.log for record in own.records if isinstance(record, Launch | Obtained) and record.log
    ]
    original = {scrubber.log_name(name): name for name in logged}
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
    for name, content in {**reports, **explanation.files(own)}.items():
        write_atomically(folder / name, content)
    essentials = {
        **reports,
        **logs,
        **explanation.files(journal),
        **attachments.packages(result),
        "result.json": exports.as_json(result),
    }
    private = bool(own_scenarios(journal))
    replay = {} if private and not prompts else _reproducer(result, journal)
    archive = _zipped({**essentials, **inputs, **replay, FILE_NAME: encode(journal.records)})
    told = [_contents([*essentials, *inputs, *replay], private=private, prompts=prompts)]
    if len(archive) > MOST_BYTES:
        lean = _without_timelines(Scrubber(own, prompts=False).journal(own))
        archive = _zipped({**essentials, FILE_NAME: encode(lean)})
        told = ["To stay under 25 MB, report.zip leaves out the requests and the timelines."]
    if len(archive) > MOST_BYTES:
        archive = _zipped(essentials)
        told = ["To stay under 25 MB, report.zip leaves out the requests and the journal."]
    write_atomically(folder / "report.zip", archive)
    return [*told, *_masked(scrubber)]


def _remove_earlier_pictures(folder: Path) -> None:
    """A picture is ours only if an earlier report here has our comment for it."""
    if (earlier := folder / "report.md").exists():
        for file in folder.glob("*.png"):
            if f"<!-- Drag {file.name} ".encode() in earlier.read_bytes():
                file.unlink()


def _pictures(result: Result, journal: Journal, folder: Path) -> list[Picture]:
    from regbisect.report import pictures  # matplotlib takes seconds to load on Windows

    return [
        replace(picture, name=f"regbisect-{picture.name}")
        if (folder / picture.name).exists()
        else picture
        for picture in pictures.draw(result, journal)
    ]


def _contents(names: Sequence[str], *, private: bool, prompts: bool) -> str:
    logs = count(sum(name.startswith("logs/") for name in names), "log")
    kinds = {"scenario": "the scenario", "profile": "your profile", "packages/": "package lists"}
    held = [
        "the reports",
        "the journal",
        logs if prompts else f"the lines that we recognise of {logs}",
    ]
    held += [kind for start, kind in kinds.items() if any(name.startswith(start) for name in names)]
    warning = " It holds your own prompts. --no-prompts leaves them out." * (private and prompts)
    return f"report.zip holds {listing(held)}.{warning}"


def _masked(scrubber: Scrubber) -> list[str]:
    values = listing([*map(code, scrubber.masks.names)], 12)
    masked = [f"the value of {values}"] * bool(values) + [*+scrubber.patterns.found]
    return [f"Masked in all that is shared: {'; '.join(masked)}."] if masked else []


def _telling_logs(result: Result, journal: Journal) -> list[str]:
    """Both sides, then one for each target that failed."""
    sides = [launch.log for launch in typical_sides(result, journal)]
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
            archive.writestr(
                name,
                content.encode(errors="backslashreplace") if isinstance(content, str) else content,
            )
    return buffer.getvalue()
