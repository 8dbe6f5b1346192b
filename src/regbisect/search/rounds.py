"""Interleaved rounds: every target once a round, in random order, until the evidence suffices."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Protocol

from regbisect.domain.events import Event
from regbisect.domain.launch import Launch, Stage, StageKind
from regbisect.domain.target import TargetId
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import FEWEST_FOR_SAME, Contrast
from regbisect.stats.scale import Scale

Group = tuple[TargetId, ...]


class Lab(Protocol):
    """Where launches come from: real servers, a journal being resumed, or a simulation."""

    def prepare(self, targets: Sequence[TargetId]) -> None:
        """Download or build what these need, so that no round has to."""

    @property
    def builders(self) -> int:
        """How many targets it can obtain at once."""

    def expect(self, targets: Sequence[TargetId]) -> None:
        """Start on these, if a machine is idle."""

    def testable(self, target: TargetId) -> bool: ...

    def round(
        self, stage: Stage, number: int, order: Sequence[TargetId], limit: float
    ) -> list[Launch]:
        """It may come back short, if it runs well past `limit` seconds."""

    def build_cost(self) -> float:
        """What one more target costs to obtain, in launches."""


@dataclass(frozen=True)
class Budget:
    """When one comparison gives up. What the user did not set bends to the launch."""

    rounds: int
    seconds: float
    fewest: int = FEWEST_FOR_SAME + 1  # the rounds that are played however long they take
    stretch: int = 4  # times the rounds, while a slowdown seems to be showing

    def limited(self, rounds: int | None, seconds: float | None) -> "Budget":
        budget = replace(self, rounds=rounds, stretch=1) if rounds else self
        return replace(budget, seconds=seconds, fewest=0) if seconds else budget

    def rounds_for(self, seconds_a_round: float, *, promising: bool = False) -> int:
        affordable = math.ceil(min(self.seconds / max(seconds_a_round, 1e-9), 1e9))
        if promising:
            return min(self.rounds * self.stretch, max(affordable, 3 * self.fewest))
        return min(self.rounds, max(affordable, self.fewest))

    def left(self, spent: float) -> float:
        """The seconds after which a round is cut short."""
        return math.inf if self.fewest else self.seconds - spent


RUN_BUDGET = Budget(rounds=30, seconds=20 * 60)
BISECT_BUDGET = Budget(rounds=120, seconds=60 * 60, stretch=1)


@dataclass(frozen=True)
class Rounds:
    """The rounds of one phase. `watch` gets how many are done, how long one takes, how many
    there may be, and the standing.
    """

    lab: Lab
    phase: str
    budget: Budget
    seed: int
    tell: Callable[[Event], None] = lambda event: None
    watch: Callable[[Stage, int, float, int, list[Contrast]], None] = lambda *standing: None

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
        spent = 0.0
        for done in count(1):
            if not (
                active := [group for group in active if sum(map(self.lab.testable, group)) > 1]
            ):
                break
            targets = [target for group in active for target in group]
            launches += (played := self.play(stage, done - 1, targets, spent))
            latest |= {group: Assessment(group, launches, groups[group]) for group in active}
            if len(played) < sum(map(self.lab.testable, targets)):
                break
            spent += sum(launch.seconds for launch in played)
            active = [group for group in active if not _over(latest[group], settled)]
            if done >= (most := self.budget.rounds_for(spent / done)):
                active = [group for group in active if latest[group].suspicious]
                most = self.budget.rounds_for(spent / done, promising=True)
            standing = [contrast for group in latest.values() for contrast in group.overall]
            self.watch(stage, done, spent / done, max(most, done), standing)
            if done >= most:
                break
        return list(latest.values())

    def play(
        self, stage: Stage, number: int, targets: Sequence[TargetId], spent: float
    ) -> list[Launch]:
        self.lab.prepare(targets)
        chance = random.Random(str((self.seed, stage.kind, stage.between, number)))
        order = [*filter(self.lab.testable, chance.sample(targets, len(targets)))]
        return self.lab.round(stage, number, order, self.budget.left(spent))


@dataclass
class Trial:
    """Fresh rounds of two targets. It can be left and taken up again without losing validity."""

    rounds: Rounds
    stage: Stage
    scale: Scale
    alpha: float
    launches: list[Launch] = field(default_factory=list)
    played: int = 0
    cut_short: bool = False

    @cached_property
    def contrast(self) -> Contrast:
        old, new = self.stage.between
        before, after = (
            {launch.round: launch for launch in self.launches if launch.target == side}
            for side in (old, new)
        )
        return Contrast(old, new, self.scale, self.alpha, before, after)

    def play(self) -> list[Launch]:
        """One sample of each side, which takes as many rounds as the scale's batch."""
        known, lab = len(self.launches), self.rounds.lab
        for number in range(self.played * self.scale.batch, (self.played + 1) * self.scale.batch):
            played = self.rounds.play(self.stage, number, self.stage.between, self._spent)
            self.launches += played
            if len(played) < sum(map(lab.testable, self.stage.between)):
                self.cut_short = True
                break
        self.played += 1
        vars(self).pop("contrast", None)
        return self.launches[known:]

    @property
    def exhausted(self) -> bool:
        if self.cut_short or not all(map(self.rounds.lab.testable, self.stage.between)):
            return True
        return self.played >= self._most

    @property
    def _most(self) -> int:
        promising = len(self.contrast.differences) > 2 and self.contrast.suspicious
        return self.rounds.budget.rounds_for(self._spent / max(1, self.played), promising=promising)

    def show(self) -> None:
        standing = [self.contrast] if len(self.contrast.differences) else []
        self.rounds.watch(self.stage, self.played, self._spent / self.played, self._most, standing)

    def over(self, negligible: float) -> bool:
        """Decided, out of budget, or shown to be smaller than `negligible`."""
        contrast = self.contrast
        decided = len(contrast.differences) and (
            not contrast.open or contrast.is_below(negligible, 0.1)
        )
        return bool(decided) or self.exhausted

    @property
    def _spent(self) -> float:
        return sum(launch.seconds for launch in self.launches)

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
