"""Where along a line of commits the step lies, and what to measure next.

A launch's level is the machine's drift (a random walk), plus the step if the commit has it, plus
heavy-tailed noise. Commits between two measured ones are alike to the data, so there is one
hypothesis for each gap, and the cost of an update hardly depends on the length of the line.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.special import entr, ndtri, softmax

from regbisect.stats.evidence import Floats

Gap = tuple[int, int]

SUSPECT = 0.3  # What has this much of the belief is worth fresh rounds.
TAIL = 4  # The noise has so many degrees of freedom.
CLEAREST = 3.5  # No launch is trusted to show the step at more than this many deviations.
_DRIFT = 0.03  # A step of the walk has this share of the noise's variance.
_WASTE = 3.0  # A build made on a wrong belief is lost, so building has to win by this factor.
_HOPELESS = 16  # After so many broken commits, the rest of a stretch counts as broken.


class Sample(NamedTuple):
    position: int
    level: float


@dataclass(frozen=True)
class _Fit:
    log_likelihood: Floats  # There is one for each shape.
    forecast: Floats  # The next launch has this level, for each measured position and shape.
    residuals: Floats  # The best shape leaves these residuals.


class Belief:
    """`prior[p]` is the weight of position `p` being the first with the step."""

    def __init__(self, samples: Sequence[Sample], prior: Floats, expected: float) -> None:
        self._prior = prior
        self._expected = expected
        self._measured, self._index = np.unique(
            [sample.position for sample in samples], return_inverse=True
        )
        self._levels = np.array([sample.level for sample in samples])
        self.gaps: list[Gap] = list(pairwise(self._measured.tolist()))
        self._steps = (self._measured[:, None] >= self._measured[None, 1:]).astype(float)
        self._gap_prior = np.diff(np.cumsum(prior)[self._measured])
        self._settle(samples)

    @property
    def leader(self) -> Gap:
        return self.gaps[int(np.argmax(self.mass))]

    @property
    def confidence(self) -> float:
        return float(self.mass.max())

    def chance(self, gap: Gap) -> float:
        return float(self.mass[self.gaps.index(gap)]) if gap in self.gaps else 0

    def by_position(self) -> Floats:
        first, last = self._measured[0] + 1, self._measured[-1] + 1
        density = np.repeat(self.mass / self._gap_prior, np.diff(self._measured))
        posterior = np.zeros(len(self._prior))
        posterior[first:last] = self._prior[first:last] * density
        return posterior

    def credible(self, share: float) -> Gap:
        """Measured positions that hold at least this share of the belief between them."""
        cumulative = np.cumsum(self.mass)
        first, last = np.searchsorted(cumulative, [(1 - share) / 2, (1 + share) / 2])
        return self.gaps[first][0], self.gaps[min(last, len(self.gaps) - 1)][1]

    def looks_gradual(self) -> bool:
        ramp = (self._measured - self._measured[0]) / np.ptp(self._measured)
        fit = self._fit(np.column_stack([self._steps, ramp]), np.append(self._gap_prior, 1))
        return bool(fit.log_likelihood[-1] > fit.log_likelihood[:-1].max())

    def best_relaunch(self) -> tuple[int, float]:
        """The measured position that would teach most, and how much, in nats."""
        forecast = self._best.forecast
        apart = (forecast[:, :, None] - forecast[:, None, :]) ** 2 / (4 * self._noise**2)
        gain = -(self.mass * np.log(np.exp(-apart) @ self.mass + 1e-300)).sum(-1)
        return int(self._measured[np.argmax(gain)]), float(gain.max())

    def best_build(self, broken: set[int], cost: float) -> tuple[int, float] | None:
        """The new position that would teach most, and how much for each launch's worth of time."""
        before = np.clip(np.cumsum(self.by_position()), 0, 1)
        gain = np.zeros(len(before))
        for old, new in self.gaps:
            if not is_closed((old, new), broken):
                split = before[old + 1 : new]
                chance = _chance_to_work((old, new), broken)
                gain[old + 1 : new] = (entr(split) + entr(1 - split) + 1e-9) * chance
        best = int(np.argmax(gain))
        if gain[best] == 0:
            return None
        launches = 1 + (2 * self._noise / self._expected) ** 2
        return best, float(entr(before[best]) + entr(1 - before[best])) / (_WASTE * cost + launches)

    def _settle(self, samples: Sequence[Sample]) -> None:
        """Fit by reweighting: a launch far from the fit counts for less on the next pass."""
        levels = defaultdict(list)
        for position, level in samples:
            levels[position].append(level)
        medians = np.array([median(levels[position]) for position in sorted(levels)])
        repeated = np.bincount(self._index)[self._index] > 1
        residuals = self._levels - medians[self._index]
        self._noise = self._spread(residuals[repeated])
        for _ in range(3):
            self._weights = (TAIL + 1) / (TAIL + (residuals / self._noise) ** 2)
            self._best = self._fit(self._steps, self._gap_prior)
            residuals = self._best.residuals
            self._noise = self._spread(residuals)
        self.mass = softmax(self._best.log_likelihood + np.log(self._gap_prior))

    def _spread(self, residuals: Floats) -> float:
        return max(deviation_of(residuals), self._expected / CLEAREST)

    def _fit(self, shapes: Floats, prior: Floats) -> _Fit:
        """Integrate out the walk and the step's size. The walk's precision is tridiagonal."""
        count = len(self._levels)
        weights = self._weights / self._noise**2
        stiffness = 1 / (_DRIFT * self._noise**2)
        bands = np.stack([np.full(count, -stiffness), weights + 2 * stiffness])
        bands[1, [0, -1]] -= stiffness
        columns = np.column_stack([self._levels, shapes[self._index]])
        smooth = solveh_banded(bands, weights[:, None] * columns, check_finite=False)
        rough = columns - smooth
        weighted = weights[:, None] * rough
        size_precision = (2 / self._expected) ** 2
        precision = (columns * weighted).sum(0)[1:] + size_precision
        size = (self._levels @ weighted[:, 1:] + self._expected * size_precision) / precision
        size = np.maximum(size, 0)
        log_likelihood = (size**2 * precision - np.log(precision)) / 2
        best = int(np.argmax(log_likelihood + np.log(prior)))
        return _Fit(
            log_likelihood,
            forecast=smooth[-1, 0] + size * (shapes - smooth[-1, 1:]),
            residuals=rough[:, 0] - size[best] * rough[:, 1 + best],
        )


def deviation_of(residuals: Floats) -> float:
    """The standard deviation of normal noise that has this median size. Outliers do not move it."""
    return float(median(np.abs(residuals).tolist()) / ndtri(3 / 4)) if len(residuals) else 0


def is_closed(gap: Gap, broken: set[int]) -> bool:
    """Whether nothing inside the gap is left to try."""
    old, new = gap
    inside = sum(old < position < new for position in broken)
    fenced = {old + 1, new - 1} <= broken
    return inside == new - old - 1 or (fenced and inside >= _HOPELESS)


def _chance_to_work(gap: Gap, broken: set[int]) -> Floats:
    """Breakage comes in stretches: the chance falls off from a working commit to a broken one."""
    old, new = gap
    inside = sorted(position for position in broken if old < position < new)
    positions = np.arange(old + 1, new)
    chance = np.interp(positions, [old, *inside, new], [1, *[0] * len(inside), 1]) ** 2
    return np.where(np.isin(positions, inside), 0, chance + 1e-3)
