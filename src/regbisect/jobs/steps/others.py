"""Whether the culprits also made what else got worse between the ends, or which others did."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.metrics import LOST
from regbisect.domain.records import Attributed, Plan
from regbisect.domain.result import Unexplained
from regbisect.domain.target import TargetId
from regbisect.findings import slowdowns, verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps.locate import Bisection, Search
from regbisect.search import until
from regbisect.search.axis import Axis
from regbisect.search.budget import BRIEF, SEARCHING
from regbisect.search.line import Step
from regbisect.search.trial import Group, Trial
from regbisect.stats.agreement import contrast_among, contrast_of
from regbisect.stats.assess import DETAIL_ALPHA, Assessment
from regbisect.stats.bars import Height, half_of
from regbisect.stats.contrast import Contrast

_MOST_CULPRITS = 3


def attribute(job: Job, search: Search, culprits: Sequence[Step]) -> None:
    """`culprits` are the search's steps, or finer ones within those."""
    if not search.steps or job.spec.search.find_fix:
        return
    journal, trial = job.journal, job.reusing(job.trial("others", BRIEF))
    followed = search.ends.new, search.ends.scale.metric
    left = [slow for slow in slowdowns.shown(journal) if (slow.new, slow.scale.metric) != followed]
    also = []
    for step in culprits[:_MOST_CULPRITS]:
        for slow, across in _across(job, trial, step, left).items():
            if _answer(slow, across) == "above":
                also.append(verdicts.row(journal, across))
                left.remove(slow)
    deciding = [slow for slow in left if _decides(job, slow) and not journal.is_frugal]
    for number, slow in enumerate(deciding[:_MOST_CULPRITS], 1):
        if _search_for(job, slow, replace(search.axis, like=slow.old), f"slowdown {number}"):
            left.remove(slow)
    named = [(slow.scale.metric.name, slow.new) for slow in left]
    named += [(LOST, target) for target in slowdowns.broken(journal)]
    unexplained = [Unexplained(metric, journal.targets[end].variant) for metric, end in named]
    job.record(Attributed(trial.phase, tuple(also), tuple(unexplained)))


def _decides(job: Job, slow: Contrast) -> bool:
    primary = job.journal.workload(slow.new).primary
    return not primary or slow.scale.metric.name in primary


def _search_for(job: Job, slow: Contrast, axis: Axis, phase: str) -> bool:
    """Gives a slowdown that no culprit made a search of its own. Returns whether that found one."""
    trial, sides = job.trial(phase, SEARCHING), (slow.old, slow.new)
    plan = Plan(trial.stage("ends", *sides), (sides,))
    job.journal.append_once(plan)
    rules = job.rules(slow.old).following(slow.scale)
    ends = trial.settle(plan.stage, rules, until.ends_known(expected=slow.estimate)).lead("worse")
    return bool(ends and Bisection(job, trial, plan, ends).run(axis))


def _across(
    job: Job, trial: Trial, step: Step, left: Sequence[Contrast]
) -> dict[Contrast, Contrast]:
    """Returns each slowdown's change across the step, from its own launches if they tell."""
    journal = job.journal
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

    def is_settled(group: Assessment) -> bool:
        pairs = contrasts(tuple(group.targets), group).items()
        return all(_answer(slow, across) != "unsure" for slow, across in pairs)

    tables = {sides: job.rules(sides[0]) for sides in asked}
    stage = trial.stage("confirm", step.proof.old, step.proof.new)
    groups = job.sharing(trial).settle_all(stage, tables, is_settled)
    for pair, group in zip(tables, groups, strict=True):
        found |= contrasts(pair, group)
    return found


def _answer(slow: Contrast, across: Contrast) -> Height:
    """A culprit accounts for a slowdown if it makes most of it."""
    return half_of(slow.estimate).answer(across)
