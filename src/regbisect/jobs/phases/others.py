"""Whether the culprits also account for what else got worse between the ends."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.journal import Attributed
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Unexplained
from regbisect.domain.target import TargetId
from regbisect.findings import slowdowns, verdicts
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search.budget import BRIEF
from regbisect.search.line import Step
from regbisect.search.trial import Group, Trial
from regbisect.stats.assess import DETAIL_ALPHA, Assessment, Rules
from regbisect.stats.bars import Bar, Height
from regbisect.stats.contrast import Contrast

_MOST_CULPRITS = 3


def _attribute(case: Case, trial: Trial) -> Attributed:
    journal, search = case.journal, case.search
    assert search
    followed = search.ends.new, search.ends.scale.metric
    left = [slow for slow in slowdowns.shown(journal) if (slow.new, slow.scale.metric) != followed]
    also = []
    for step in search.steps[:_MOST_CULPRITS]:
        for slow, across in _across(case, trial, step, left).items():
            if _answer(slow, across) == "above":
                also.append(verdicts.row(journal, across))
                left.remove(slow)
    named = [(slow.scale.metric.name, slow.new) for slow in left]
    named += [(LOST, target) for target in slowdowns.broken(journal)]
    unexplained = [Unexplained(metric, journal.targets[end].variant) for metric, end in named]
    return Attributed(trial.phase, tuple(also), tuple(unexplained))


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
            found[slow] = replace(step.proof, scale=slow.scale, alpha=DETAIL_ALPHA)
        if slow not in found or _answer(slow, found[slow]) == "unsure":
            asked[sides].append(slow)

    def contrasts(sides: Group, group: Assessment) -> dict[Contrast, Contrast]:
        old, new = sides
        rounds = group.rounds[old], group.rounds[new]
        return {
            slow: Contrast(old, new, slow.scale, DETAIL_ALPHA, *rounds) for slow in asked[sides]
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
    half = slow.estimate / 2
    return Bar(half, half).answer(across)


def _has_culprit(case: Case) -> bool:
    return case.search is not None and bool(case.search.steps) and not case.spec.search.find_fix


OTHERS = Phase("others", _attribute, BRIEF, _has_culprit)
