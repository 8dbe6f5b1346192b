"""Turns launches into numbers on one scale, where higher is worse and differences add up."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from regbisect.domain.launch import Launch, Outcome, typical
from regbisect.domain.metrics import GOODPUT, GPU_ONSET, LOST, Metric
from regbisect.stats.evidence import Floats

ByRound = Mapping[int, Launch]
_MISSED = 0.1  # This share of the batches may miss a stall.
_TIMEOUT_MARGINS = 30  # A timeout counts as so many margins worse, or 4.3× by default.
_LARGEST_LEVEL = math.log(sys.float_info.max)
STILL_CACHED = 0.1  # A load is warm if more of the model than this stayed in the page cache.


@dataclass(frozen=True)
class Pairs:
    """Two targets' rounds. A difference is new minus old."""

    differences: Floats
    spread: float | None  # See `evidence`. It is None after a timeout.
    shortfalls: tuple[int, int]  # In so many rounds the old side, and the new, did less.
    wary: Floats  # In these differences, each shortfall of the new side is the worst value.


@dataclass(frozen=True)
class Scale:
    metric: Metric
    request: str | None
    relative: bool  # Levels are logarithms, so a difference is a ratio.
    margin: float
    direction: int = 1  # With -1, an improvement is a rise.
    batch: int = 1  # The worst of this many launches is one sample.
    is_rough: bool = False  # The metric cannot be measured well here, and another metric can.
    is_void: bool = False  # The launches did not measure what the metric stands for.

    @classmethod
    def fit(
        cls,
        metric: Metric,
        margin: float,
        sides: Iterable[Iterable[Outcome]],
        request: str | None = None,
    ) -> "Scale":
        """`sides` holds each target's outcomes."""
        name = metric.name
        measured = [[outcome for outcome in side if name in outcome.values] for side in sides]
        measured = [side for side in measured if side]
        if metric.absolute_margin is not None:
            resolutions = map(_probe_resolution, measured) if name == GPU_ONSET else ()
            return cls(metric, request, False, max([metric.absolute_margin, *resolutions]))
        values = [[outcome.values[name] for outcome in side] for side in measured]
        if _has_ratios(name, values):
            is_void = name == "load" and any(map(_is_warm, measured))
            return cls(metric, request, True, math.log1p(margin), is_void=is_void)
        sizes = [abs(value) for side in values for value in side if value]
        return cls(metric, request, False, margin * median(sizes or [1]))

    def reversed(self) -> "Scale":
        return replace(self, direction=-self.direction)

    def batched(self, rate: float) -> "Scale":
        """Most samples then show a stall that comes at this rate. An even batch is balanced."""
        launches = math.log(_MISSED) / math.log(1 - rate)
        return replace(self, batch=2 * math.ceil(launches / 2))

    @property
    def sign(self) -> int:
        return -self.direction if self.metric.higher_is_better else self.direction

    def value(self, outcome: Outcome) -> float | None:
        if self.metric.name == LOST:
            return outcome.lost
        if self.request is None:
            return outcome.values.get(self.metric.name)
        return outcome.by_request.get(self.metric.name, {}).get(self.request)

    def level(self, outcome: Outcome) -> float:
        """A level is infinite after a timeout, and NaN where there is no sample."""
        if outcome.timed_out in self.metric.timeouts:
            return self.direction * math.inf
        if outcome.failure and self.metric.name != LOST:
            return math.nan
        return self._level(self.value(outcome))

    def natural(self, level: float) -> float:
        """A level as a value, or a difference of levels as a ratio or a difference."""
        if self.relative:
            return math.exp(min(self.sign * level, _LARGEST_LEVEL))
        return self.sign * level

    @property
    def timeout_size(self) -> float:
        """How much worse than its control a timeout counts, unless real differences are larger."""
        return _TIMEOUT_MARGINS * self.margin

    def samples(self, launches: Iterable[Launch]) -> list[tuple[Launch, float]]:
        """Each full batch's last launch, and its level."""
        if self.batch == 1:
            return [(launch, self.level(launch.outcome)) for launch in launches]
        batches = defaultdict(list)
        for launch in launches:
            batches[launch.stage, launch.target, launch.round // self.batch].append(launch)
        samples = []
        for batch in batches.values():
            if len(batch) == self.batch:
                levels = np.array([self.level(launch.outcome) for launch in batch])
                samples.append((batch[-1], float(self._worst(levels, axis=0))))
        return samples

    def pairs(self, old: ByRound, new: ByRound) -> Pairs:
        levels, did_less = self._rounds(old, new)
        with np.errstate(invalid="ignore"):  # Both sides may have timed out.
            differences = levels[:, 1] - levels[:, 0]
            sums = levels.sum(axis=1)
        is_paired = ~np.isnan(differences)
        limit = np.abs(differences[np.isfinite(differences)]).max(initial=self.timeout_size)
        differences = np.clip(differences, -limit, limit)
        wary = np.where(did_less[:, 1], self.direction * limit, differences)
        sums = sums[is_paired]
        spread = float(np.var(sums) * len(sums)) if len(sums) and np.isfinite(sums).all() else None
        shortfalls = int(did_less[:, 0].sum()), int(did_less[:, 1].sum())
        return Pairs(differences[is_paired], spread, shortfalls, wary[~np.isnan(wary)])

    def _rounds(self, old: ByRound, new: ByRound) -> tuple[Floats, np.ndarray]:
        """For each sample and side: its level, and whether it did less than the other side."""
        rounds = paired(old, new)
        levels = np.array([self._on_common_ground(*sides) for sides in rounds]).reshape(-1, 2)
        less = [(self._did_less(*sides), self._did_less(*sides[::-1])) for sides in rounds]
        is_alone_without_value = np.isnan(levels) & ~np.isnan(levels[:, ::-1])
        did_less = np.array(less, bool).reshape(-1, 2) | is_alone_without_value
        if self.batch == 1:
            return levels, did_less
        whole = len(levels) // self.batch * self.batch
        levels = self._worst(levels[:whole].reshape(-1, self.batch, 2), axis=1)
        mostly_did_less = 2 * did_less[:whole].reshape(-1, self.batch, 2).sum(axis=1) > self.batch
        return levels, mostly_did_less

    def _level(self, value: float | None) -> float:
        if value is None or (self.relative and value <= 0):
            return math.nan
        return self.sign * (math.log(value) if self.relative else value)

    def _worst(self, levels: Floats, axis: int) -> Floats:
        return np.asarray(self.direction * np.fmax.reduce(self.direction * levels, axis=axis))

    def _on_common_ground(self, old: Outcome, new: Outcome) -> tuple[float, float]:
        """Both levels, over the requests that both answered."""
        name, unequal = self.metric.name, old.empties ^ new.empties
        if old.failure or new.failure or not unequal or not self.metric.per_request:
            return self.level(old), self.level(new)
        common = [
            (first.values[name], second.values[name])
            for index, (first, second) in enumerate(zip(old.timings, new.timings, strict=False))
            if index not in unequal and self.request in (None, first.request)
            if name in first.values and name in second.values
        ]
        if not common:
            return math.nan, math.nan
        before, after = zip(*common, strict=True)
        return self._level(typical(name, before)), self._level(typical(name, after))

    def _did_less(self, own: Outcome, other: Outcome) -> bool:
        if self.metric.name == LOST or other.failure:
            return False
        if own.failure:
            return own.timed_out not in self.metric.timeouts
        if max(1, len(own.timings)) < len(other.timings):  # A command printed fewer lines.
            return True
        return own.lost > other.lost


def paired(old: ByRound, new: ByRound) -> list[tuple[Outcome, Outcome]]:
    """The outcomes of each round that both sides played on one machine."""
    return [
        (old[number].outcome, new[number].outcome)
        for number in old
        if number in new and old[number].machine == new[number].machine
    ]


def _is_warm(outcomes: Sequence[Outcome]) -> bool:
    """Whether launches that were to load the model from disk found it in the page cache."""
    return median(outcome.gauges.get("still_cached", 0) for outcome in outcomes) > STILL_CACHED


def _probe_resolution(outcomes: Sequence[Outcome]) -> float:
    """The median keeps one launch in which the probe stalled from widening the margin for all."""
    return median(outcome.gauges.get("gpu_resolution_ms", 0) for outcome in outcomes)


def _has_ratios(name: str, sides: Sequence[Sequence[float]]) -> bool:
    """Whether the values are positive, but for stray zeros that are no measurement."""
    values = [value for side in sides for value in side]
    if min(values, default=0) < 0 or not all(map(any, sides)):
        return False
    zeros = values.count(0)
    return not zeros if name == GOODPUT else 3 * zeros <= len(values)
