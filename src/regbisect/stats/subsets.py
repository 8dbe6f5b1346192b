"""Which of several changes make a difference, and which subsets of them to launch next.

A hypothesis names a set and how its members act: only together, each adding its share, or any one
alone. Sets grow by one member at a time from the likeliest smaller ones, so that they stay few.
"""

import math
import random
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from regbisect.stats.belief import CLEAREST, TAIL, deviation_of
from regbisect.stats.evidence import Floats

Subset = frozenset[int]
Masks = NDArray[np.bool]
NONE: Subset = frozenset()
_TOGETHER, _ADDING, _ANY = range(3)
_WAYS = (0.6, 0.3, 0.1)  # The three ways to act have these prior chances.
_ONE_MORE = 0.35  # A set has these odds against one that is a member smaller.
_BEAM = 24  # So many single changes grow into pairs, and a third as many larger sets grow on.
_FAR_BEHIND = 2  # Sets stop growing once they trail the smaller ones by this log likelihood.
_DRAWN = (0.5, 0.7, 0.85) * 4  # Each random proposal holds about one of these shares.


@dataclass(frozen=True)
class Pair:
    """`rise` is the second's level less the first's, in one round."""

    first: Subset
    second: Subset
    rise: float


class SetBelief:
    """`nothing` is the prior chance that no change matters. `noise` is an earlier guess."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        weights: Floats,
        size: float,
        nothing: float,
        unusable: Collection[Subset],
        noise: float,
    ) -> None:
        self.size = size
        self.noise = noise
        self._weights = weights / weights.sum()
        self._unusable = {mask.tobytes() for mask in self._masks(list(unusable))}
        self._rises = np.array([pair.rise for pair in pairs])
        sides = [side for pair in pairs for side in (pair.first, pair.second)]
        tested = {subset: index for index, subset in enumerate(dict.fromkeys(sides))}
        self._tested = self._masks(list(tested))
        self._sides = np.array([tested[side] for side in sides], int)
        self._grow(nothing)
        if len(pairs) >= TAIL:
            best = self._predicted(self._members, self._ways)[_ranked(self.mass)[0]]
            self.noise = max(size / CLEAREST, deviation_of(self._rises - size * best))

    def answers(self) -> dict[Subset, float]:
        """The chance of each set to be the answer. The likeliest comes first."""
        masses: dict[Subset, float] = {}
        for index in _ranked(self.mass)[: 2 * _BEAM]:
            answer = _answer(self._members[index], self._ways[index])
            masses[answer] = masses.get(answer, 0) + float(self.mass[index])
        answers = list(masses.items())
        return dict(answers[index] for index in _ranked(np.array(list(masses.values()))))

    def shares(self, subsets: Sequence[Subset]) -> Floats:
        """How much of the whole change each subset makes, under each hypothesis."""
        return _shares(self._members, self._ways, self._masks(subsets))

    def chances(self) -> Floats:
        """The chance that each change is a member."""
        return np.asarray(self.mass @ self._members)

    def _grow(self, nothing: float) -> None:
        changes = len(self._weights)
        members, ways = np.zeros((1, changes), bool), np.array([_ANY])
        # Even an impossible "nothing" must have some chance, for when every set has failed.
        prior = math.log(max(nothing, sys.float_info.min))
        layers = [(members, ways, self._fit(members, ways) + prior)]
        members, ways = np.eye(changes, dtype=bool), np.full(changes, _TOGETHER)
        for size in count(1):
            scores = self._fit(members, ways) + self._prior(members, ways, size)
            scores += math.log(1 - nothing)
            best = max(float(layer[2].max()) for layer in layers)
            layers.append((members, ways, np.where(self._barred(members, ways), -np.inf, scores)))
            # Pairs that act only together leave no trace in either member's own score.
            if size == changes or (size > 1 and scores.max() < best - _FAR_BEHIND):
                break
            members, ways = _one_larger(members, scores, size)
        self._members, self._ways, scores = map(np.concatenate, zip(*layers, strict=True))
        self.mass = softmax(scores)

    def _prior(self, members: Masks, ways: NDArray[np.int64], size: int) -> Floats:
        prior = members @ np.log(self._weights) + math.lgamma(size + 1)
        if size > 1:
            prior += (size - 1) * math.log(_ONE_MORE) + np.log(_WAYS)[ways]
        return np.asarray(prior)

    def _barred(self, members: Masks, ways: NDArray[np.int64]) -> list[bool]:
        is_first = members.cumsum(1) == 1
        answers = members & ((ways != _ANY)[:, None] | is_first)
        return [answer.tobytes() in self._unusable for answer in answers]

    def _fit(self, members: Masks, ways: NDArray[np.int64]) -> Floats:
        misses = (self._rises - self.size * self._predicted(members, ways)) / self.noise
        return np.asarray(-(TAIL + 1) / 2 * np.log1p(misses**2 / TAIL).sum(1))

    def _predicted(self, members: Masks, ways: NDArray[np.int64]) -> Floats:
        shares = _shares(members, ways, self._tested)
        return np.asarray(shares[:, self._sides[1::2]] - shares[:, self._sides[::2]])

    def _masks(self, subsets: Sequence[Subset]) -> Masks:
        masks = np.zeros((len(subsets), len(self._weights)), bool)
        for mask, subset in zip(masks, subsets, strict=True):
            mask[list(subset)] = True
        return masks


def most_telling(
    belief: SetBelief, usable: Mapping[Subset, bool], cost: float, chance: random.Random
) -> tuple[Subset, Subset] | None:
    """The two subsets about whose difference the hypotheses disagree most, for their cost.

    `usable` says which of the subsets so far could be launched. A new one costs `cost` launches.
    """
    proposals = dict.fromkeys([*usable, *_proposals(belief, chance)])
    pool = [subset for subset in proposals if usable.get(subset, True)]
    shares = belief.shares(pool)
    centred = shares - belief.mass @ shares
    covariance = centred.T @ (belief.mass[:, None] * centred)
    variance = np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance
    # A difference that may go either way varies four times as much, but tells only twice as much.
    disagreement = np.minimum(variance, (1 + variance) / 4)
    is_new = np.array([subset not in usable for subset in pool], float)
    to_tell_apart = 2 * (1 + (2 * belief.noise / belief.size) ** 2)
    launches = to_tell_apart + cost * np.add.outer(is_new, is_new)
    works = _chances_to_work(pool, usable)
    gain = disagreement * np.outer(works, works) / launches
    if np.isclose(gain.max(), 0):
        return None
    first, second = np.unravel_index(_ranked(gain)[0], gain.shape)
    return pool[int(first)], pool[int(second)]


def _proposals(belief: SetBelief, chance: random.Random) -> list[Subset]:
    chances = belief.chances()
    changes = frozenset(range(len(chances)))
    leader = next(iter(belief.answers()))
    proposals = [leader, *(leader - {member} for member in sorted(leader))]
    likeliest = _ranked(chances).tolist()
    while likeliest:
        proposals.append(frozenset(likeliest))
        likeliest = likeliest[: len(likeliest) // 2]
    for share in _DRAWN:
        drawn = frozenset(
            change for change in sorted(changes) if chance.random() < max(share, chances[change])
        )
        proposals += [drawn, changes - drawn]
    return proposals


def _chances_to_work(pool: Sequence[Subset], usable: Mapping[Subset, bool]) -> list[float]:
    """A subset probably fails to build if it omits changes that every successful build had."""
    working = [subset for subset in usable if usable[subset]]
    failed = [subset for subset in usable if not usable[subset]]

    def is_risky(change: int, subset: Subset) -> bool:
        return change in subset and not (change in needs and needs[change] <= subset)

    needs: dict[int, Subset] = {}
    for subset in working:
        for change in subset:
            needs[change] = needs.get(change, subset) & subset
    failures = {
        change: sum(is_risky(change, subset) for subset in failed) for change in NONE.union(*failed)
    }
    chances = []
    for subset in pool:
        risks = [failures[change] for change in failures if is_risky(change, subset)]
        chances.append(1 if subset in usable else 2 ** -max(risks, default=0))
    return chances


def _one_larger(members: Masks, scores: Floats, size: int) -> tuple[Masks, NDArray[np.int64]]:
    changes = members.shape[1]
    kept = members[_ranked(scores)[: _BEAM if size == 1 else _BEAM // 3]]
    grown = (kept[:, None, :] | np.eye(changes, dtype=bool)).reshape(-1, changes)
    distinct = {mask.tobytes(): mask for mask in grown[grown.sum(1) > size]}
    larger = np.array(list(distinct.values()))
    ways = (_TOGETHER, _ADDING, _ANY) if size == 1 else (_TOGETHER, _ADDING)
    return np.tile(larger, (len(ways), 1)), np.repeat(ways, len(larger))


def _ranked(values: Floats) -> NDArray[np.intp]:
    """Indices, with the largest value first.

    Ties are common, and must not go by the last bits of a sum, which differ with the processor and
    its threads: `resume` has to make the same choices.
    """
    return np.argsort(-values.astype(np.float32), axis=None, kind="stable")


def _answer(members: Masks, way: int) -> Subset:
    """Of members that each suffice, the first is an answer."""
    changes = np.flatnonzero(members).tolist()
    return frozenset(changes[:1] if way == _ANY else changes)


def _shares(members: Masks, ways: NDArray[np.int64], subsets: Masks) -> Floats:
    present = (members.astype(float) @ subsets.T) / np.maximum(1, members.sum(1))[:, None]
    way = ways[:, None]
    shares = np.select([way == _ADDING, way == _ANY], [present, present > 0], present == 1)
    return np.asarray(shares)
