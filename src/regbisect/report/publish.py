"""Writes the reports of a results folder."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from regbisect.domain.journal import FILE_NAME, Journal
from regbisect.domain.launch import Launch
from regbisect.domain.records import Explained, Obtained, Record, Start
from regbisect.domain.result import Result
from regbisect.domain.spec import Privacy
from regbisect.domain.text import code, count, listing
from regbisect.domain.workload import Workload
from regbisect.files import write_atomically
from regbisect.files.journal_lines import encode
from regbisect.findings import Findings
from regbisect.report import layout
from regbisect.report.render import exports
from regbisect.report.render.document import Picture
from regbisect.report.result import worded
from regbisect.report.sections import explanation
from regbisect.report.sections.typical import typical_sides
from regbisect.report.sharing import attachments, reproducer
from regbisect.report.sharing.privacy import Scrubber, own_scenarios
from regbisect.report.text import words
from regbisect.report.text.commands import command

MOST_BYTES = 24_000_000  # GitHub allows attachments of 25 MB.
LARGEST_UNPACKED = 200_000_000
_MOST_LOGS = 12
Files = Mapping[str, str | bytes]


def publish(
    found: Findings,
    own: Journal,
    log_of: Callable[[str | None], str | None],
    folder: Path,
    *,
    privacy: Privacy,
    drawing: bool,
) -> list[str]:
    """Writes the reports and the zip from scrubbed copies. Returns notes on what the zip holds."""
    scrubber = Scrubber(own, privacy)
    journal = scrubber.journal(own)
    result = worded(scrubber.shared(found), journal)
    inputs, options = attachments.inputs(journal, prompts=privacy != "strict")
    result = replace(result, command=command(journal, **options))
    _remove_earlier_pictures(folder)
    pictures = _pictures(result, journal, folder) if drawing else []
    logs = _shared_logs(_telling_logs(result, journal), own, scrubber, log_of)
    shared = layout.Shared(result, journal, pictures, logs)
    reports: Files = {
        "report.md": shared.as_issue(),
        "report.html": shared.as_page(),
        **{picture.name: picture.png for picture in pictures},
    }
    for name, content in {**reports, **explanation.files(own)}.items():
        write_atomically(folder / name, content)
    essentials = {**reports, **logs, **attachments.packages(result)}
    essentials["result.json"] = exports.as_json(result)
    is_stripped = any(scenario.is_stripped for scenario in own_scenarios(journal))
    replay = {} if is_stripped else _reproducer(result, journal)
    files = {**essentials, **explanation.files(journal), **inputs, **replay}
    files[FILE_NAME] = encode(journal.records)
    notes = [_contents(list(files), journal, has_whole_logs=scrubber.keeps_logs)]
    archive = _zipped_if_small(files)
    if not archive:
        lean = Journal(_without_bulk(journal))
        files = {**essentials, **explanation.files(lean), FILE_NAME: encode(lean.records)}
        archive = _zipped_if_small(files)
        notes = ["To stay under 25 MB, report.zip leaves out the requests and the timelines."]
    if not archive:
        archive = _zipped(essentials)
        notes = ["To stay under 25 MB, report.zip leaves out the requests and the journal."]
    write_atomically(folder / "report.zip", archive)
    if privacy == "open":
        notes += _disclosures(result, private=bool(own_scenarios(journal)))
    if privacy == "private":
        notes += _withheld(found.result, result, own)
    return [*notes, *_masked(scrubber, privacy)]


def _shared_logs(
    names: Sequence[str],
    own: Journal,
    scrubber: Scrubber,
    log_of: Callable[[str | None], str | None],
) -> dict[str, str]:
    """Scrubbing may have renamed a log, so each is read under its original name."""
    originals = {}
    for record in own.records:
        if isinstance(record, Launch | Obtained) and record.log:
            originals[scrubber.log_name(record.log)] = record.log
    logs = {}
    for name in names:
        text = log_of(originals.get(name))
        if text is not None:
            logs[name] = scrubber.log(text)
    return logs


def _remove_earlier_pictures(folder: Path) -> None:
    """Removes only pictures that the earlier zip holds, since others may be the user's."""
    with (
        suppress(FileNotFoundError, zipfile.BadZipFile),
        zipfile.ZipFile(folder / "report.zip") as earlier,
    ):
        for file in folder.glob("*.png"):
            if file.name in earlier.namelist():
                file.unlink()


