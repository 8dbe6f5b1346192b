"""Finds the kind of work that got slower, or shows that none did."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

from regbisect.artifacts.sources.versions import Span
from regbisect.domain.events import FirstLook
from regbisect.domain.launch import Stage, completed
from regbisect.domain.messages import Message
from regbisect.domain.metrics import LOST
from regbisect.domain.records import Cleared, Line, Plan
from regbisect.domain.target import Revision, TargetId
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps import compare, depth, locate, scouting
from regbisect.scenario import DEEP
from regbisect.search import survey, until
from regbisect.search.budget import COMPARING
from regbisect.search.trial import Trial
from regbisect.stats.assess import Assessment
from regbisect.stats.contrast import Contrast


def find_slow_work(job: Job) -> Contrast | None:
    groups = _compare_ends(job)
    if not _leads(job, groups) and _look_further_back(job):
        groups = _compare_ends(job)
    depth.tell_what_was_reached(job)
    if not _leads(job, groups) and _is_clear(job, groups):
        job.record(Cleared("clearance"))
    return _to_follow(job)


def _compare_ends(job: Job) -> Sequence[Assessment]:
    if not scouting.is_narrowed(job):
        _begin(job)
    if scouting.is_narrowed(job):
        groups = scouting.confirm(job)
        if _leads(job, groups):
            scouting.tell_what_was_passed(job)
            return groups
        scouting.widen(job)
    settle = partial(survey.settle, job.sharing(job.trial("ends", COMPARING)))
    groups = compare.table(job, settle)
    if not _leads(job, groups) and _promote(job, groups):
        groups = compare.table(job, settle)
    return groups


def _begin(job: Job) -> None:
    trial = job.trial("ends", COMPARING)
    _look_first(job, trial)
    if _start_later(job, trial):
        _look_first(job, trial)
    depth.fit(job)
    scouting.narrow(job)


def _look_further_back(job: Job) -> bool:
    """A resumed job that has looked back already begins with the wider range."""
    journal, oldest = job.journal, job.journal.start.look_back
    old, new = journal.plan.groups[0]
    planned = journal.lines["search"].revisions
    if not oldest or journal.targets[old].revision.name != planned[0] or not job.lab.testable(new):
        return False
    earlier = job.source_of(old).revisions((Span(oldest, planned[0]),))
    journal.append_once(Line("wider", (*(revision.name for revision in earlier), *planned[1:])))
    job.tell(Message("looked_back", (planned[0], oldest)))
    _start_at(job, earlier[0])
    return True


def _start_at(job: Job, first: Revision) -> None:
    journal = job.journal
    groups = tuple((journal.at(first, before), after) for before, after in journal.plan.groups)
    journal.append(Plan(Stage("ends", "ends", groups[0]), groups))


def _look_first(job: Job, trial: Trial) -> None:
    """The first round begins with launches that do little, so that its figures come early."""
    journal, plan = job.journal, job.journal.plan
    ends = plan.groups[0]
    targets = [target for group in depth.first_groups(job) for target in group]
    launches = job.sharing(trial).sample(plan.stage, 0, targets)
    first = Assessment(ends, launches, verdicts.rules(journal, plan)[ends])
    rows = [verdicts.row(journal, contrast) for contrast in first.overall]
    is_retraced = len(journal.rounds(plan.stage, ends[0])) > 1
    if rows and not is_retraced:
        job.tell(FirstLook(journal.targets[ends[0]], journal.targets[ends[1]], rows))


def _start_later(job: Job, trial: Trial) -> bool:
    """If the old end cannot run the model, the oldest release that can takes its place."""
    journal, plan = job.journal, job.journal.plan
    old, new = plan.groups[0]
    if journal.targets[old].revision.is_bare_commit or journal.targets[new].revision.is_bare_commit:
        return False
    names = locate.releases_from(job, old)
    stage = trial.stage("probe", old, new)

    def runs(target: TargetId) -> bool:
        earlier = list(journal.rounds(plan.stage, target).values())[:1]
        if completed(earlier):
            return True
        outcomes = [launch.outcome for launch in trial.sample(stage, 0, [target])]
        return any(not outcome.failure or outcome.timed_out for outcome in outcomes)

    if not journal.workload(old).scenario or len(names) <= 2 or runs(old) or not runs(new):
        return False
    axis = locate.releases_along(job, names, old)
    between = range(1, len(names) - 1)
    place = bisect_left(between, True, key=lambda position: runs(axis.target(position)))
    if place == len(between):
        return False
    first = journal.targets[axis.target(between[place])].revision
    job.tell(Message("starts_later", (names[0], first.name)))
    _start_at(job, first)
    return True


def _to_follow(job: Job) -> Contrast | None:
    """A search launches one kind of work alone, so its slowdown must show there too."""
    journal, trial = job.journal, job.trial("alone", COMPARING)
    for lead in _leads(job, verdicts.assessments(journal, journal.plan)):
        if journal.targets[lead.new].copy:  # A change between copies is a false alarm.
            return None
        if not any(launch.is_shared for launch in lead.launches):
            return lead
        rules = job.rules(lead.old).following(lead.scale)
        known = until.ends_known(expected=0 if lead.intermittent else lead.estimate)
        table = trial.settle(trial.stage("ends", lead.old, lead.new), rules, known)
        if alone := table.lead("worse"):
            return alone
        job.tell(Message("only_after_other_work", (journal.kind_of_work(lead.new),)))
    return None


def _leads(job: Job, groups: Sequence[Assessment]) -> list[Contrast]:
    """Lost replies come last, and the rest go by harm. Work that is cheap to follow counts more."""

    def rank(lead: Contrast) -> tuple[bool, float]:
        weight = 1 / 2 if job.journal.kind_of_work(lead.old) in DEEP else 1
        if lead.old in groups[0].targets:
            weight = 2
        return lead.scale.metric.name != LOST, weight * survey.harm(lead)

    leads = [lead for group in groups if (lead := group.lead("worse"))]
    return sorted(leads, key=rank, reverse=True)


def _promote(job: Job, groups: Sequence[Assessment]) -> bool:
    """Whatever is shown to be worse on our own clock decides too, unless the user chose."""
    if job.spec.verdicts.metrics:
        return False
    has_changed = False
    for group in groups:
        worse = [contrast.scale.metric for contrast in _worse_aside(group)]
        if names := [metric.name for metric in worse if not metric.is_reported]:
            workload = job.journal.workload(group.targets[0])
            compare.decide_by(job, workload, *dict.fromkeys([*workload.primary, *names]))
            has_changed = True
    return has_changed


def _worse_aside(group: Assessment) -> list[Contrast]:
    return [contrast for contrast in group.secondary if contrast.verdict == "worse"]


def _is_clear(job: Job, groups: Sequence[Assessment]) -> bool:
    """Work that neither side can do is left out. Work that only one can do was not compared."""
    if any(len(group.targets) == 1 or _worse_aside(group) for group in groups):
        return False
    if any(job.lab.testable(old) != job.lab.testable(new) for old, new in job.journal.plan.groups):
        return False
    measured = [group for group in groups if survey.is_measured(group)]
    budget = job.trial("ends", COMPARING).budget
    return bool(measured) and all(survey.is_clear(group, budget) for group in measured)
