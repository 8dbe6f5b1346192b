"""The smallest set of changes that makes a difference: settings, hunks, packages or requests."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from regbisect.domain.launch import Launch, Stage
from regbisect.domain.target import TargetId
from regbisect.search.trial import Ruling, Trial
from regbisect.stats import bars
from regbisect.stats.agreement import contrast_among
from regbisect.stats.bars import Bar
from regbisect.stats.belief import SUSPECT
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale
from regbisect.stats.subsets import NONE, Pair, SetBelief, Subset, most_telling

_SURE = 0.8  # A set is confirmed, and then reported, once it has this much of the belief.
_SURE_OF_NONE = 0.995  # No fresh rounds can confirm that nothing matters.
_NEARER_ALL = 3 / 4  # Once the rounds have run out, an estimate nearer to all than to half will do.


@dataclass(frozen=True)
class Found:
    """Fresh launches in `stage` showed that the subset makes the change."""

    subset: Subset
    stage: Stage
    proof: Contrast
    is_smallest: bool
    companions: Subset = NONE  # The rest cannot be launched without these, so they are untested.


@dataclass
class Minimiser:
    """Applying the right changes raises the scale by about `size`.

    `weights` rank the changes as suspects. `nothing` is the chance that none of them does it, and
    `cost` that of a new subset, in launches. A subset that has no target, or that cannot be
    launched, says nothing.
    """

    trial: Trial
    target: Callable[[Subset], TargetId | None]
    weights: Sequence[float]
    scale: Scale
    size: float
    nothing: float = 0
    cost: Callable[[], float] = lambda: 0.5
    most_subsets: int = 200
    noise: float = 0  # A round's noise is first guessed to be this, or else `size`.
    _pairs: dict[tuple[Stage, int, Subset], Pair] = field(default_factory=dict, init=False)
    _usable: dict[Subset, bool] = field(default_factory=dict, init=False)
    _attempts: dict[Subset, int] = field(default_factory=dict, init=False)
    _refuted: set[Subset] = field(default_factory=set, init=False)
    _shown: dict[Subset, Found] = field(default_factory=dict, init=False)
    _seconds: dict[tuple[Stage, int, TargetId], float] = field(default_factory=dict, init=False)

    def smallest(self) -> Found | None:
        """Once the budget is spent, returns the smallest set so far that makes the change."""
        stage = self.trial.stage("search", self._target(NONE))
        chance = random.Random(self.trial.seed)
        self._usable[NONE] = True
        for number in count():
            belief = self._belief()
            answer, mass = next(iter(belief.answers().items()))
            if not answer and mass > _SURE_OF_NONE:
                return None
            if self._is_spent(number):
                break
            found = self._shown.get(answer)
            if found and (mass > _SURE or not found.is_smallest):
                return found
            if answer and not found and mass > _SURE:
                self._confirm(answer)
            elif pair := most_telling(belief, self._usable, self.cost(), chance):
                self._sample(stage, number, *pair)
            else:
                break
        return self._best_so_far()

    def _is_spent(self, turns: int) -> bool:
        budget = self.trial.budget
        is_late = sum(self._seconds.values()) > budget.seconds and turns > budget.fewest
        return is_late or turns > 2 * budget.rounds or len(self._usable) > self.most_subsets

    def _sample(self, stage: Stage, number: int, first: Subset, second: Subset) -> None:
        if self._can_launch(first) and self._can_launch(second):
            targets = [self._target(first), self._target(second)]
            self._learn(first, second, self.trial.sample(stage, number, targets, self.scale.batch))

    def _confirm(self, subset: Subset) -> None:
        """The subset must make most of the change, and more than without any one member."""
        if not self._can_launch(subset):
            return
        whole = self._ask(NONE, subset, bars.half_of(self.size), while_suspected=True)
        if whole.is_withdrawn:
            return
        is_nearly_all = whole.contrast.estimate > _NEARER_ALL * self.size
        if whole.answer != "above" and not (whole.contrast.verdict == "worse" and is_nearly_all):
            self._refuted.add(subset)
            return
        is_smallest = whole.answer == "above"
        companions = set()
        for member in sorted(subset) if len(subset) > 1 else ():
            control = subset - {member}
            if not self._can_launch(control):
                companions.add(member)
                continue
            bar = bars.step_of(self.size / len(subset), self.scale)
            part = self._ask(control, subset, bar, while_suspected=True)
            if not self._usable[control]:
                companions.add(member)
                continue
            if part.is_withdrawn:
                return
            if part.answer == "below":
                self._refuted.add(subset)
                return
            is_smallest = is_smallest and part.answer == "above"
        self._shown[subset] = Found(
            subset, whole.stage, whole.contrast, is_smallest, frozenset(companions)
        )

    def _best_so_far(self) -> Found | None:
        belief = self._belief()
        tried = [subset for subset in self._usable if subset not in self._unusable()]
        shares = belief.mass @ belief.shares(tried)
        likely = [subset for subset, share in zip(tried, shares, strict=True) if share > _SURE]
        if not self.nothing:
            likely.append(frozenset(range(len(self.weights))))
        subset = min(likely, key=len, default=NONE)
        if not subset or subset in self._refuted or not self._can_launch(subset):
            return None
        ruling = self._ask(NONE, subset, bars.step_of(self.size, self.scale), while_suspected=False)
        if ruling.answer != "above":
            return None
        return Found(subset, ruling.stage, ruling.contrast, is_smallest=False)

    def _ask(self, control: Subset, subset: Subset, bar: Bar, *, while_suspected: bool) -> Ruling:
        def is_no_suspect(contrast: Contrast) -> bool:
            self._learn(control, subset, contrast.launches)
            return while_suspected and self._belief().answers().get(subset, 0) < SUSPECT

        attempt = self._attempts.setdefault(subset, len(self._attempts))
        old, new = self._target(control), self._target(subset)
        ruling = self.trial.ask(old, new, self.scale, bar, attempt=attempt, withdraws=is_no_suspect)
        self._learn(control, subset, ruling.contrast.launches)
        return ruling

    def _target(self, subset: Subset) -> TargetId:
        target = self.target(subset)
        assert target is not None
        return target

    def _can_launch(self, subset: Subset) -> bool:
        target = self.target(subset)
        if target is not None:
            self.trial.lab.prepare([target])
        self._usable[subset] = target is not None and self.trial.lab.testable(target)
        return self._usable[subset]

    def _learn(self, first: Subset, second: Subset, launches: Sequence[Launch]) -> None:
        """A question that is asked again hands back the same launches, which count once."""
        for launch in launches:
            self._seconds[launch.stage, launch.round, launch.target] = launch.seconds
        old, new = self._target(first), self._target(second)
        rises = contrast_among(old, new, self.scale, math.nan, launches).differences
        for number, rise in enumerate(np.clip(rises, -2 * self.size, 2 * self.size)):
            key = launches[0].stage, launches[0].round + number, first
            self._pairs[key] = Pair(first, second, float(rise))
        self._can_launch(first)
        self._can_launch(second)

    def _unusable(self) -> set[Subset]:
        return {subset for subset, usable in self._usable.items() if not usable} | self._refuted

    def _belief(self) -> SetBelief:
        """The noise moves slowly from one belief to the next, so that a first guess fades."""
        noise = self.noise or self.size
        pairs, weights = list(self._pairs.values()), np.array(self.weights, float)
        belief = SetBelief(pairs, weights, self.size, self.nothing, self._unusable(), noise)
        self.noise = (belief.noise + 3 * noise) / 4
        return belief
