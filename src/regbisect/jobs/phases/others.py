"""Whether the culprits also made what else got worse between the ends, or which others did."""

from collections import defaultdict
from collections.abc import Sequence

from regbisect.domain.journal import Attributed, Plan
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Unexplained
from regbisect.domain.target import TargetId
from regbisect.findings import slowdowns, verdicts
from regbisect.jobs.phases.phase import Case, Phase, Search
from regbisect.jobs.phases.search import Bisection, axis_of_the_ends
from regbisect.search import comparisons
from regbisect.search.budget import BRIEF, SEARCHING
from regbisect.search.line import Step
from regbisect.search.trial import Group, Trial
from regbisect.stats.agreement import contrast_among, contrast_of
from regbisect.stats.assess import DETAIL_ALPHA, Assessment, Rules
from regbisect.stats.bars import Height, half_of
from regbisect.stats.contrast import Contrast

_MOST_CULPRITS = 3


def _attribute(case: Case, trial: Trial) -> Attributed:
    journal, search = case.journal, case.search
    assert search
    followed = search.ends.new, search.ends.scale.metric
    left = [slow for slow in slowdowns.shown(journal) if (slow.new, slow.scale.metric) != followed]
    also = []
    finest = case.commit_search if case.commit_search and case.commit_search.steps else search
    for step in finest.steps[:_MOST_CULPRITS]:
        for slow, across in _across(case, trial, step, left).items():
            if _answer(slow, across) == "above":
                also.append(verdicts.row(journal, across))
                left.remove(slow)
    for number, slow in enumerate(_deciding(case, left)[:_MOST_CULPRITS], 1):
        if _search_for(case, slow, number):
            left.remove(slow)
    named = [(slow.scale.metric.name, slow.new) for slow in left]
    named += [(LOST, target) for target in slowdowns.broken(journal)]
    unexplained = [Unexplained(metric, journal.targets[end].variant) for metric, end in named]
    return Attributed(trial.phase, tuple(also), tuple(unexplained))


def _deciding(case: Case, left: Sequence[Contrast]) -> list[Contrast]:
    workload = case.journal.workload
    return [
        slow
        for slow in left
        if slow.scale.metric.name in (workload(slow.new).primary or [slow.scale.metric.name])
    ]


def _search_for(case: Case, slow: Contrast, number: int) -> bool:
    """Gives a slowdown that no culprit made a search of its own. Returns whether that found one."""
    journal, sides = case.journal, (slow.old, slow.new)
    axis = axis_of_the_ends(case, slow.old)
    trial = case.trial(f"slowdown {number}", SEARCHING)
    plan = Plan(trial.stage("ends", *sides), (sides,))
    journal.append_once(plan)
    rules = Rules.of(case.spec.verdicts, journal.workload(slow.old)).following(slow.scale)
    ends = comparisons.check_ends(trial, plan.stage, rules, expected=slow.estimate).lead("worse")
    if not ends:
        return False
    search = Search(ends, axis)
    Bisection(case, trial, plan, search).run()
    return bool(search.steps)


def _across(
    case: Case, trial: Trial, step: Step, left: Sequence[Contrast]
) -> dict[Contrast, Contrast]:
    """Each slowdown's change across the step. The step's own launches serve where they tell."""
    journal = case.journal
    found: dict[Contrast, Contrast] = {}
    asked: dict[Group, list[Contrast]] = defaultdict(list)

    def at(side: TargetId, slow: Contrast) -> TargetId:
        return journal.at(journal.targets[side].revision, slow.old)

    for slow in left:
        sides = at(step.proof.old, slow), at(step.proof.new, slow)
        if sides == (slow.old, slow.new):
            found[slow] = slow
            continue
        if sides == (step.proof.old, step.proof.new):
            found[slow] = contrast_among(*sides, slow.scale, DETAIL_ALPHA, step.proof.launches)
        if slow not in found or _answer(slow, found[slow]) == "unsure":
            asked[sides].append(slow)

    def contrasts(sides: Group, group: Assessment) -> dict[Contrast, Contrast]:
        old, new = sides
        rounds = group.rounds[old], group.rounds[new]
        return {
            slow: contrast_of(old, new, slow.scale, DETAIL_ALPHA, *rounds) for slow in asked[sides]
        }

    def is_settled(group: Assessment, groups: Sequence[Assessment]) -> bool:
        pairs = contrasts(tuple(group.targets), group).items()
        return all(_answer(slow, across) != "unsure" for slow, across in pairs)

    tables = {sides: Rules.of(case.spec.verdicts, journal.workload(sides[0])) for sides in asked}
    stage = trial.stage("confirm", step.proof.old, step.proof.new)
    groups = case.sharing(trial).compare(stage, tables, is_settled)
    for pair, group in zip(tables, groups, strict=True):
        found |= contrasts(pair, group)
    return found


def _answer(slow: Contrast, across: Contrast) -> Height:
    """A culprit accounts for a slowdown if it makes most of it."""
    return half_of(slow.estimate).answer(across)


def _has_culprit(case: Case) -> bool:
    return case.search is not None and bool(case.search.steps) and not case.spec.search.find_fix


OTHERS = Phase("others", _attribute, BRIEF, _has_culprit)
