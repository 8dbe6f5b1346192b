"""Interleaved rounds: every target once a round, in random order, until the evidence suffices."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from regbisect.domain.events import Event
from regbisect.domain.launch import Launch, Stage, StageKind
from regbisect.domain.target import TargetId
from regbisect.stats.assess import Assessment, Contrast, Rules
from regbisect.stats.evidence import exceeds
from regbisect.stats.scale import Scale

Group = tuple[TargetId, ...]


class Lab(Protocol):
    """Where launches come from: real servers, a journal being resumed, or a simulation."""

    def prepare(self, targets: Sequence[TargetId]) -> None:
        """Download or build what these need, so that no round has to."""

    def testable(self, target: TargetId) -> bool: ...

    def round(self, stage: Stage, number: int, order: Sequence[TargetId]) -> list[Launch]: ...

    def build_cost(self) -> float:
        """What one more target costs to obtain, in launches."""


@dataclass(frozen=True)
class Budget:
    """When one comparison gives up."""

    rounds: int
    seconds: float


RUN_BUDGET = Budget(rounds=30, seconds=20 * 60)
BISECT_BUDGET = Budget(rounds=120, seconds=60 * 60)


@dataclass(frozen=True)
class Rounds:
    """The rounds of one phase. `watch` gets each one's number, the time left, and the standing."""

    lab: Lab
    phase: str
    budget: Budget
    seed: int
    tell: Callable[[Event], None] = lambda event: None
    watch: Callable[[Stage, int, float, list[Contrast]], None] = lambda *standing: None

    def stage(self, kind: StageKind, *between: TargetId) -> Stage:
        return Stage(self.phase, kind, between)

    def compare(
        self, stage: Stage, groups: Mapping[Group, Rules], settled: Callable[[Assessment], bool]
    ) -> list[Assessment]:
        """Measure until each group is settled or has no pair left, or the budget is spent."""
        self.lab.prepare([target for group in groups for target in group])
        launches: list[Launch] = []
        latest = {group: Assessment(group, [], rules) for group, rules in groups.items()}
        active = list(groups)
        for done in range(1, self.budget.rounds + 1):
            active = [group for group in active if sum(map(self.lab.testable, group)) > 1]
            if not active:
                break
            launches += self.play(stage, done - 1, [target for group in active for target in group])
            latest |= {group: Assessment(group, launches, groups[group]) for group in active}
            spent = sum(launch.seconds for launch in launches)
            left = min(spent / done * self.budget.rounds, self.budget.seconds) - spent
            standing = [contrast for group in latest.values() for contrast in group.overall]
            self.watch(stage, done, max(0, left), standing)
            active = [group for group in active if not _over(latest[group], settled)]
            if spent >= self.budget.seconds:
                break
        return list(latest.values())

    def play(self, stage: Stage, number: int, targets: Sequence[TargetId]) -> list[Launch]:
        self.lab.prepare(targets)
        chance = random.Random(str((self.seed, stage.kind, stage.between, number)))
        order = chance.sample(targets, len(targets))
        return self.lab.round(stage, number, [*filter(self.lab.testable, order)])


@dataclass
class Trial:
    """Fresh rounds of two targets. It can be left and taken up again without losing validity."""

    rounds: Rounds
    stage: Stage
    scale: Scale
    alpha: float
    launches: list[Launch] = field(default_factory=list)
    played: int = 0

    @property
    def contrast(self) -> Contrast:
        old, new = self.stage.between
        before, after = (
            {launch.round: launch for launch in self.launches if launch.target == side}
            for side in (old, new)
        )
        return Contrast(old, new, self.scale, self.alpha, before, after)

    def play(self) -> list[Launch]:
        launches = self.rounds.play(self.stage, self.played, self.stage.between)
        self.launches += launches
        self.played += 1
        return launches

    def over(self, negligible: float) -> bool:
        """Decided, out of budget, or shown to be smaller than `negligible`."""
        contrast, budget = self.contrast, self.rounds.budget
        return (
            contrast.verdict != "inconclusive"
            or exceeds(-contrast.differences, -negligible, 0.1)
            or self.played >= budget.rounds
            or sum(launch.seconds for launch in self.launches) >= budget.seconds
            or not all(map(self.rounds.lab.testable, self.stage.between))
        )

    def finish(self, negligible: float) -> Contrast:
        while not self.over(negligible):
            self.play()
        return self.contrast


def _over(assessment: Assessment, settled: Callable[[Assessment], bool]) -> bool:
    if assessment.overall:
        return settled(assessment)
    # Good launches without a single primary value: more of them will not help.
    return any(
        sum(not launch.outcome.failure for launch in rounds.values()) >= 3
        for target, rounds in assessment.rounds.items()
        if target not in assessment.targets
    )
