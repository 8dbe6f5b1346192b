"""Turns launches into numbers on one scale, where higher is worse and differences add up."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.metrics import GPU_ONSET, Metric
from regbisect.stats.evidence import Floats

ByRound = Mapping[int, Launch]


@dataclass(frozen=True)
class Scale:
    metric: Metric
    request: str | None
    relative: bool  # levels are logarithms, so a difference is a ratio
    margin: float
    direction: int = 1  # -1 looks for improvements

    @classmethod
    def fit(
        cls, metric: Metric, margin: float, outcomes: Iterable[Outcome], request: str | None = None
    ) -> "Scale":
        measured = [outcome for outcome in outcomes if metric.name in outcome.values]
        if metric.absolute_margin is not None:
            limits = [metric.absolute_margin]
            if metric.name == GPU_ONSET:
                limits += [outcome.gauges.get("gpu_resolution_ms", 0) for outcome in measured]
            return cls(metric, request, False, max(limits))
        values = [outcome.values[metric.name] for outcome in measured]
        if all(value > 0 for value in values):
            return cls(metric, request, True, math.log1p(margin))
        return cls(metric, request, False, margin * median(map(abs, values)) or 1e-9)

    def reversed(self) -> "Scale":
        return replace(self, direction=-self.direction)

    @property
    def sign(self) -> int:
        return -self.direction if self.metric.higher_is_better else self.direction

    def value(self, outcome: Outcome) -> float | None:
        if self.request is None:
            return outcome.values.get(self.metric.name)
        return outcome.by_request.get(self.metric.name, {}).get(self.request)

    def level(self, outcome: Outcome) -> float:
        """Infinite after a timeout, and NaN where there is no sample."""
        if outcome.timed_out in self.metric.timeouts:
            return self.direction * math.inf
        value = self.value(outcome)
        if value is None or outcome.failure:
            return math.nan
        return self.sign * (math.log(max(value, 1e-12)) if self.relative else value)

    def natural(self, level: float) -> float:
        """A level as a value, or a difference of levels as a ratio or a difference."""
        return math.exp(min(self.sign * level, 700)) if self.relative else self.sign * level

    @property
    def timeout_size(self) -> float:
        """How much worse than its control a timeout counts, unless real differences are larger."""
        return max(math.log(4), 4 * self.margin) if self.relative else 20 * self.margin

    def differences(self, old: ByRound, new: ByRound) -> Floats:
        """New minus old, for each round that has a sample of both."""
        raw = np.array(
            [self.level(new[n].outcome) - self.level(old[n].outcome) for n in old if n in new]
        )
        limit = np.abs(raw[np.isfinite(raw)]).max(initial=self.timeout_size)
        return np.asarray(np.clip(raw[~np.isnan(raw)], -limit, limit))
