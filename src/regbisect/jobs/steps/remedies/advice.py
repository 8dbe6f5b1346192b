"""Checks every remedy for its gain, its costs and its answers, and puts the best first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from regbisect.domain import settings
from regbisect.domain.journal import Journal
from regbisect.domain.metrics import ANSWERS
from regbisect.domain.records import Advised
from regbisect.domain.result import Advice, Comparison
from regbisect.domain.target import TargetId
from regbisect.findings import advice, slowdowns, verdicts
from regbisect.findings.caveats import only_thinks
from regbisect.jobs.job import Job
from regbisect.jobs.steps import answers
from regbisect.jobs.steps.locate import Search
from regbisect.search import survey
from regbisect.search.budget import BRIEF
from regbisect.search.trial import Group, Trial
from regbisect.stats.agreement import contrast_of
from regbisect.stats.assess import DETAIL_ALPHA, Assessment
from regbisect.stats.contrast import Contrast


@dataclass(frozen=True)
class Remedy:
    advice: Advice
    slow: TargetId  # The user runs this target.
    target: TargetId  # This target is the slow one with the remedy.
    to_undo: Contrast | None = None  # The remedy has yet to be shown to undo this slowdown.

    @classmethod
    def measured(cls, job: Job, untold: Advice, slow: TargetId, gain: Contrast) -> "Remedy":
        """The launches that showed the gain also show the remedy's costs in that work."""
        journal = job.journal
        table = Assessment((gain.old, gain.new), gain.launches, job.rules(gain.old))
        told = replace(
            untold,
            comparison=verdicts.row(journal, gain),
            costs=advice.costs_in(journal, table),
            shrinks=advice.shrunk(journal, slow, gain.new),
        )
        return cls(told, slow, gain.new)


def check(job: Job, trial: Trial, remedy: Remedy, on: Sequence[Group]) -> Advice | None:
    """`on` holds the ends of each kind of work. Returns None if the remedy does not help."""
    journal, lead = job.journal, (remedy.slow, remedy.target)

    def is_settled(table: Assessment) -> bool:
        if remedy.to_undo and tuple(table.targets) == lead and _gain(remedy, table).open:
            return False
        return survey.is_checked(table)

    pairs = _pairs(journal, remedy, on)
    rules = {pair: job.rules(pair[0]) for pair in pairs}
    played = job.sharing(trial).settle_all(trial.stage("confirm", remedy.target), rules, is_settled)
    tables = dict(zip(pairs, played, strict=True))
    told = replace(remedy.advice, shrinks=advice.shrunk(journal, *lead) or remedy.advice.shrinks)
    if remedy.to_undo:
        if _helps(gain := _gain(remedy, tables[lead])):
            told = replace(told, comparison=verdicts.row(journal, gain))
        # A few rounds cannot show rare stalls, which the search has shown to begin later.
        elif not remedy.to_undo.intermittent:
            return None
    told = _with_costs(job, told, remedy.slow, pairs, tables)
    return _with_answers(job, trial, told, *lead)


def _played(journal: Journal) -> list[Group]:
    """Returns the work that the ends did. A frugal job may have left out the load from disk."""
    return [group for group in journal.plan.groups if journal.rounds(journal.plan.stage, group[-1])]


def _gain(remedy: Remedy, table: Assessment) -> Contrast:
    assert remedy.to_undo
    rounds = table.rounds[remedy.slow], table.rounds[remedy.target]
    scale = replace(remedy.to_undo.scale, batch=1)
    return contrast_of(remedy.slow, remedy.target, scale, DETAIL_ALPHA, *rounds)


def _helps(gain: Contrast) -> bool:
    """A launch that failed was followed by others, and rules out no release that works in those."""
    failed_once = gain.less_work and not (gain.is_hopeless or gain.loses_work)
    return gain.verdict == "better" or failed_once


def _pairs(journal: Journal, remedy: Remedy, on: Sequence[Group]) -> dict[Group, TargetId]:
    """Returns the pairs to compare, each with the new end of its kind of work.

    The remedy is held against the new end, and against the old one where that did better.
    """
    if not on:
        return {}
    slower = {slow.new for slow in slowdowns.shown(journal)} | set(slowdowns.broken(journal))
    pairs: dict[Group, TargetId] = {}
    for old, new in on:
        own = _on_this_work(journal, remedy.target, remedy.slow, new)
        if remedy.to_undo or new != remedy.slow:
            pairs[new, own] = new
        if new in slower - {remedy.slow} and own != old:
            pairs[old, own] = new
    return pairs


def _on_this_work(journal: Journal, remedy: TargetId, slow: TargetId, like: TargetId) -> TargetId:
    """Returns `like` with the same change that the remedy makes to the slow target."""
    own = journal.targets[remedy]
    changes = settings.differences(journal.targets[slow].configuration, own.configuration)
    if changes:
        return journal.varied(like, changes)
    if own.pins:
        return journal.derive(like, "held", pins=own.pins)
    return journal.at(own.revision, like)


