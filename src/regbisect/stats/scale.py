"""Turns launches into numbers on one scale, where higher is worse and differences add up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from regbisect.domain.launch import Launch, Outcome, typical
from regbisect.domain.metrics import GOODPUT, GPU_ONSET, LOST, Metric, percentile_of
from regbisect.stats.evidence import Floats

ByRound = Mapping[int, Launch]
_MUCH_LESS = 0.75  # of the other side's tokens


@dataclass(frozen=True)
class Pairs:
    """Two targets' rounds. A difference is new minus old."""

    differences: Floats
    spread: float | None  # see `evidence`; None after a timeout
    shortfalls: tuple[int, int]  # rounds in which the old side, and the new, did less
    wary: Floats  # the differences, with each shortfall of the new side as the worst value


@dataclass(frozen=True)
class Scale:
    metric: Metric
    request: str | None
    relative: bool  # levels are logarithms, so a difference is a ratio
    margin: float
    direction: int = 1  # -1 looks for improvements
    batch: int = 1  # the worst of this many launches is one sample

    @classmethod
    def fit(
        cls,
        metric: Metric,
        margin: float,
        sides: Iterable[Iterable[Outcome]],
        request: str | None = None,
    ) -> "Scale":
        """`sides` holds each target's outcomes."""
        by_side = [[one for one in side if metric.name in one.values] for side in sides]
        measured = [outcome for side in by_side for outcome in side]
        if metric.absolute_margin is not None:
            limits = [metric.absolute_margin]
            # One launch in which the probe stalled must not widen the margin for all.
            limits += [
                median(outcome.gauges.get("gpu_resolution_ms", 0) for outcome in side)
                for side in by_side
                if side and metric.name == GPU_ONSET
            ]
            return cls(metric, request, False, max(limits))
        values = [outcome.values[metric.name] for outcome in measured]
        strays = all(any(one.values[metric.name] for one in side) for side in by_side if side)
        strays &= metric.name != GOODPUT or 0 not in values
        if min(values, default=0) >= 0 and strays and 3 * values.count(0) <= len(values):
            return cls(metric, request, True, math.log1p(margin))
        return cls(
            metric,
            request,
            False,
            margin * median([abs(value) for value in values if value] or [1]),
        )

    def reversed(self) -> "Scale":
        return replace(self, direction=-self.direction)

    def batched(self, rate: float) -> "Scale":
        """So that nine samples in ten show a stall that comes at this rate."""
        return replace(self, batch=math.ceil(math.log(0.1) / math.log(1 - min(rate, 0.6))))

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
        """Infinite after a timeout, and NaN where there is no sample."""
        if outcome.timed_out in self.metric.timeouts:
            return self.direction * math.inf
        value = self.value(outcome)
        return self._level(None if outcome.failure and self.metric.name != LOST else value)

    def natural(self, level: float) -> float:
        """A level as a value, or a difference of levels as a ratio or a difference."""
        return math.exp(min(self.sign * level, 700)) if self.relative else self.sign * level

    @property
    def timeout_size(self) -> float:
        """How much worse than its control a timeout counts, unless real differences are larger."""
        return max(math.log(4), 4 * self.margin) if self.relative else 20 * self.margin

    def samples(self, launches: Iterable[Launch]) -> list[tuple[Launch, float]]:
        """Each full batch's last launch, and its level."""
        if self.batch == 1:
            return [(launch, self.level(launch.outcome)) for launch in launches]
        batches = defaultdict(list)
        for launch in launches:
            batches[launch.stage, launch.target, launch.round // self.batch].append(launch)
        full = (batch for batch in batches.values() if len(batch) == self.batch)
        return [
            (batch[-1], self._worst([self.level(one.outcome) for one in batch])) for batch in full
        ]

    def pairs(self, old: ByRound, new: ByRound) -> Pairs:
        paired = (n for n in old if n in new and old[n].machine == new[n].machine)
        rounds = [(old[n].outcome, new[n].outcome) for n in paired]
        levels = np.array([self._on_common_ground(*sides) for sides in rounds]).reshape(-1, 2)
        short = np.array([(self._did_less(a, b), self._did_less(b, a)) for a, b in rounds], bool)
        short = short.reshape(-1, 2) | (np.isnan(levels) & ~np.isnan(levels[:, ::-1]))
        if self.batch > 1:
            whole = len(levels) // self.batch * self.batch
            batches = levels[:whole].reshape(-1, self.batch, 2)
            levels = self.direction * np.fmax.reduce(self.direction * batches, axis=1)
            short = short[:whole].reshape(-1, self.batch, 2).mean(axis=1) > 0.5
        with np.errstate(invalid="ignore"):  # both timed out
            raw, sums = levels[:, 1] - levels[:, 0], levels.sum(axis=1)
        limit = np.abs(raw[np.isfinite(raw)]).max(initial=self.timeout_size)
        raw, sums = np.clip(raw, -limit, limit), sums[~np.isnan(raw)]
        wary = np.where(short[:, 1], self.direction * limit, raw)
        spread = float(np.var(sums) * len(sums)) if len(sums) and np.isfinite(sums).all() else None
        counts = int(short[:, 0].sum()), int(short[:, 1].sum())
        return Pairs(raw[~np.isnan(raw)], spread, counts, wary[~np.isnan(wary)])

    def _level(self, value: float | None) -> float:
        if value is None or (self.relative and value <= 0):
            return math.nan
        return self.sign * (math.log(value) if self.relative else value)

    def _worst(self, levels: list[float]) -> float:
        return self.direction * float(np.fmax.reduce(self.direction * np.array(levels)))

    def _on_common_ground(self, old: Outcome, new: Outcome) -> tuple[float, float]:
        """Both levels, over the requests that both answered."""
        name, unequal = self.metric.name, old.empties ^ new.empties
        if old.failure or new.failure or not unequal or not self.metric.per_request:
            return self.level(old), self.level(new)
        common = [
            (first.values[name], second.values[name])
            for at, (first, second) in enumerate(zip(old.timings, new.timings, strict=False))
            if at not in unequal and self.request in (None, first.request)
            if name in first.values and name in second.values
        ]
        before, after = [typical(name, side) for side in zip(*common, strict=True)] or (None, None)
        return self._level(before), self._level(after)

    def _did_less(self, one: Outcome, other: Outcome) -> bool:
        if self.metric.name == LOST:
            return False
        if one.failure or other.failure:
            return not other.failure and one.timed_out not in self.metric.timeouts
        if len(one.timings) < len(other.timings):  # a command printed fewer lines
            return True
        if (one.tokens, one.empties) == (other.tokens, other.empties):
            return False
        # Shorter prompts make every time shorter, and shorter replies the time to their end.
        name = (percentile_of(self.metric.name) or [self.metric.name])[0]
        counted = {GPU_ONSET: 1, "ttft": 1, "time_to_answer": 1, "latency": 2, GOODPUT: 2}.get(
            name, 0
        )
        tokens = zip(one.tokens[:counted], other.tokens, strict=False)
        return one.lost > other.lost or any(0 < own < _MUCH_LESS * theirs for own, theirs in tokens)
