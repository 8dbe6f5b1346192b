"""A journal's launches, arranged as the job judged them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from regbisect.domain.launch import Arm, Launch, Outcome, completed
from regbisect.domain.records import Blame, Focus, Plan
from regbisect.domain.target import Target, short
from regbisect.domain.text import code
from regbisect.domain.workload import Workload
from regbisect.journal import Journal
from regbisect.stats.assess import Assessment, Contrast, Rules, weight


@dataclass(frozen=True)
class Pair:
    """Two arms, and their completed launches from the same rounds."""

    old: Arm
    new: Arm
    before: list[Outcome]
    after: list[Outcome]


class Evidence:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.settings = journal.start.settings
        self.targets = {each.name: each for each in journal.of(Target)}
        self.workloads = {each.variant.name: each for each in journal.of(Workload)}
        self.by_stage: dict[str, list[Launch]] = defaultdict(list)
        self.by_arm: dict[Arm, list[Launch]] = defaultdict(list)
        for launch in journal.of(Launch):
            self.by_stage[launch.stage].append(launch)
            self.by_arm[launch.arm].append(launch)

    @cached_property
    def assessments(self) -> list[Assessment]:
        """Of a run's groups, or of a bisection's ends."""
        return [
            Assessment(
                group,
                self.by_stage[plan.stage],
                Rules.of(self.settings, self.workloads[group[0].variant].primary, len(plan.groups)),
            )
            for plan in self.journal.of(Plan)
            for group in plan.groups
            if group[0].variant in self.workloads
        ]

    @cached_property
    def steps(self) -> list[Contrast]:
        """The one that the job was looking for comes first."""
        sought = "better" if self.settings.find_fix else "worse"
        found = [step for each in self.assessments for step in each.steps]
        return sorted(found, key=lambda step: (step.verdict != sought, -weight(step)))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each culprit with its predecessor, then each target with the one before it."""
        blamed = [self.pair(blame.stage, *self.arms_of(blame)) for blame in self.journal.of(Blame)]
        neighbours = [
            self.pair(self.journal.plan.stage, old, new)
            for assessment in self.assessments
            for old, new in pairwise(assessment.arms)
        ]
        distinct = {(each.old, each.new): each for each in blamed + neighbours}
        return [each for each in distinct.values() if each.before and each.after]

    def pair(self, stage: str, old: Arm, new: Arm) -> Pair:
        before, after = (completed(self.rounds(stage, arm).values()) for arm in (old, new))
        return Pair(old, new, before, after)

    def rounds(self, stage: str, arm: Arm) -> dict[int, Launch]:
        return {each.round: each for each in self.by_arm.get(arm, []) if each.stage == stage}

    def arms_of(self, blame: Blame) -> tuple[Arm, Arm]:
        (variant,) = self.workloads
        return Arm(blame.previous, variant), Arm(blame.candidates[-1], variant)

    def followed(self, stage: str, old: Arm, new: Arm, alpha: float) -> Contrast:
        """Two arms on the gauge that the bisection followed."""
        focus = self.journal.of(Focus)[0]
        gauge = self.assessments[0].gauge(focus.metric, focus.request)
        differences = gauge.differences(self.rounds(stage, old), self.rounds(stage, new))
        return Contrast(old, new, gauge, alpha, differences)

    def label(self, target: str) -> str:
        return self.targets[target].label if target in self.targets else short(target)

    def name(self, arm: Arm) -> str:
        return code(self.label(arm.target)) + (f" with {code(arm.variant)}" if arm.variant else "")
