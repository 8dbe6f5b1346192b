"""The smallest set of changes that makes a difference: settings, hunks, packages or requests."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from regbisect.domain.launch import Launch, Stage
from regbisect.domain.target import TargetId
from regbisect.search.rounds import Rounds
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import exceeds
from regbisect.stats.scale import Scale
from regbisect.stats.subsets import Pair, SetBelief, Subset, ranked

NONE: Subset = frozenset()
_WORTH_CONFIRMING, _WORTH_PURSUING, _SURE = 0.8, 0.2, 0.97
_SURE_OF_NONE = 0.995
_MOST_OF_IT = 0.55
_HALF_PASSES = 0.1  # the chance that a set with half of the change is taken for more
_NEARER_ALL = 0.75  # than half, which is enough once the rounds have run out
_PROPOSALS = 12


@dataclass(frozen=True)
class Found:
    """Fresh launches in `stage` showed that the subset makes the change."""

    subset: Subset
    stage: Stage
    proof: Contrast
    is_smallest: bool


@dataclass
class Minimiser:
    """Applying the right changes raises the scale by about `size`.

    `weights` rank the changes as suspects. `nothing` is the chance that none of them does it, and
    `cost` that of a new subset, in launches. A subset that cannot be launched says nothing.
    """

    rounds: Rounds
    target: Callable[[Subset], TargetId]
    weights: Sequence[float]
    scale: Scale
    size: float
    nothing: float = 0
    cost: Callable[[], float] = lambda: 0.5
    most_subsets: int = 200
    _pairs: list[Pair] = field(default_factory=list, init=False)
    _usable: dict[Subset, bool] = field(default_factory=dict, init=False)
    _trials: dict[Subset, "_Confirmation"] = field(default_factory=dict, init=False)
    _refuted: set[Subset] = field(default_factory=set, init=False)
    _noise: float = field(default=0, init=False)
    _seconds: float = field(default=0, init=False)

    def smallest(self) -> Found | None:
        """When the budget is spent, the smallest set so far that makes the change."""
        budget, stage = self.rounds.budget, self.rounds.stage("search", self.target(NONE))
        chance, searched = random.Random(self.rounds.seed), 0
        self._usable[NONE] = True
        for turn in count():
            belief = self._belief()
            answer, mass = next(iter(belief.answers().items()))
            if not answer and mass > _SURE_OF_NONE:
                return None
            is_late = self._seconds > budget.seconds and turn > budget.fewest
            if is_late or searched > 2 * budget.rounds or len(self._usable) > self.most_subsets:
                break
            if (
                (trial := self._trials.get(answer))
                and trial.is_spent
                and not self._is_shown(answer)
            ):
                proof = trial.contrasts[0]
                if self._makes_most(proof) or proof.estimate > _NEARER_ALL * self.size:
                    return Found(answer, trial.stage, proof, False)
                self._refuted.add(answer)
                continue
            is_under_way = answer in self._trials and mass > _WORTH_PURSUING
            if answer and (mass > _WORTH_CONFIRMING or is_under_way) and not self._is_shown(answer):
                self._confirm(answer, minimal=True)
            elif answer and mass > _SURE:
                trial = self._trials[answer]
                return Found(answer, trial.stage, trial.contrasts[0], True)
            elif not (pair := self._most_telling(belief, chance)):
                break
            elif all(map(self._can_launch, pair)):
                self._learn(self._play(stage, searched, pair), [pair])
                searched += 1
        return self._best_so_far()

    def _best_so_far(self) -> Found | None:
        belief, everything = self._belief(), frozenset(range(len(self.weights)))
        tried = [
            subset
            for subset, usable in self._usable.items()
            if usable and subset not in self._refuted
        ]
        likely = belief.mass @ belief.shares(tried) > 0.8
        fallback = [] if self.nothing else [everything]
        subset = min(
            [*(one for one, is_likely in zip(tried, likely, strict=True) if is_likely), *fallback],
            key=len,
            default=NONE,
        )
        while subset and subset not in self._refuted and self._usable.get(subset, True):
            if (
                (trial := self._trials.get(subset))
                and trial.contrasts
                and trial.contrasts[0].verdict == "worse"
            ):
                return Found(subset, trial.stage, trial.contrasts[0], False)
            self._confirm(subset, minimal=False)
        return None

    def _confirm(self, subset: Subset, *, minimal: bool) -> None:
        """One more round against no change at all, and against the set without each member."""
        if not self._can_launch(subset):
            return
        if subset not in self._trials:
            smaller = [
                subset - {member} for member in sorted(subset) if minimal and len(subset) > 1
            ]
            controls = [NONE, *filter(self._can_launch, smaller)]
            arms = [NONE, subset, *controls[1:]]
            # Each further suspect gets less of the error rate; the shares sum to one.
            attempt = len(self._trials)
            alpha = ALPHA * (0.7 if attempt == 0 else 0.3 / (attempt * (attempt + 1)))
            self._trials[subset] = _Confirmation(
                self.rounds.stage("confirm", *map(self.target, arms)), controls, alpha
            )
        trial = self._trials[subset]
        shown = [one.verdict == "worse" for one in trial.contrasts] or [False] * len(trial.controls)
        shown[0] = shown[0] and self._makes_most(trial.contrasts[0])
        pending = [
            control for control, done in zip(trial.controls, shown, strict=True) if not done
        ] or [NONE]
        played = self._play(trial.stage, trial.played, [subset, *pending])
        self._learn(played, [(control, subset) for control in pending])
        trial.take(played, self.scale)
        seconds = sum(launch.seconds for launch in trial.launches) / trial.played
        is_hopeless = any(not one.open and one.verdict != "worse" for one in trial.contrasts)
        is_hopeless |= trial.contrasts[0].is_below(_MOST_OF_IT * self.size, ALPHA)
        is_spent = trial.played >= self.rounds.budget.rounds_for(seconds, promising=True)
        if is_spent and minimal and not is_hopeless and trial.contrasts[0].verdict == "worse":
            trial.is_spent = True
        elif (is_hopeless or is_spent) and not self._is_shown(subset):
            self._refuted.add(subset)

    def _is_shown(self, subset: Subset) -> bool:
        trial = self._trials.get(subset)
        if not (
            trial and trial.contrasts and all(one.verdict == "worse" for one in trial.contrasts)
        ):
            return False
        return self._makes_most(trial.contrasts[0])

    def _makes_most(self, proof: Contrast) -> bool:
        """By the estimate alone, one of two equal parts would often pass for the whole."""
        is_over_half = exceeds(proof.differences, self.size / 2, _HALF_PASSES, proof.pairs.spread)
        return is_over_half and proof.estimate > _MOST_OF_IT * self.size

    def _most_telling(
        self, belief: SetBelief, chance: random.Random
    ) -> tuple[Subset, Subset] | None:
        """The two subsets about whose difference the hypotheses disagree most, for their cost."""
        chances, items = belief.chances(), range(len(self.weights))
        likeliest = ranked(chances).tolist()
        leaders = [*belief.answers()][:3]
        proposals = [
            *leaders,
            *(leader - {member} for leader in leaders for member in sorted(leader)[:4]),
        ]
        proposals += [
            frozenset(likeliest[: math.ceil(len(items) * part)])
            for part in (0.125, 0.25, 0.5, 0.75, 1)
        ]
        for number in range(_PROPOSALS):
            drawn = frozenset(
                item
                for item in items
                if chances[item] > 0.9 or chance.random() < (0.5, 0.7, 0.85)[number % 3]
            )
            proposals += [drawn, frozenset(items) - drawn]
        pool = [
            one for one in dict.fromkeys([*self._usable, *proposals]) if self._usable.get(one, True)
        ]
        shares = belief.shares(pool)
        centred = shares - belief.mass @ shares
        covariance = centred.T @ (belief.mass[:, None] * centred)
        variance = np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance
        is_new = np.array([subset not in self._usable for subset in pool], float)
        launches = 2 + 8 * (belief.noise / self.size) ** 2  # that it takes to tell two levels apart
        works = np.array(self._chances_to_work(pool))
        gain = (
            np.minimum(variance, 0.25 + variance / 4)
            * np.outer(works, works)
            / (launches + self.cost() * np.add.outer(is_new, is_new))
        )
        first, second = np.unravel_index(ranked(gain)[0], gain.shape)
        return (pool[int(first)], pool[int(second)]) if gain.max() > 1e-9 else None

    def _chances_to_work(self, pool: Sequence[Subset]) -> list[float]:
        """A change may need others. It is a risk without all that it has ever worked with."""
        working = [subset for subset, usable in self._usable.items() if usable]
        failed = [subset for subset, usable in self._usable.items() if not usable]
        risks = []
        for item in NONE.union(*failed):
            along = [subset for subset in working if item in subset]
            needs = along[0].intersection(*along) if along else frozenset([-1])
            risks.append((item, needs, sum(item in one and not needs <= one for one in failed)))
        strikes = (
            max(
                (times for item, needs, times in risks if item in one and not needs <= one),
                default=0,
            )
            for one in pool
        )
        return [
            1 if one in self._usable else 0.5**times
            for one, times in zip(pool, strikes, strict=True)
        ]

    def _can_launch(self, subset: Subset) -> bool:
        self.rounds.lab.prepare([target := self.target(subset)])
        self._usable[subset] = self.rounds.lab.testable(target)
        return self._usable[subset]

    def _play(self, stage: Stage, number: int, subsets: Sequence[Subset]) -> list[Launch]:
        turns, targets = (
            range(number * self.scale.batch, (number + 1) * self.scale.batch),
            [*map(self.target, subsets)],
        )
        played = [launch for turn in turns for launch in self.rounds.play(stage, turn, targets, 0)]
        self._seconds += sum(launch.seconds for launch in played)
        for subset in subsets:
            self._can_launch(subset)
        return played

    def _learn(self, played: Sequence[Launch], pairs: Sequence[tuple[Subset, Subset]]) -> None:
        for first, second in pairs:
            sides = (
                {one.round: one for one in played if one.target == self.target(side)}
                for side in (first, second)
            )
            for rise in self.scale.pairs(*sides).differences:
                self._pairs.append(
                    Pair(first, second, float(np.clip(rise, -2 * self.size, 2 * self.size)))
                )

    def _unusable(self) -> set[Subset]:
        return {subset for subset, usable in self._usable.items() if not usable} | self._refuted

    def _belief(self) -> SetBelief:
        weights, noise = np.array(self.weights, float), self._noise or self.size / 1.2
        belief = SetBelief(self._pairs, weights, self.size, self.nothing, self._unusable(), noise)
        self._noise = (belief.noise + 3 * noise) / 4
        return belief


@dataclass
class _Confirmation:
    stage: Stage  # between no change, the subset, and the subset without each member
    controls: list[Subset]
    alpha: float
    launches: list[Launch] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)
    played: int = 0
    is_spent: bool = False  # the subset makes a change, and the rounds ran out before the rest

    def take(self, played: Sequence[Launch], scale: Scale) -> None:
        """A test that has succeeded stays so, and its control is launched no more."""
        self.launches += played
        self.played += 1
        none, chosen, *smaller = self.stage.between
        rounds = {
            target: {one.round: one for one in self.launches if one.target == target}
            for target in self.stage.between
        }
        self.contrasts = [
            Contrast(control, chosen, scale, self.alpha, rounds[control], rounds[chosen])
            for control in (none, *smaller)
        ]