def _with_costs(
    job: Job,
    remedy: Advice,
    helped: TargetId,
    pairs: dict[Group, TargetId],
    groups: dict[Group, Assessment],
) -> Advice:
    journal, lab = job.journal, job.lab
    costs: dict[tuple[str, str | None], Comparison] = {}
    fails, known, unknown = set(), set(), set()
    for (baseline, own), kind in pairs.items():
        group = groups[baseline, own]
        for row in advice.costs_in(journal, group):
            costs.setdefault((row.metric, row.baseline_variant), row)
        if not lab.testable(baseline):
            continue
        if not lab.testable(own):
            fails.add(kind)
        elif survey.is_measured(group) and survey.is_checked(group):
            known.add(kind)
        else:
            unknown.add(kind)
    unreached = {kind for kind in known if only_thinks(journal, kind)}
    known = ((known - unknown) | {helped}) - unreached - fails
    kinds = {group[-1]: journal.kind_of_work(group[-1]) for group in journal.plan.groups}
    unchecked = [name for kind, name in kinds.items() if kind not in known | fails]
    return replace(
        remedy,
        costs=(*remedy.costs, *costs.values()),
        checked=tuple(name for kind, name in kinds.items() if kind in known),
        unchecked=(*unchecked, *advice.left_out(journal)),
        fails=tuple(name for kind, name in kinds.items() if kind in fails),
    )


def _with_answers(job: Job, trial: Trial, told: Advice, slow: TargetId, target: TargetId) -> Advice:
    """Other answers than the user gets now are a cost of the remedy."""
    workload = job.journal.workload(slow)
    if not workload.scenario or workload.asks_for_answers:
        return told
    if job.journal.is_frugal and answers.were_equal(job.journal, slow, target):
        return replace(told, answers="same")
    for contrast in answers.between(job, trial, trial.phase, slow, target).overall:
        if contrast.scale.metric.name == ANSWERS:
            row = verdicts.row(job.journal, contrast)
            costs = (row, *told.costs) if row.verdict == "worse" else told.costs
            return replace(told, answers=row.verdict, costs=costs)
    return replace(told, answers="inconclusive")


def give(job: Job, search: Search, remedies: Sequence[Remedy]) -> list[Advice]:
    journal = job.journal
    job.ask("advice", journal.planned_launches)
    if len(journal.plan.groups) > 1 and not journal.is_frugal:
        job.answer("advice")  # The user need not wait for the other kinds of work.
    trial = job.reusing(job.trial("advice", BRIEF))
    advised = _helpful(job, trial, remedies)
    if all(advice.has_costs or advice.action != "upgrade" for advice in advised):
        advised += _ways_back(job, trial, search)
    _tell(job, trial, advised)
    return advised


def add(job: Job, what: str, advised: Sequence[Advice], remedies: Sequence[Remedy]) -> list[Advice]:
    """Returns all the advice, with those of the further remedies that help."""
    trial = job.trial(f"advice with {what}", BRIEF)
    if added := _helpful(job, trial, remedies):
        _tell(job, trial, [*advised, *added])
    return [*advised, *added]


def _helpful(job: Job, trial: Trial, remedies: Sequence[Remedy]) -> list[Advice]:
    checked = [check(job, trial, remedy, _played(job.journal)) for remedy in remedies]
    return [advice for advice in checked if advice]


def _tell(job: Job, trial: Trial, advised: Sequence[Advice]) -> None:
    job.record(Advised(trial.phase, tuple(sorted(advised, key=_drawbacks))))
    job.answer("advice")


def _drawbacks(advice: Advice) -> tuple[bool, ...]:
    """More memory is the usual price of a setting, and puts none behind an old release."""
    is_costly = bool(advice.shrinks) or any(not row.unit.startswith("MB") for row in advice.costs)
    return bool(advice.fails), is_costly, advice.action == "stay"


def _ways_back(job: Job, trial: Trial, search: Search) -> list[Advice]:
    """Tries the release before the step, and the old end too if any work stays slower."""
    journal, ends = job.journal, search.ends
    ways, oldest = [], journal.targets[ends.old].name
    for release in dict.fromkeys([search.narrowest.old, ends.old]):
        stay = Advice("stay", journal.targets[release].name)
        if release == ends.old:
            remedy = Remedy.measured(job, stay, ends.new, ends.swapped())
        else:
            remedy = Remedy(stay, ends.new, release, to_undo=ends)
        if way := check(job, trial, remedy, _played(journal)):
            ways.append(way)
            if not (way.fails or any(row.baseline == oldest for row in way.costs)):
                break
    return ways