def _pictures(result: Result, journal: Journal, folder: Path) -> list[Picture]:
    # The import is late because matplotlib takes seconds to load on Windows.
    from regbisect.report import pictures

    drawn = []
    for picture in pictures.draw(result, journal):
        if (folder / picture.name).exists():  # A file of the user's must not be overwritten.
            picture = replace(picture, name=f"regbisect-{picture.name}")
        drawn.append(picture)
    return drawn


def _contents(names: Sequence[str], journal: Journal, *, has_whole_logs: bool) -> str:
    held = ["the reports", "the journal"]
    if number := sum(name.startswith("logs/") for name in names):
        logs = count(number, "log")
        held.append(logs if has_whole_logs else f"the lines that we recognise of {logs}")
    scenario = "a look-alike scenario" if journal.start.has_look_alikes else "the scenario"
    kinds = {"scenario": scenario, "profile": "your profile", "packages/": "package lists"}
    for prefix, kind in kinds.items():
        if any(name.startswith(prefix) for name in names):
            held.append(kind)
    return f"report.zip holds {listing(held)}."


def _disclosures(result: Result, *, private: bool) -> list[str]:
    """Says of each shared file which of the user's own things it holds."""
    sentences = []
    if private:
        sentences.append(
            "report.zip holds your own prompts, and report.md and report.html may quote them."
        )
    if any(row.answers and row.answers.partings for row in (*result.comparisons, *result.steps)):
        sentences.append("report.md, report.html and report.zip quote the model's replies.")
    if result.explanation and result.explanation.hunks:
        sentences.append("report.md, report.html and report.zip hold source code of the culprit.")
    if not sentences:
        return []
    return [" ".join([*sentences, "`regbisect report --no-prompts` leaves that out."])]


def _withheld(own: Result, shared: Result, journal: Journal) -> list[str]:
    """Says what of the user's no shared file holds, and how to add it."""
    things = ["your requests", "their replies"] if own_scenarios(journal) else []
    hunks = shared.explanation.hunks if shared.explanation else ()
    if any(not hunk.text for hunk in hunks):
        things.append("your source")
    if not things:
        return []
    left_out = f"The shared files leave out {listing(things)}."
    hint = "`regbisect report --with-prompts` adds them."
    return [words.joined(left_out, explanation.look_alike(own), hint)]


def _masked(scrubber: Scrubber, privacy: Privacy) -> list[str]:
    masked = []
    if scrubber.masks.names:
        names = [code(name) for name in scrubber.masks.names]
        masked.append(f"the value of {listing(names, 12)}")
    masked += [kind for kind, number in scrubber.patterns.found.items() if number]
    if privacy == "strict":
        masked.append("your prompts, your source and every name that is not one of ours")
    return [f"Masked in all that is shared: {'; '.join(masked)}."] if masked else []


def _telling_logs(result: Result, journal: Journal) -> list[str]:
    """Names a typical log of each side, then one for each target that failed, then build logs."""
    sides = [launch.log for launch in typical_sides(result, journal) or journal.of(Launch)[:1]]
    failed = {launch.target: launch.log for launch in journal.of(Launch) if launch.outcome.failure}
    builds = [record.log for record in journal.of(Obtained)]
    names = dict.fromkeys([*sides, *failed.values(), *builds])
    return [name for name in names if name][:_MOST_LOGS]


def _reproducer(result: Result, journal: Journal) -> Files:
    lead = result.lead
    if not journal.planned:
        return {}
    target = journal.targets[lead.sides[1]] if lead else journal.planned[0]
    if target.workload not in journal.workloads:
        return {}
    return reproducer.files(
        journal.start.server, journal.workload(target.id), lead.metric if lead else ""
    )


def _without_bulk(journal: Journal) -> Iterator[Record]:
    for record in journal.records:
        match record:
            case Launch():
                yield replace(record, outcome=replace(record.outcome, timeline=None))
            case Workload():
                yield record.stripped()
            case Start():
                yield replace(record, inherited=tuple(map(Workload.stripped, record.inherited)))
            case Explained(smallest=Workload() as smallest):
                yield replace(record, smallest=smallest.stripped())
            case _:
                yield record


def _zipped_if_small(files: Files) -> bytes | None:
    """The zip must fit on GitHub, and be no larger than what `verify` unpacks."""
    sizes = (len(_as_bytes(content)) for content in files.values())
    if sum(sizes) > LARGEST_UNPACKED:
        return None
    archive = _zipped(files)
    return archive if len(archive) <= MOST_BYTES else None


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, _as_bytes(content))
    return buffer.getvalue()
