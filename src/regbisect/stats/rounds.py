"""Interleaved rounds: every arm once a round, in random order, until the evidence suffices."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from regbisect.domain.launch import Arm, Launch
from regbisect.domain.settings import Budget
from regbisect.stats.assess import Assessment, Rules

Group = tuple[Arm, ...]


class Lab(Protocol):
    """Where launches come from: real servers, a journal being resumed, or a simulation."""

    def prepare(self, arms: Sequence[Arm]) -> None:
        """Download or build what these arms need, so that no round has to."""

    def testable(self, arm: Arm) -> bool: ...

    def launch(self, arm: Arm, stage: str, round: int) -> Launch: ...

    def build_cost(self) -> float:
        """What one more target costs to obtain, in launches."""


@dataclass(frozen=True)
class Standing:
    stage: str
    rounds: int
    seconds: float
    budget: Budget
    assessments: list[Assessment]


@dataclass(frozen=True)
class Referee:
    lab: Lab
    budget: Budget
    seed: int
    watch: Callable[[Standing], None] = lambda standing: None

    def compare(
        self,
        stage: str,
        groups: Mapping[Group, Rules],
        settled: Callable[[Assessment], bool],
    ) -> list[Assessment]:
        """Measure until each group is settled or has no pair left, or the budget is spent."""
        self.lab.prepare([arm for group in groups for arm in group])
        launches: list[Launch] = []
        latest = {group: Assessment(group, [], rules) for group, rules in groups.items()}
        active = list(groups)
        for number in range(self.budget.rounds):
            active = [group for group in active if sum(map(self.lab.testable, group)) > 1]
            if not active:
                break
            launches += self.round(stage, number, [arm for group in active for arm in group])
            latest |= {group: Assessment(group, launches, groups[group]) for group in active}
            seconds = sum(launch.seconds for launch in launches)
            self.watch(Standing(stage, number + 1, seconds, self.budget, list(latest.values())))
            active = [group for group in active if not _over(latest[group], settled)]
            if seconds >= self.budget.seconds:
                break
        return list(latest.values())

    def round(self, stage: str, number: int, arms: Sequence[Arm]) -> Iterator[Launch]:
        order = random.Random(f"{self.seed}/{stage}/{number}").sample(arms, len(arms))
        return (self.lab.launch(arm, stage, number) for arm in order if self.lab.testable(arm))


def _over(assessment: Assessment, settled: Callable[[Assessment], bool]) -> bool:
    if assessment.overall:
        return settled(assessment)
    # Good launches without a single primary value: more of them will not help.
    return any(
        sum(not launch.outcome.failure for launch in rounds.values()) >= 3
        for arm, rounds in assessment.rounds.items()
        if arm not in assessment.arms
    )
