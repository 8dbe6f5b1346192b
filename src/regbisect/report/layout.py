"""Decides which sections a report has, and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import Comparison, Result
from regbisect.domain.text import code, count, duration, figure
from regbisect.report.render import html, markdown
from regbisect.report.render.document import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Paragraph,
    Picture,
    Table,
    titled,
)
from regbisect.report.sections import answers, explanation, maintainers, setups, suspects, tables
from regbisect.report.sharing import known_lines
from regbisect.report.sharing.privacy import own_scenarios
from regbisect.report.text import advice, diagnoses, remedies, words
from regbisect.report.text.finding import finding

_TERMINAL_ROWS, _ISSUE_ROWS, _PAGE_ROWS = 60, 12, 1000
_PROOF_ROWS = 6
_ISSUE_LINES = 150
_ISSUE_CHARACTERS = 65_000  # GitHub allows 65,536 characters in a comment.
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
        around = [*tables.untestable(result, most), *tables.changes(result, most)]
        around += tables.warnings(result.warnings, most)
        logged = [] if result.live else diagnoses.logs(result)
        return [*logged, *around, *diagnoses.finding(result)]
    rows = _terminal_rows(result)
    reasons = result.not_measured
    if rows:  # Beside a table of results, only the missing GPU onset is worth a line.
        reasons = {metric: why for metric, why in reasons.items() if metric == GPU_ONSET}
    notes = [*setups.onset_source(*result.onset_sources), *setups.not_measured(reasons)]
    blocks = tables.comparisons(result, rows, most)
    blocks += [Paragraph(note) for note in notes]
    if setups.is_sweep(result):
        blocks += setups.speed_and_memory(result, most)
    return [
        *blocks,
        *setups.configs(result, most),
        *setups.sides(result),
        *tables.requests(result, 12),
        *tables.breakdown(result)[:2],  # This leaves out the note below the table.
        *setups.packages(result, 20),
        *tables.untestable(result, most),
        *tables.changes(result, 20),
        *tables.warnings(result.warnings, 20),
        *tables.culprits(result, 10),
        *setups.machines(result),
        *explanation.blocks(result),
        *suspects.blocks(result),
        *answers.blocks(result),
        *finding(result),
        *answers.before_an_upgrade(result),
    ]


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


@dataclass(frozen=True)
class Shared:
    """What the two shared reports are made of. Both begin with the same first page."""

    result: Result
    journal: Journal
    pictures: Sequence[Picture]
    logs: Mapping[str, str]

    def as_page(self) -> str:
        others = [one for one in self.pictures[1:] if not one.name.endswith(_EXPLAINING)]
        blocks = [*self._first_page(), *self._details(_PAGE_ROWS), *titled("More pictures", others)]
        return html.render([*blocks, *_folded(self._appendix(_PAGE_ROWS))])

    def as_issue(self) -> str:
        """The details are folded. Those that would make an issue too long are left to the page."""
        blocks = self._first_page()
        last = Paragraph("The whole report is `report.html`, in `report.zip`.")
        for fold in _folded([*self._details(_ISSUE_ROWS), *self._appendix(_ISSUE_ROWS)]):
            text = markdown.render([*blocks, fold, last])
            if text.count("\n") <= _ISSUE_LINES and len(text) <= _ISSUE_CHARACTERS:
                blocks.append(fold)
        return markdown.render([*blocks, last])

    def _first_page(self) -> list[Block]:
        result, journal = self.result, self.journal
        blocks = diagnoses.finding(result) if result.kind == "diagnose" else self._answer()
        told = [item for block in blocks if isinstance(block, Bullets) for item in block.items]
        grave = [warning for warning in result.warnings if warning.is_grave]
        untold = [warning for warning in grave if warning.message not in told]
        blocks += tables.warnings(untold, _PROOF_ROWS)
        if journal.plan.groups:
            blocks += setups.machine(result, journal.start.spec.launch.server_args)
        return [*blocks, *self._to_reproduce()]

    def _answer(self) -> list[Block]:
        result = self.result
        headline, lines = finding(result)
        return [
            headline,
            Bullets([*lines.items, *advice.not_offered(result), *explanation.in_brief(result)]),
            *(answers.blocks(result) if self._is_about_answers else _proof(result)),
            *self.pictures[:1],
            *answers.before_an_upgrade(result),
            *advice.what_to_do(result),
            *suspects.blocks(result),
            *([] if result.advice else _diagnoses(result)),
        ]

    def _to_reproduce(self) -> list[Block]:
        blocks: list[Block] = [Heading("To reproduce")]
        if self.journal.start.has_look_alikes:
            text = (
                "The requests are private. The zip holds a look-alike of generated text, with the"
                " same routes, roles, lengths, shared openings and options."
            )
            blocks.append(Paragraph(words.joined(text, explanation.look_alike(self.result))))
        if not self._can_be_verified:
            return [*blocks, *_command(self.result)]
        lacks_prompts = any(scenario.is_stripped for scenario in own_scenarios(self.journal))
        option = " --scenario YOURS" if lacks_prompts else ""
        return [*blocks, Code(f"regbisect verify report.zip{option}")]

    def _details(self, most: int) -> list[Block]:
        """Each section begins with its heading, and what a maintainer wants most comes first."""
        result = self.result
        is_own_job = self._can_be_verified and not self.journal.start.claim
        others = [warning for warning in result.warnings if not warning.is_grave]
        return [
            *explanation.blocks(result),
            *(picture for picture in self.pictures[1:] if picture.name.endswith(_EXPLAINING)),
            *titled("The smallest requests", explanation.smallest(result, self.journal)),
            *titled("The whole job", _command(result) if is_own_job else []),
            *titled("The commands of the advice", remedies.commands(result)),
            *advice.investigation(result),
            *setups.machines(result),
            *tables.culprits(result, min(most, 20)),
            *tables.warnings(others, most, "Notes"),
            *tables.untestable(result, most),
            *(_diagnoses(result) if result.advice else []),
            *diagnoses.logs(result),
            *([] if self._is_about_answers else answers.blocks(result)),
            *tables.requests(result, 12),
            *tables.breakdown(result),
            *maintainers.section(result, self.logs),
            *_earlier(result.earlier, most),
            *_versions(result, most),
            *setups.packages(result, min(most, 60)),
            *tables.changes(result, most),
        ]

    def _appendix(self, most: int) -> list[Block]:
        result = self.result
        others = [row for row in result.comparisons if not row.primary and words.is_telling(row)]
        did = setups.speed_and_memory(result, most) + setups.facts(result, most)
        return [
            *titled("Method", [Bullets([*_METHOD, _cost(result)])] if result.launches else []),
            *titled("Other metrics", tables.comparisons(result, others, most)),
            *titled("What each version did", did),
            *titled("Search trail", _trail(result, self.journal, most)),
            *titled("Log excerpts", _excerpts(self.logs, most)),
        ]

    @property
    def _is_about_answers(self) -> bool:
        return bool(self.result.lead and self.result.lead.answers)

    @property
    def _can_be_verified(self) -> bool:
        if not (lead := self.result.lead):
            return False
        old, new = (self.journal.targets[side] for side in lead.sides)
        return old.shares_source(new)


def _folded(blocks: Sequence[Block]) -> list[Fold]:
    """Each heading becomes a fold around what follows it."""
    folds: list[Fold] = []
    for block in blocks:
        if isinstance(block, Heading):
            folds.append(Fold(block.text, []))
        elif folds:
            folds[-1] = Fold(folds[-1].summary, [*folds[-1].blocks, block])
    return folds


def _proof(result: Result) -> list[Block]:
    """One small table: the leading change, and the deciding rows of its metric and its work."""
    lead, rows = result.lead, [row for row in result.deciding if words.is_telling(row)]
    if lead:
        rows = [row for row in rows if row.variant == lead.variant or setups.is_sweep(result)]
        rows = [row for row in rows if row.metric == lead.metric or row.changed]
        twins = [row for row in rows if _subject(row) == _subject(lead)]
        if result.culprits or lead.request or not lead.primary:
            reverts = [culprit.revert.comparison for culprit in result.culprits if culprit.revert]
            rows = [lead, *reverts[:1], *(row for row in rows if row not in twins)]
    return tables.comparisons(result, rows, _PROOF_ROWS)


def _subject(row: Comparison) -> tuple[object, ...]:
    return row.sides, row.metric, row.request


def _command(result: Result) -> list[Block]:
    needs_the_zip = "--scenario" in result.command or "profile.yaml" in result.command
    where: list[Block] = [Paragraph("In the unpacked zip:")] if needs_the_zip else []
    return [*where, Code(words.shell(result.command)[:8000])]


def _diagnoses(result: Result) -> list[Block]:
    return titled("What else is amiss", diagnoses.blocks(result))


def _versions(result: Result, most: int) -> list[Block]:
    primary = [row for row in result.comparisons if row.primary and words.is_telling(row)]
    blocks = tables.comparisons(result, primary, most)
    if blocks == _proof(result):
        blocks = []
    if setups.is_sweep(result):
        blocks += setups.speed_and_memory(result, most)
    title = "Versions" if result.kind == "run" else "The ends"
    return [*titled(title, blocks), *setups.configs(result, most), *setups.sides(result)]


def _earlier(run: Result | None, most: int) -> list[Block]:
    """Shows the run whose step this search followed."""
    lead = run.lead if run else None
    if not run or not lead:
        return []
    between = " and ".join(words.sides(run, lead))
    text = f"A run from {code(run.source)} put the step between {between}: {words.movement(lead)}."
    rows = [row for row in run.comparisons if row.metric == lead.metric and words.is_telling(row)]
    table = tables.comparisons(run, rows, most)
    return [Heading("The versions before the search"), Paragraph(text), *table]


def _trail(result: Result, journal: Journal, most: int) -> list[Block]:
    """Lists the revisions in the order in which the search first launched them."""
    lead = result.lead
    if "search" not in journal.lines or not lead:
        return []
    tried = dict.fromkeys(journal.targets[launch.target].name for launch in journal.of(Launch))
    positions = {name: index for index, name in enumerate(journal.releases)}
    measured = {setup.target: setup for setup in result.setups if lead.metric in setup.values}
    rows = []
    for name in [name for name in tried if name in measured and name in result.targets]:
        setup, subject = measured[name], result.targets[name].subject
        figures = str(setup.launches), figure(setup.values[lead.metric])
        place = str(positions.get(name, "aside"))
        rows.append(
            [place, words.name(result, name), *figures, code(subject, 70) if subject else ""]
        )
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
