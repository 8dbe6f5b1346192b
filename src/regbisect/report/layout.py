"""Decides which sections a report has, and in what order."""

from collections.abc import Mapping, Sequence

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import Comparison, Result
from regbisect.domain.text import code, count, duration, figure
from regbisect.report import answers as replies
from regbisect.report import (
    diagnoses,
    explanation,
    known_lines,
    maintainers,
    sections,
    sides,
    words,
)
from regbisect.report.advice import answers, what_to_do
from regbisect.report.document import Block, Bullets, Code, Fold, Heading, Paragraph, Picture, Table
from regbisect.report.finding import finding
from regbisect.report.privacy import own_scenarios

_TERMINAL_ROWS = 60
_EXPLAINING = ("flame.png", "kernels.png")
_METHOD = (
    "One launch of the server is one sample. The versions take turns: each round launches every"
    " version once, with one server running at a time.",
    "Times are on the client's clock. A launch's value is the geometric mean over its requests.",
    "A change is a robust average of the changes within each round, so it can differ a little"
    " from the ratio of the two values shown.",
    "The test stays valid whenever it stops. Its 1% error rate is shared over all versions and"
    " metrics, and the intervals are widened to match. Once a change is established, the rows"
    " that detail it (single requests, other metrics) share 5%.",
    "A culprit counts only once a direct comparison with its predecessor confirms it.",
)


def for_terminal(result: Result) -> list[Block]:
    """The finding comes last, so that it is still on the screen when the job ends."""
    most = _TERMINAL_ROWS
    if result.kind == "diagnose":
        return [*_around_a_diagnosis(result, most), *diagnoses.finding(result)]
    rows = _terminal_rows(result)
    absent = sections.not_measured(result, [GPU_ONSET] if rows else None)
    blocks = sections.comparisons(result, rows, most)
    blocks += [Paragraph(text) for text in (*sections.onset_source(*result.onset_sources), *absent)]
    if is_sweep(result):
        blocks += sections.setups(result, most)
    blocks += [
        *sections.configs(result, most),
        *sides.table(result),
        *sections.requests(result, 12),
        *sections.breakdown(result)[:2],  # This leaves out the note below the table.
        *sections.packages(result, 20),
        *sections.untestable(result, most),
        *sections.changes(result, 20),
        *sections.warnings(result, 20),
        *sections.culprits(result, 10),
        *sections.machines(result),
        *explanation.blocks(result),
        *replies.blocks(result),
        *finding(result),
        *replies.before_an_upgrade(result),
    ]
    return blocks


def _terminal_rows(result: Result) -> list[Comparison]:
    """Returns the primary rows, and the other metrics that changed with the leading step."""
    rows = [row for row in result.comparisons if row.primary]
    if result.steps:
        lead = result.steps[0]
        others = [row for row in result.comparisons if not row.primary and row.changed]
        rows += [row for row in others if row.target == lead.target and row.variant == lead.variant]
    else:
        rows += result.worse_aside
    return rows


