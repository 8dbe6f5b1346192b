"""What the rounds so far say about an ordered group of targets."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from regbisect.domain.launch import Launch
from regbisect.domain.metrics import GPU_ONSET, LOST, Metric
from regbisect.domain.spec import VerdictSpec
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Workload
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats, evidence
from regbisect.stats.scale import Scale

ALPHA = 0.01  # the chance that a job calls anything worse that is not
PRIMARY_SHARE, _REQUEST_SHARE, _SECONDARY_SHARE = 0.8, 0.1, 0.1
_DETAIL_ALPHA = 0.05  # shared by the rows that detail a change which is already established


@dataclass(frozen=True)
class Rules:
    """How a group is judged. With no primary metric named, every measured one is."""

    primary: tuple[str, ...]
    metric: Callable[[str], Metric]
    margin: float
    request: str | None = None
    alpha: float = ALPHA

    @classmethod
    def of(cls, spec: VerdictSpec, workload: Workload, groups: int = 1) -> "Rules":
        return cls(workload.primary, workload.metric, spec.margin, spec.request, ALPHA / groups)


class Assessment:
    """The first target that has any sample is the baseline."""

    def __init__(
        self, targets: Sequence[TargetId], launches: Iterable[Launch], rules: Rules
    ) -> None:
        self.rules = rules
        self.rounds: dict[TargetId, dict[int, Launch]] = defaultdict(dict)
        for launch in launches:
            self.rounds[launch.target][launch.round] = launch
        self._sides = [[one.outcome for one in self.rounds[target].values()] for target in targets]
        self._outcomes = [outcome for side in self._sides for outcome in side]
        self._measured = list({name: 0 for outcome in self._outcomes for name in outcome.values})
        self.primary = [
            scale
            for name in rules.primary or self._measured
            if self._has_samples(scale := self.scale(name, rules.request), targets)
        ]
        self.targets = [target for target in targets if self._takes_part(target)]
        own = (launch.outcome for target in self.targets for launch in self.rounds[target].values())
        if any(outcome.lost for outcome in own) and LOST not in rules.primary:
            self.primary.append(self.scale(LOST))
        self._to_baseline = [(self.targets[0], target) for target in self.targets[1:]]

    @cached_property
    def overall(self) -> list[Contrast]:
        return self._contrasts(self._to_baseline, self.primary, PRIMARY_SHARE)

    @cached_property
    def secondary(self) -> list[Contrast]:
        primary = {scale.metric.name for scale in self.primary if scale.request is None}
        scales = [self.scale(name) for name in self._measured if name not in primary]
        changed = any(contrast.changed for contrast in self.overall)
        share = _DETAIL_ALPHA / ALPHA if changed else _SECONDARY_SHARE
        return self._contrasts(self._to_baseline, scales, share)

    @cached_property
    def neighbours(self) -> list[Contrast]:
        if len(self.targets) <= 2:
            return self.overall
        return self._contrasts(list(pairwise(self.targets)), self.primary, PRIMARY_SHARE)

    def by_request(self, whole: Contrast, most: int) -> list[Contrast]:
        """The `most` requests with the strongest evidence of harm, in the scenario's order."""
        old, new, scale = whole.old, whole.new, whole.scale
        requests = self._requests(scale)
        if len(requests) < 2:
            return []
        tests = len(requests) * len(self.primary) * len(self._to_baseline)
        alpha = self.rules.alpha * _REQUEST_SHARE / tests
        if whole.verdict == "worse":
            alpha = _DETAIL_ALPHA / len(requests)
        if len(requests) > most:
            requests = self._most_suspect(old, new, scale, requests, most)
        singles = [
            Scale(scale.metric, request, scale.relative, scale.margin) for request in requests
        ]
        return [found for single in singles if (found := self._contrast(old, new, single, alpha))]

    @cached_property
    def worse_requests(self) -> list[Contrast]:
        """Single requests that got worse where the scenario as a whole did not."""
        return [single for single in self._suspect_requests if single.verdict == "worse"]

    @property
    def suspicious(self) -> bool:
        return any(pair.suspicious for pair in self.overall) or self.doubts_a_request

    @property
    def doubts_a_request(self) -> bool:
        """One slow request among many hardly moves the whole, and needs more rounds to show."""
        return any(single.suspicious for single in self._suspect_requests)

    @cached_property
    def _suspect_requests(self) -> list[Contrast]:
        wholes = (whole for whole in self.overall if whole.verdict != "worse")
        return [single for whole in wholes for single in self.by_request(whole, most=3)]

    @cached_property
    def steps(self) -> list[Contrast]:
        """Changes between neighbours, the worst first.

        One counts only on a scale that also moved against the baseline, so that testing the
        neighbours adds no false alarms.
        """
        moved = {contrast.scale for contrast in self.overall if contrast.changed}
        steps = [pair for pair in self.neighbours if pair.scale in moved and pair.changed]
        if not any(step.verdict == "worse" for step in steps):
            steps += self._request_steps()
        return sorted(steps, key=lambda step: (step.verdict != "worse", -weight(step)))

    def settled(self, *, thorough: bool) -> bool:
        """Whether to stop. A `thorough` job does not stop for an improvement."""
        if not any(contrast.open for contrast in self.overall) and (
            self.steps or not (self.doubts_a_request or any(pair.changed for pair in self.overall))
        ):
            return True
        if not self.steps:
            return False
        step = self.steps[0]
        if step.verdict == "better" and any(
            pair.open and pair.scale.metric.name == LOST for pair in self.overall
        ):
            return False
        if step.verdict == "better" and thorough:
            return False
        # Let the table catch up with the step, and see out a second slowdown that is showing.
        lagging = any(
            pair.open and pair.scale == step.scale and abs(pair.estimate) > abs(step.estimate) / 2
            for pair in self.overall
        )
        rivals = [
            pair for pair in self.neighbours if step.verdict == "better" or pair.new != step.new
        ]
        return not lagging and not any(rival.suspicious for rival in rivals)

    def _request_steps(self) -> Iterator[Contrast]:
        for scale, alpha in {single.scale: single.alpha for single in self.worse_requests}.items():
            for old, new in pairwise(self.targets):
                found = self._contrast(old, new, scale, alpha)
                if found and found.verdict == "worse":
                    yield found

    def scale(self, name: str, request: str | None = None) -> Scale:
        metric = self.rules.metric(name)
        request = request if metric.per_request else None
        return Scale.fit(metric, self.rules.margin, self._sides, request)

    def _takes_part(self, target: TargetId) -> bool:
        """Also one that answers with nothing, where another has something to say."""
        outcomes = (launch.outcome for launch in self.rounds[target].values())
        return any(self._has_samples(scale, [target]) for scale in self.primary) or (
            bool(self.primary) and any(outcome.empties for outcome in outcomes)
        )

    def _has_samples(self, scale: Scale, targets: Iterable[TargetId]) -> bool:
        outcomes = (launch.outcome for target in targets for launch in self.rounds[target].values())
        # A timeout is no sample of a metric that this machine cannot measure at all.
        measurable = scale.metric.name in (*self._measured, LOST)
        return measurable and any(not math.isnan(scale.level(outcome)) for outcome in outcomes)

    def _contrasts(
        self, pairs: Sequence[tuple[TargetId, TargetId]], scales: Sequence[Scale], share: float
    ) -> list[Contrast]:
        alpha = self.rules.alpha * share / max(1, len(pairs) * len(scales))
        found = (self._contrast(old, new, scale, alpha) for old, new in pairs for scale in scales)
        return [contrast for contrast in found if contrast]

    def _contrast(
        self, old: TargetId, new: TargetId, scale: Scale, alpha: float
    ) -> Contrast | None:
        contrast = Contrast(old, new, scale, alpha, self.rounds[old], self.rounds[new])
        return contrast if len(contrast.differences) else None

    def _requests(self, scale: Scale) -> list[str]:
        if scale.request is not None:
            return []
        seen = (outcome.by_request.get(scale.metric.name, {}) for outcome in self._outcomes)
        return list({request: 0 for requests in seen for request in requests})

    def _most_suspect(
        self, old: TargetId, new: TargetId, scale: Scale, requests: list[str], most: int
    ) -> list[str]:
        def levels(launch: Launch) -> Floats:
            known = launch.outcome.by_request.get(scale.metric.name, {})
            values = np.array([known.get(request, np.nan) for request in requests])
            return np.asarray(scale.sign * (np.log(values) if scale.relative else values))

        before, after = self.rounds[old], self.rounds[new]
        rounds = [levels(after[n]) - levels(before[n]) for n in before if n in after]
        strength = evidence(np.nan_to_num(np.stack(rounds, axis=-1)))
        return [requests[index] for index in sorted(np.argsort(-strength, kind="stable")[:most])]


def weight(step: Contrast) -> float:
    """A step's size in margins. Lost replies lead; then the GPU's, which says where time went."""
    priority = {LOST: 2e9, GPU_ONSET: 1e9}.get(step.scale.metric.name, 0)
    return abs(step.estimate) / step.scale.margin + priority
