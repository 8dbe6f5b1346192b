"""Which of several changes make a difference, from pairs of launches on subsets of them.

A hypothesis names a set and how its members act: only together, each adding its share, or any one
alone. Sets grow by one member at a time from the likeliest smaller ones, so that they stay few.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from regbisect.stats.evidence import Floats

Subset = frozenset[int]
Masks = NDArray[np.bool]
_TOGETHER, _ADDING, _ANY = range(3)
_WAYS = np.log([0.6, 0.3, 0.1])
_ONE_MORE = 0.35  # the odds of a set against one that is a member smaller
_BEAM = 24
_TAIL = 4  # degrees of freedom of the noise
_CLEAREST = 3  # no pair is trusted to show the change at more than this many deviations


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
        self._weights, self._size = weights / weights.sum(), size
        self._unusable = {mask.tobytes() for mask in self._masks([*unusable])}
        self._rises = np.array([pair.rise for pair in pairs])
        sides = [side for pair in pairs for side in (pair.first, pair.second)]
        tested = {subset: at for at, subset in enumerate(dict.fromkeys(sides))}
        self._tested, self._sides = (
            self._masks([*tested]),
            np.array([tested[side] for side in sides], int),
        )
        self.noise = noise
        self._grow(nothing)
        if len(pairs) >= 4:
            best = self._predicted(self._members, self._ways)[ranked(self.mass)[0]]
            residuals = self._rises - size * best
            self.noise = max(size / _CLEAREST, 1.35 * float(np.median(np.abs(residuals))))

    def answers(self) -> dict[Subset, float]:
        """The likeliest first."""
        found: dict[Subset, float] = {}
        for at in ranked(self.mass)[:40]:
            answer = _answer(self._members[at], self._ways[at])
            found[answer] = found.get(answer, 0) + float(self.mass[at])
        items = [*found.items()]
        return dict(items[at] for at in ranked(np.array([*found.values()])))

    def shares(self, subsets: Sequence[Subset]) -> Floats:
        """Of the whole change, for each hypothesis and subset."""
        return _shares(self._members, self._ways, self._masks(subsets))

    def chances(self) -> Floats:
        """That each change is a member."""
        return np.asarray(self.mass @ self._members)

    def _grow(self, nothing: float) -> None:
        items = len(self._weights)
        empty = np.zeros((1, items), bool)
        layers = [
            (
                empty,
                np.array([_ANY]),
                self._fit(empty, np.array([_ANY])) + math.log(nothing or 1e-300),
            )
        ]
        members, ways = np.eye(items, dtype=bool), np.full(items, _TOGETHER)
        for size in count(1):
            prior = (
                members @ np.log(self._weights)
                + math.lgamma(size + 1)
                + (size - 1) * math.log(_ONE_MORE)
            )
            scores = (
                self._fit(members, ways) + prior + _WAYS[ways] * (size > 1) + math.log(1 - nothing)
            )
            answers = members & ((ways != _ANY)[:, None] | (members.cumsum(1) == 1))
            barred = [answer.tobytes() in self._unusable for answer in answers]
            layers.append((members, ways, np.where(barred, -np.inf, scores)))
            best = max(float(layer[2].max()) for layer in layers[:-1])
            # Pairs that act only together leave no trace in either member's own score.
            if size == items or (size > 1 and scores.max() < best - 2):
                break
            kept = members[ranked(scores)[: _BEAM if size == 1 else _BEAM // 3]]
            larger = (kept[:, None, :] | np.eye(items, dtype=bool)).reshape(-1, items)
            larger = np.array(
                [*{one.tobytes(): one for one in larger[larger.sum(1) > size]}.values()]
            )
            kinds = (_TOGETHER, _ADDING, _ANY) if size == 1 else (_TOGETHER, _ADDING)
            members, ways = np.tile(larger, (len(kinds), 1)), np.repeat(kinds, len(larger))
        self._members, self._ways, scores = (
            np.concatenate(part) for part in zip(*layers, strict=True)
        )
        self.mass = softmax(scores)

    def _fit(self, members: Masks, ways: NDArray[np.int64]) -> Floats:
        misses = (self._rises - self._size * self._predicted(members, ways)) / self.noise
        return np.asarray(-(_TAIL + 1) / 2 * np.log1p(misses**2 / _TAIL).sum(1))

    def _predicted(self, members: Masks, ways: NDArray[np.int64]) -> Floats:
        shares = _shares(members, ways, self._tested)
        return np.asarray(shares[:, self._sides[1::2]] - shares[:, self._sides[::2]])

    def _masks(self, subsets: Sequence[Subset]) -> Masks:
        masks = np.zeros((len(subsets), len(self._weights)), bool)
        for mask, subset in zip(masks, subsets, strict=True):
            mask[[*subset]] = True
        return masks


def ranked(values: Floats) -> NDArray[np.intp]:
    """Indices, the largest value first. Ties are common, and must not go by the last bits of a
    sum, which differ with the processor and its threads: `resume` has to make the same choices.
    """
    return np.argsort(-values.astype(np.float32), axis=None, kind="stable")


def _answer(members: Masks, way: int) -> Subset:
    """Of members that each suffice, the first is an answer."""
    return frozenset(np.flatnonzero(members)[: 1 if way == _ANY else None].tolist())


def _shares(members: Masks, ways: NDArray[np.int64], subsets: Masks) -> Floats:
    present = (members.astype(float) @ subsets.T) / np.maximum(1, members.sum(1))[:, None]
    way = ways[:, None]
    return np.asarray(
        np.where(way == _ADDING, present, np.where(way == _ANY, present > 0, present == 1))
    )
