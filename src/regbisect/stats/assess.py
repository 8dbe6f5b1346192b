"""What the rounds so far say about an ordered group of arms."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from regbisect.domain.launch import Arm, Launch
from regbisect.domain.metrics import GPU_ONSET, Metric
from regbisect.domain.result import Verdict
from regbisect.domain.settings import Settings
from regbisect.stats.evidence import Floats, Judgement, centre_of, evidence, judge, verdict
from regbisect.stats.gauge import Gauge

ALPHA = 0.01  # the chance that a job calls anything worse that is not
PRIMARY_SHARE, _REQUEST_SHARE, _SECONDARY_SHARE = 0.8, 0.1, 0.1
_DETAIL_ALPHA = 0.05  # shared by the rows that detail a change which is already established
_SUSPICIOUS = math.log(4)  # evidence that makes an open question worth more rounds


@dataclass(frozen=True)
class Rules:
    """How a group is judged. With no primary metric named, every measured one is."""

    primary: tuple[str, ...]
    metric: Callable[[str], Metric]
    margin: float
    request: str | None = None
    alpha: float = ALPHA

    @classmethod
    def of(cls, settings: Settings, primary: tuple[str, ...], groups: int = 1) -> "Rules":
        return cls(primary, settings.metric, settings.margin, settings.request, ALPHA / groups)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One arm against another, on one gauge."""

    old: Arm
    new: Arm
    gauge: Gauge
    alpha: float
    differences: Floats

    @cached_property
    def verdict(self) -> Verdict:
        return verdict(self.differences, self.alpha, self.gauge.margin)

    @cached_property
    def estimate(self) -> float:
        return centre_of(self.differences)

    @cached_property
    def judgement(self) -> Judgement:
        return judge(self.differences, self.alpha, self.gauge.margin)

    @property
    def changed(self) -> bool:
        return self.verdict in ("worse", "better")

    @property
    def too_coarse(self) -> bool:
        """A GPU figure that the probe cannot resolve; more rounds would not help."""
        return self.gauge.metric.name == GPU_ONSET and abs(self.estimate) <= self.gauge.margin

    @property
    def open(self) -> bool:
        return self.verdict == "inconclusive" and not self.too_coarse

    @property
    def suspicious(self) -> bool:
        return (
            self.open
            and self.estimate > self.gauge.margin
            and bool(evidence(self.differences) > _SUSPICIOUS)
        )


