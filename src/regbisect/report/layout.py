"""Which sections a report has, and in what order."""

from collections.abc import Mapping, Sequence

from regbisect.domain.journal import Journal, Line
from regbisect.domain.launch import Launch
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import Result
from regbisect.domain.text import code, count, duration, figure
from regbisect.report import explanation, maintainers, sections, words
from regbisect.report.advice import answers, what_to_do
from regbisect.report.document import Block, Bullets, Code, Fold, Heading, Paragraph, Picture, Table
from regbisect.report.finding import finding
from regbisect.report.focus import leading
from regbisect.report.privacy import own_scenarios

_TERMINAL_ROWS = 60
_METHOD = (
    "One launch of the server is one sample. Each round launches every version once, in random"
    " order, with one server running at a time.",
    "Times are on the client's clock. A launch's value is the geometric mean over its requests.",
    "A change is a robust average over the rounds' pairs, so it can differ a little from the"
    " quotient of the two values.",
    "The test stays valid whenever it stops. Its 1% error rate is shared over all versions and"
    " metrics, and the intervals are widened to match. Once a change is established, the rows"
    " that detail it (single requests, other metrics) share 5%.",
    "A culprit counts only once fresh launches confirm it against its predecessor.",
)


def for_terminal(result: Result) -> list[Block]:
    most = _TERMINAL_ROWS
    rows = [row for row in result.comparisons if row.primary]
    for lead in result.steps[:1]:
        others = (row for row in result.comparisons if not row.primary and row.changed)
        rows += [row for row in others if (row.target, row.variant) == (lead.target, lead.variant)]
    absent = sections.not_measured(result, [GPU_ONSET] if rows else None)
    return [
        *sections.comparisons(result, rows, most),
        *map(Paragraph, absent),
        *(sections.setups(result, most) if is_sweep(result) else []),
        *sections.configs(result, most),
        *sections.requests(result, 12),
        *sections.breakdown(result)[:2],
        *sections.packages(result, 20),
        *sections.untestable(result, most),
        *sections.changes(result, 20),
        *sections.warnings(result, 20),
        *sections.culprits(result, 10),
        *sections.machines(result),
        *explanation.blocks(result),
        *answers(result),
        *finding(result),
        *(what_to_do(result) if result.investigation else []),
    ]


def for_sharing(
    result: Result,
    journal: Journal,
    pictures: Sequence[Picture],
    logs: Mapping[str, str],
    most: int,
) -> list[Block]:
    primary = [row for row in result.comparisons if row.primary]
    others = [row for row in result.comparisons if not row.primary]
    versions = [*sections.comparisons(result, primary, most)]
    versions += sections.setups(result, most) if is_sweep(result) else []
    versions += sections.configs(result, most)
    folds: dict[str, list[Block]] = {
        "Other metrics": sections.comparisons(result, others, most),
        "What each version did": [*sections.setups(result, most), *sections.facts(result, most)],
        "Search trail": _trail(result, journal, most),
        "Method": [Bullets([*_METHOD, _cost(result)])],
        "Log excerpts": _excerpts(logs, most),
    }
    return [
        *finding(result),
        *what_to_do(result, has_prompts=not any(one.is_stripped for one in own_scenarios(journal))),
        *sections.machines(result),
        *pictures[:1],
        *sections.culprits(result, min(most, 20)),
        *answers(result),
        *explanation.blocks(result),
        *(picture for picture in pictures[1:] if "flame" in picture.name),
        *_earlier(result.earlier, most),
        *([Heading("Versions" if result.kind == "run" else "The ends")] if versions else []),
        *versions,
        *sections.requests(result, 12),
        *sections.breakdown(result),
        *sections.packages(result, min(most, 60)),
        *sections.warnings(result, most // 4),
        *sections.untestable(result, most),
        *maintainers.section(result, logs),
        *sections.machine(result, journal.start.spec.launch.server_args),
        *sections.changes(result, most),
        *(picture for picture in pictures[1:] if "flame" not in picture.name),
        *(Fold(summary, blocks) for summary, blocks in folds.items() if blocks),
        Heading("To reproduce"),
        *explanation.smallest(result, journal),
        *[Paragraph("In the unpacked zip:")]
        * bool({"--scenario", "profile.yaml"} & {*result.command}),
        Code(words.shell(result.command)[:8000]),
    ]


def is_sweep(result: Result) -> bool:
    scenarios = {workload.scenario for workload in result.workloads}
    return len({setup.variant for setup in result.setups}) > 1 and len(scenarios) < 2


def _earlier(run: Result | None, most: int) -> list[Block]:
    if not (run and (lead := leading(run))):
        return []
    between = " and ".join(words.sides(run, lead))
    told = f"A run from {code(run.source)} put the step between {between}: {words.movement(lead)}."
    rows = [row for row in run.comparisons if row.metric == lead.metric]
    return [
        Heading("The versions before the search"),
        Paragraph(told),
        *sections.comparisons(run, rows, most),
    ]


def _trail(result: Result, journal: Journal, most: int) -> list[Block]:
    if not (journal.of(Line) and (lead := leading(result))):
        return []
    order = dict.fromkeys(
        journal.targets[launch.target].revision.name for launch in journal.of(Launch)
    )
    position = {name: at for at, name in enumerate(journal.of(Line)[0].revisions)}
    seen = {setup.target: setup for setup in result.setups if lead.metric in setup.values}
    rows = [
        [
            str(position.get(name, "aside")),
            words.name(result, name),
            str(seen[name].launches),
            figure(seen[name].values[lead.metric]),
            code(result.targets[name].subject, 70) if result.targets[name].subject else "",
        ]
        for name in order
        if name in seen and name in result.targets
    ]
    value = f"{code(lead.metric)} {lead.unit}"
    headers = ["Position", "Tried, in this order", "Launches", value, "Subject"]
    return [Table(headers, rows[:most], (0, 2, 3))] if rows else []


def _cost(result: Result) -> str:
    return (
        f"regbisect {code(result.version)} made {count(result.launches, 'launch')} in"
        f" {duration(result.measuring_seconds)} and {count(result.builds, 'build')}; fetching and"
        f" building took {duration(result.obtaining_seconds)}."
    )


def _excerpts(logs: Mapping[str, str], most: int) -> list[Block]:
    blocks: list[Block] = []
    for name, text in list(logs.items())[:2]:
        if lines := [line[:200] for line in text.strip().splitlines()[-min(15, most) :]]:
            blocks += [Paragraph(f"The end of {code(name)}:"), Code("\n".join(lines))]
    return blocks