def for_sharing(
    result: Result,
    journal: Journal,
    pictures: Sequence[Picture],
    logs: Mapping[str, str],
    most: int,
) -> list[Block]:
    """The finding comes first. `most` limits the rows of each table."""
    if result.kind == "diagnose":
        blocks = [*diagnoses.finding(result), *_around_a_diagnosis(result, most)]
        if journal.plan.groups:
            blocks += sections.machine(result, journal.start.spec.launch.server_args)
            blocks += _folds(result, journal, logs, most)
        return [*blocks, *_to_reproduce(result, journal)]
    has_prompts = not any(scenario.is_stripped for scenario in own_scenarios(journal))
    explaining = [picture for picture in pictures[1:] if picture.name.endswith(_EXPLAINING)]
    other_pictures = [picture for picture in pictures[1:] if picture not in explaining]
    return [
        *finding(result),
        *replies.before_an_upgrade(result),
        *what_to_do(result, has_prompts=has_prompts),
        *replies.blocks(result),
        *_diagnoses(result),
        *sections.machines(result),
        *pictures[:1],
        *sections.culprits(result, min(most, 20)),
        *answers(result),
        *explanation.blocks(result),
        *explaining,
        *_earlier(result.earlier, most),
        *_versions(result, most),
        *sections.requests(result, 12),
        *sections.breakdown(result),
        *sections.packages(result, min(most, 60)),
        *sections.warnings(result, most // 4),
        *sections.untestable(result, most),
        *maintainers.section(result, logs),
        *sections.machine(result, journal.start.spec.launch.server_args),
        *sections.changes(result, most),
        *other_pictures,
        *_folds(result, journal, logs, most),
        *_to_reproduce(result, journal),
    ]


def _around_a_diagnosis(result: Result, most: int) -> list[Block]:
    return [
        *diagnoses.logs(result),
        *sections.untestable(result, most),
        *sections.changes(result, most),
        *sections.warnings(result, most),
    ]


def _diagnoses(result: Result) -> list[Block]:
    shown = diagnoses.blocks(result)
    return [Heading("What else is amiss"), *shown] if shown else []


def is_sweep(result: Result) -> bool:
    """Tells whether the job ran one scenario under several settings."""
    variants = {setup.variant for setup in result.setups}
    scenarios = {workload.scenario for workload in result.workloads}
    return len(variants) > 1 and len(scenarios) < 2


def _versions(result: Result, most: int) -> list[Block]:
    primary = [row for row in result.comparisons if row.primary]
    blocks = sections.comparisons(result, primary, most)
    if is_sweep(result):
        blocks += sections.setups(result, most)
    blocks += sections.configs(result, most)
    blocks += sides.table(result)
    if not blocks:
        return []
    return [Heading("Versions" if result.kind == "run" else "The ends"), *blocks]


def _folds(result: Result, journal: Journal, logs: Mapping[str, str], most: int) -> list[Block]:
    others = [row for row in result.comparisons if not row.primary]
    folds = [
        Fold("Other metrics", sections.comparisons(result, others, most)),
        Fold("What each version did", sections.setups(result, most) + sections.facts(result, most)),
        Fold("Search trail", _trail(result, journal, most)),
        Fold("Method", [Bullets([*_METHOD, _cost(result)])]),
        Fold("Log excerpts", _excerpts(logs, most)),
    ]
    return [fold for fold in folds if fold.blocks]


def _to_reproduce(result: Result, journal: Journal) -> list[Block]:
    blocks: list[Block] = [Heading("To reproduce"), *explanation.smallest(result, journal)]
    if journal.start.has_look_alikes:
        text = (
            "The requests are private. The zip holds a look-alike of generated text, with the same"
            " routes, roles, lengths, shared openings and options."
        )
        blocks.insert(1, Paragraph(f"{text} {explanation.look_alike(result)}".strip()))
    if "--scenario" in result.command or "profile.yaml" in result.command:
        blocks.append(Paragraph("In the unpacked zip:"))
    blocks.append(Code(words.shell(result.command)[:8000]))
    return blocks


def _earlier(run: Result | None, most: int) -> list[Block]:
    """Shows the run whose step this search followed."""
    lead = run.lead if run else None
    if not run or not lead:
        return []
    between = " and ".join(words.sides(run, lead))
    text = f"A run from {code(run.source)} put the step between {between}: {words.movement(lead)}."
    rows = [row for row in run.comparisons if row.metric == lead.metric]
    return [
        Heading("The versions before the search"),
        Paragraph(text),
        *sections.comparisons(run, rows, most),
    ]


def _trail(result: Result, journal: Journal, most: int) -> list[Block]:
    """Lists the revisions in the order in which the search first launched them."""
    lead = result.lead
    if "search" not in journal.lines or not lead:
        return []
    tried = dict.fromkeys(journal.targets[launch.target].name for launch in journal.of(Launch))
    positions = {name: index for index, name in enumerate(journal.lines["search"].revisions)}
    setups = {setup.target: setup for setup in result.setups if lead.metric in setup.values}
    rows = [
        [
            str(positions.get(name, "aside")),
            words.name(result, name),
            str(setups[name].launches),
            figure(setups[name].values[lead.metric]),
            code(result.targets[name].subject, 70) if result.targets[name].subject else "",
        ]
        for name in tried
        if name in setups and name in result.targets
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
        last_lines = text.strip().splitlines()[-min(15, most) :]
        if not all(map(known_lines.is_gap, last_lines)):
            excerpt = "\n".join(line[:200] for line in last_lines)
            blocks += [Paragraph(f"The end of {code(name)}:"), Code(excerpt)]
    return blocks