class Assessment:
    """The first arm that has any sample is the baseline."""

    def __init__(self, arms: Sequence[Arm], launches: Iterable[Launch], rules: Rules) -> None:
        self.rules = rules
        self.group = arms
        self.rounds: dict[Arm, dict[int, Launch]] = defaultdict(dict)
        for launch in launches:
            self.rounds[launch.arm][launch.round] = launch
        self._outcomes = [launch.outcome for arm in arms for launch in self.rounds[arm].values()]
        self._measured = list({name: 0 for each in self._outcomes for name in each.values})
        self.primary = [
            gauge
            for name in rules.primary or self._measured
            if self._has_samples(gauge := self.gauge(name, rules.request), arms)
        ]
        self.arms = [
            arm for arm in arms if any(self._has_samples(gauge, [arm]) for gauge in self.primary)
        ]
        self._to_baseline = [(self.arms[0], arm) for arm in self.arms[1:]]

    @cached_property
    def overall(self) -> list[Contrast]:
        return self._contrasts(self._to_baseline, self.primary, PRIMARY_SHARE)

    @cached_property
    def secondary(self) -> list[Contrast]:
        primary = {gauge.metric.name for gauge in self.primary if gauge.request is None}
        gauges = [self.gauge(name) for name in self._measured if name not in primary]
        changed = any(contrast.changed for contrast in self.overall)
        share = _DETAIL_ALPHA / ALPHA if changed else _SECONDARY_SHARE
        return self._contrasts(self._to_baseline, gauges, share)

    @cached_property
    def neighbours(self) -> list[Contrast]:
        if len(self.arms) <= 2:
            return self.overall
        return self._contrasts(list(pairwise(self.arms)), self.primary, PRIMARY_SHARE)

    def by_request(self, whole: Contrast, most: int) -> list[Contrast]:
        """The `most` requests with the strongest evidence of harm, in the scenario's order."""
        old, new, gauge = whole.old, whole.new, whole.gauge
        requests = self._requests(gauge)
        if len(requests) < 2:
            return []
        tests = len(requests) * len(self.primary) * len(self._to_baseline)
        alpha = self.rules.alpha * _REQUEST_SHARE / tests
        if whole.verdict == "worse":
            alpha = _DETAIL_ALPHA / len(requests)
        if len(requests) > most:
            requests = self._most_suspect(old, new, gauge, requests, most)
        singles = [Gauge(gauge.metric, each, gauge.relative, gauge.margin) for each in requests]
        return [found for each in singles if (found := self._contrast(old, new, each, alpha))]

    @cached_property
    def worse_requests(self) -> list[Contrast]:
        """Single requests that got worse where the scenario as a whole did not."""
        return [each for each in self._suspect_requests if each.verdict == "worse"]

    @property
    def doubts_a_request(self) -> bool:
        """One slow request among many hardly moves the whole, and needs more rounds to show."""
        return any(each.suspicious for each in self._suspect_requests)

    @cached_property
    def _suspect_requests(self) -> list[Contrast]:
        wholes = (whole for whole in self.overall if whole.verdict != "worse")
        return [single for whole in wholes for single in self.by_request(whole, most=3)]

    @cached_property
    def steps(self) -> list[Contrast]:
        """Changes between neighbours, the worst first.

        One counts only on a gauge that also moved against the baseline, so that testing the
        neighbours adds no false alarms.
        """
        moved = {contrast.gauge for contrast in self.overall if contrast.changed}
        steps = [each for each in self.neighbours if each.gauge in moved and each.changed]
        if not any(step.verdict == "worse" for step in steps):
            steps += self._request_steps()
        return sorted(steps, key=lambda step: (step.verdict != "worse", -weight(step)))

    def settled(self, *, thorough: bool) -> bool:
        """Whether to stop. A `thorough` job does not stop for an improvement."""
        if not any(contrast.open for contrast in self.overall) and (
            self.steps or not (self.doubts_a_request or any(each.changed for each in self.overall))
        ):
            return True
        if not self.steps:
            return False
        step = self.steps[0]
        if step.verdict == "better" and thorough:
            return False
        # Let the table catch up with the step, and see out a second slowdown that is showing.
        lagging = any(
            each.open and each.gauge == step.gauge and abs(each.estimate) > abs(step.estimate) / 2
            for each in self.overall
        )
        rivals = [
            each for each in self.neighbours if step.verdict == "better" or each.new != step.new
        ]
        return not lagging and not any(each.suspicious for each in rivals)

    def _request_steps(self) -> Iterator[Contrast]:
        for gauge, alpha in {each.gauge: each.alpha for each in self.worse_requests}.items():
            for old, new in pairwise(self.arms):
                found = self._contrast(old, new, gauge, alpha)
                if found and found.verdict == "worse":
                    yield found

    def gauge(self, name: str, request: str | None = None) -> Gauge:
        metric = self.rules.metric(name)
        request = request if metric.per_request else None
        return Gauge.fit(metric, self.rules.margin, self._outcomes, request)

    def _has_samples(self, gauge: Gauge, arms: Iterable[Arm]) -> bool:
        outcomes = (launch.outcome for arm in arms for launch in self.rounds[arm].values())
        # A timeout is no sample of a metric that this machine cannot measure at all.
        measurable = gauge.metric.name in self._measured
        return measurable and any(not math.isnan(gauge.level(each)) for each in outcomes)

    def _contrasts(
        self, pairs: Sequence[tuple[Arm, Arm]], gauges: Sequence[Gauge], share: float
    ) -> list[Contrast]:
        alpha = self.rules.alpha * share / max(1, len(pairs) * len(gauges))
        found = (self._contrast(old, new, gauge, alpha) for old, new in pairs for gauge in gauges)
        return [contrast for contrast in found if contrast]

    def _contrast(self, old: Arm, new: Arm, gauge: Gauge, alpha: float) -> Contrast | None:
        differences = gauge.differences(self.rounds[old], self.rounds[new])
        return Contrast(old, new, gauge, alpha, differences) if len(differences) else None

    def _requests(self, gauge: Gauge) -> list[str]:
        if gauge.request is not None:
            return []
        seen = (each.by_request.get(gauge.metric.name, {}) for each in self._outcomes)
        return list({request: 0 for requests in seen for request in requests})

    def _most_suspect(
        self, old: Arm, new: Arm, gauge: Gauge, requests: list[str], most: int
    ) -> list[str]:
        def levels(launch: Launch) -> Floats:
            known = launch.outcome.by_request.get(gauge.metric.name, {})
            values = np.array([known.get(request, np.nan) for request in requests])
            return np.asarray(gauge.sign * (np.log(values) if gauge.relative else values))

        before, after = self.rounds[old], self.rounds[new]
        rounds = [levels(after[n]) - levels(before[n]) for n in before if n in after]
        strength = evidence(np.nan_to_num(np.stack(rounds, axis=-1)))
        return [requests[index] for index in sorted(np.argsort(-strength, kind="stable")[:most])]


def weight(step: Contrast) -> float:
    """A step's size in margins. The GPU metric leads, because it also says where the time went."""
    return abs(step.estimate) / step.gauge.margin + 1e9 * (step.gauge.metric.name == GPU_ONSET)
