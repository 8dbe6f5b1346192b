"""Finds the kind of work that got slower, or shows that none did."""

from bisect import bisect_left
from collections.abc import Sequence

from regbisect.domain.events import FirstLook
from regbisect.domain.journal import Cleared, Plan
from regbisect.domain.launch import completed
from regbisect.domain.messages import Message
from regbisect.domain.metrics import LOST
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.jobs.phases.compare import compare, decide_by
from regbisect.jobs.phases.phase import Case, Phase, Search
from regbisect.jobs.phases.search import releases_along, releases_from
from regbisect.search import comparisons, survey
from regbisect.search.budget import COMPARING
from regbisect.search.trial import Trial
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast


def _work(case: Case, trial: Trial) -> Cleared | None:
    _look_first(case, trial)
    if _start_later(case, trial):
        _look_first(case, trial)
    trial = case.sharing(trial)
    groups = compare(case, trial, survey.is_decided)
    if not _leads(groups) and _promote(case, groups):
        groups = compare(case, trial, survey.is_decided)
    if _leads(groups) or not _is_clear(case, groups):
        return None
    if brief := [group for group in groups if survey.is_cut_down(group, groups)]:
        names = tuple(case.journal.kind_of_work(group.targets[0]) for group in brief)
        case.tell(Message("few_rounds", names))
    return Cleared("clearance")


def _look_first(case: Case, trial: Trial) -> None:
    """The first kind of work plays its first round alone, so that its figures come early."""
    journal, plan = case.journal, case.journal.plan
    ends = plan.groups[0]
    launches = trial.sample(plan.stage, 0, ends)
    first = Assessment(ends, launches, verdicts.rules(journal, plan)[ends])
    rows = [verdicts.row(journal, contrast) for contrast in first.overall]
    is_retraced = len(journal.rounds(plan.stage, ends[0])) > 1
    if rows and not is_retraced:
        case.tell(FirstLook(journal.targets[ends[0]], journal.targets[ends[1]], rows))


def _start_later(case: Case, trial: Trial) -> bool:
    """If the old end cannot run the model, the oldest release that can takes its place."""
    journal, plan = case.journal, case.journal.plan
    old, new = plan.groups[0]
    if journal.targets[old].revision.is_bare_commit or journal.targets[new].revision.is_bare_commit:
        return False
    names = releases_from(case, old)
    stage = trial.stage("probe", old, new)

    def runs(target: TargetId) -> bool:
        earlier = list(journal.rounds(plan.stage, target).values())[:1]
        if completed(earlier):
            return True
        outcomes = [launch.outcome for launch in trial.sample(stage, 0, [target])]
        return any(not outcome.failure or outcome.timed_out for outcome in outcomes)

    if not (journal.workload(old).scenario and names[2:]) or runs(old) or not runs(new):
        return False
    axis = releases_along(case, names, old)
    between = range(1, len(names) - 1)
    place = bisect_left(between, True, key=lambda position: runs(axis.target(position)))
    if place == len(between):
        return False
    first = journal.targets[axis.target(between[place])].revision
    groups = tuple((journal.at(first, before), after) for before, after in plan.groups)
    case.tell(Message("starts_later", (names[0], first.name)))
    journal.append(Plan(trial.stage("ends", *groups[0]), groups))
    return True


def _follow(case: Case, trial: Trial) -> None:
    """A search launches one kind of work alone, so its slowdown must show there too."""
    journal = case.journal
    for lead in _leads(verdicts.assessments(journal, journal.plan)):
        if journal.targets[lead.new].copy:  # A change between copies is a false alarm.
            return
        alone: Contrast | None = lead
        if any(launch.is_shared for launch in lead.launches):
            alone = _alone(case, trial, lead)
        if alone:
            case.search = Search(alone)
            return
        case.tell(Message("only_after_other_work", (journal.kind_of_work(lead.new),)))


def _alone(case: Case, trial: Trial, lead: Contrast) -> Contrast | None:
    rules = Rules.of(case.spec.verdicts, case.journal.workload(lead.old)).following(lead.scale)
    stage = trial.stage("ends", lead.old, lead.new)
    expected = 0 if lead.intermittent else lead.estimate
    return comparisons.check_ends(trial, stage, rules, expected=expected).lead("worse")


def _leads(groups: Sequence[Assessment]) -> list[Contrast]:
    """Sort times before lost replies, and by harm. The first kind's counts double."""

    def rank(lead: Contrast) -> tuple[bool, float]:
        weight = 2 if lead.old in groups[0].targets else 1
        return lead.scale.metric.name != LOST, weight * survey.harm(lead)

    leads = [lead for group in groups if (lead := group.lead("worse"))]
    return sorted(leads, key=rank, reverse=True)


def _promote(case: Case, groups: Sequence[Assessment]) -> bool:
    """Whatever is shown to be worse on our own clock decides too, unless the user chose."""
    if case.spec.verdicts.metrics:
        return False
    has_changed = False
    for group in groups:
        worse = [contrast.scale.metric for contrast in _worse_aside(group)]
        if names := [metric.name for metric in worse if not metric.is_reported]:
            workload = case.journal.workload(group.targets[0])
            decide_by(case, workload, *dict.fromkeys([*workload.primary, *names]))
            has_changed = True
    return has_changed


def _worse_aside(group: Assessment) -> list[Contrast]:
    return [contrast for contrast in group.secondary if contrast.verdict == "worse"]


def _is_clear(case: Case, groups: Sequence[Assessment]) -> bool:
    """Work that neither side can do is left out. Work that only one can do was not compared."""
    for group in groups:
        if len(group.targets) == 1 or _worse_aside(group):
            return False
    if any(
        case.lab.testable(old) != case.lab.testable(new) for old, new in case.journal.plan.groups
    ):
        return False
    measured = [group for group in groups if group.overall]
    return bool(measured) and all(survey.is_clear(group, groups) for group in measured)


WORK = Phase("ends", _work, COMPARING, opens="work")
FOLLOW = Phase("alone", _follow, COMPARING, answers="work")
