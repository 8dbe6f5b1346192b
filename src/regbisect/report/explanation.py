"""What lies below a finding, as blocks and as files."""

import json
import shlex

from regbisect.domain.journal import Explained, Journal
from regbisect.domain.result import Explanation, Result
from regbisect.domain.text import code, count, figure
from regbisect.report import words
from regbisect.report.attachments import as_file
from regbisect.report.document import Block, Code, Heading, Paragraph, Table
from regbisect.report.focus import leading
from regbisect.servers.protocols import PROTOCOLS, as_sent

_MOST_HUNKS, _LONGEST_COMMAND = 6, 4000


def blocks(result: Result) -> list[Block]:
    if not (found := result.explanation):
        return []
    absent = [
        Paragraph(f"No {part}: {why}")
        for part, why in found.absent.items()
        if result.kind == "explain" or part == "functions"
    ]
    return [*_functions(result, found), *_hunks(result, found), *absent]


def smallest(result: Result, journal: Journal) -> list[Block]:
    part, found = journal.result(Explained, "requests"), result.explanation
    if not (
        part and found and found.smallest and (workload := part.smallest) and workload.scenario
    ):
        return []
    old, new = words.sides(result, leading(result) or found.smallest)
    told = (
        f"From {old} to {new}, {code(found.scenario)} shows it with"
        f" {count(found.requests or 0, 'request')}. {words.measured(found.smallest)}:"
        f" {words.movement(found.smallest)}."
    )
    server, commands = journal.start.server, list[str]()
    is_plain = (
        found.scenario == "smallest.jsonl"
        and not workload.scenario.is_stripped
        and server.protocol in PROTOCOLS
    )
    for request in workload.requests if is_plain and workload.model else ():
        assert workload.model
        if commands and request.overlap:
            commands[-1] += " &"
        path, body = as_sent(
            PROTOCOLS[server.protocol], request, request.model or workload.model.name, 0
        )
        data = json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace").decode()
        command = [
            "curl",
            "-s",
            "-o",
            "/dev/null",
            "-w",
            "%{time_starttransfer} s\\n",
            f"http://localhost:{server.port}{path}",
        ]
        commands.append(shlex.join([*command, "-H", "Content-Type: application/json", "-d", data]))
    script = "\n".join(commands)
    return [Paragraph(told), *([Code(script)] if 0 < len(script) <= _LONGEST_COMMAND else [])]


def files(journal: Journal) -> dict[str, str]:
    made = {}
    for one in (one for one in journal.results.values() if isinstance(one, Explained)):
        for side, name in enumerate(("before.folded", "after.folded") if one.stacks else ()):
            made[name] = "".join(
                f"{stack} {round(1000 * times[side])}\n"
                for stack, *times in one.stacks
                if times[side]
            )
        if one.patch:
            made["undo.patch"] = one.patch
        if (scenario := one.smallest and one.smallest.scenario) and not scenario.is_stripped:
            suffix, text = as_file(scenario)
            made[f"smallest.{suffix}"] = text
    return made


def _functions(result: Result, found: Explanation) -> list[Block]:
    if found.on_processor is None or not (lead := leading(result)):
        return []
    rows = [
        [code(one.name, 120), f"{figure(one.before_ms)} ms", f"{figure(one.after_ms)} ms"]
        for one in found.functions
    ]
    share = f"{found.explained or 0:.0%} of the slowdown"
    told = f"That is processor time in one launch, and explains about {share}."
    if not rows:
        told = "No function's time rose significantly."
    elif (found.explained or 0) > 2 * found.on_processor:
        told = "That is processor time in one launch. Others took less, so most of it only moved."
    if found.on_processor < 0.5:
        told += (
            f" About {1 - found.on_processor:.0%} of the slowdown is no work on the processor:"
            " it was spent waiting, or on the GPU."
        )
    sides = words.sides(result, lead)[:: 1 if lead.verdict == "worse" else -1]
    return [
        Heading("The functions"),
        *([Table(["Function", *sides], rows, (1, 2))] if rows else []),
        Paragraph(told),
    ]


def _hunks(result: Result, found: Explanation) -> list[Block]:
    if not (found.hunks and found.hunks_alone):
        return []
    told = (
        f"{len(found.hunks)} of its {count(found.hunks_in_all, 'hunk')}, applied alone:"
        f" {words.movement(found.hunks_alone)}."
    )
    shown: list[Block] = [Heading("The lines"), Paragraph(told)]
    for hunk in found.hunks[:_MOST_HUNKS]:
        shown += [Paragraph(f"{code(hunk.file)}, line {hunk.line}:"), Code(hunk.text[:3000])]
    if found.patch and found.undone:
        end = words.name(result, found.undone.baseline)
        shown.append(
            Paragraph(
                f"{code(found.patch)} undoes only those. On {end}: {words.movement(found.undone)}."
            )
        )
    return shown
