"""What the rounds so far say about an ordered group of targets."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median

import numpy as np

from regbisect.domain.launch import Launch
from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST, METRICS, TEXT_SPEED, Metric, deciding
from regbisect.domain.spec import VerdictSpec
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Workload
from regbisect.stats.agreement import AnswerScale, contrast_of
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats, evidence
from regbisect.stats.scale import Scale

ALPHA = 0.01  # With this chance a job calls something worse that is not.
PRIMARY_SHARE = 0.8  # Single requests and the other metrics each get half of the rest.
_OTHER_SHARE = (1 - PRIMARY_SHARE) / 2
DETAIL_ALPHA = 0.05  # The rows that detail an established change share this.
_SUSPECT_REQUESTS = 3  # So many requests of a scenario are looked at after every turn.
_FEWEST_TOKENS = 8  # In a shorter reply, the gaps between tokens are mostly noise.
_BETWEEN_TOKENS = ("decode_tps", TEXT_SPEED, "itl")


@dataclass(frozen=True)
class Rules:
    """How a group is judged. With no primary metric named, every measured one is primary."""

    primary: tuple[str, ...]
    metric: Callable[[str], Metric]
    margin: float
    request: str | None = None
    alpha: float = ALPHA
    answers_like_last: bool = False

    @classmethod
    def of(cls, spec: VerdictSpec, workload: Workload, groups: int = 1) -> "Rules":
        alpha, like_last = ALPHA / groups, workload.answers_like_last
        return cls(workload.primary, workload.metric, spec.margin, spec.request, alpha, like_last)

    def following(self, scale: Scale) -> "Rules":
        return replace(self, primary=(scale.metric.name,), request=scale.request)


class Assessment:
    """The first target that has any sample is the baseline."""

    def __init__(
        self, targets: Sequence[TargetId], launches: Iterable[Launch], rules: Rules
    ) -> None:
        self.rules = rules
        self.rounds: dict[TargetId, dict[int, Launch]] = defaultdict(dict)
        for launch in launches:
            self.rounds[launch.target][launch.round] = launch
        self._sides = {
            target: [launch.outcome for launch in self.rounds[target].values()]
            for target in targets
        }
        self._outcomes = [outcome for side in self._sides.values() for outcome in side]
        names = (name for outcome in self._outcomes for name in outcome.values)
        self._measured = list(dict.fromkeys(names))
        self._measured += [name for name in rules.primary if rules.metric(name) is METRICS[ANSWERS]]
        self.primary = self._primary_scales()
        self.targets = [target for target in targets if self._takes_part(target)]
        has_lost = any(outcome.lost for target in self.targets for outcome in self._sides[target])
        if has_lost and LOST not in rules.primary:
            self.primary.append(self.scale(LOST))
        self._to_baseline = [(self.targets[0], target) for target in self.targets[1:]]

    def scale(self, name: str, request: str | None = None) -> Scale:
        metric = self.rules.metric(name)
        request = request if metric.per_request else None
        sides = list(self._sides.values())
        if metric is METRICS[ANSWERS]:
            return AnswerScale.against(sides[::-1] if self.rules.answers_like_last else sides)
        return Scale.fit(metric, self.rules.margin, sides, request)

    @cached_property
    def overall(self) -> list[Contrast]:
        """Each target against the baseline, on the metrics that decide."""
        return self._contrasts(self._to_baseline, self.primary, self.rules.alpha * PRIMARY_SHARE)

    @cached_property
    def secondary(self) -> list[Contrast]:
        primary = {scale.metric.name for scale in self.primary if scale.request is None}
        scales = [self.scale(name) for name in self._measured if name not in primary]
        changed = any(contrast.changed for contrast in self.overall)
        share = DETAIL_ALPHA / ALPHA if changed else _OTHER_SHARE
        return self._contrasts(self._to_baseline, scales, self.rules.alpha * share)

    @cached_property
    def neighbours(self) -> list[Contrast]:
        if len(self.targets) <= 2:
            return self.overall
        pairs = list(pairwise(self.targets))
        return self._contrasts(pairs, self.primary, self.rules.alpha * PRIMARY_SHARE)

    def by_request(self, whole: Contrast, most: int) -> list[Contrast]:
        """The `most` requests with the strongest evidence of harm, in the scenario's order."""
        requests = self._requests(whole.scale)
        if len(requests) < 2:
            return []
        if whole.verdict == "worse":
            alpha = DETAIL_ALPHA / len(requests)
        else:
            tests = len(requests) * len(self.primary) * len(self._to_baseline)
            alpha = self.rules.alpha * _OTHER_SHARE / tests
        if len(requests) > most:
            requests = _most_suspect(whole, requests, most)
        singles = [
            replace(whole, scale=replace(whole.scale, request=request), alpha=alpha)
            for request in requests
        ]
        return [single for single in singles if len(single.differences)]

    @cached_property
    def worse_requests(self) -> list[Contrast]:
        """Single requests that got worse where the scenario as a whole did not."""
        return [single for single in self._suspect_requests if single.verdict == "worse"]

    @property
    def suspicious(self) -> bool:
        return any(contrast.suspicious for contrast in self.overall) or self.doubts_a_request

    @property
    def doubts_a_request(self) -> bool:
        """One slow request among many hardly moves the whole, and needs more rounds to show."""
        return any(single.suspicious for single in self._suspect_requests)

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
        return sorted(steps, key=lambda step: (step.verdict != "worse", rank(step)))

    def lead(self, sought: str) -> Contrast | None:
        """The step to follow. A time says more than a rate, and counts timeouts too."""
        steps = [step for step in self.steps if step.verdict == sought]
        return min(steps, key=lambda step: step.scale.metric.name == LOST, default=None)

    def _primary_scales(self) -> list[Scale]:
        names = self.rules.primary or deciding(self._measured)
        scales = [self.scale(name, self.rules.request) for name in names]
        scales = [scale for scale in scales if self._has_samples(scale, self._sides)]
        rough = [scale for scale in scales if scale.metric.name in _BETWEEN_TOKENS]
        if len(rough) == len(scales) or not self._has_short_replies():
            return scales
        return [replace(scale, is_rough=scale in rough) for scale in scales]

    def _has_short_replies(self) -> bool:
        longest = [
            max(timing.output_tokens or 0 for timing in outcome.timings)
            for outcome in self._outcomes
            if outcome.timings
        ]
        return 0 < median(longest or [0]) < _FEWEST_TOKENS

    @cached_property
    def _suspect_requests(self) -> list[Contrast]:
        wholes = (whole for whole in self.overall if whole.verdict != "worse")
        return [single for whole in wholes for single in self.by_request(whole, _SUSPECT_REQUESTS)]

    def _request_steps(self) -> Iterator[Contrast]:
        alphas = {single.scale: single.alpha for single in self.worse_requests}
        for scale, alpha in alphas.items():
            for old, new in pairwise(self.targets):
                step = contrast_of(old, new, scale, alpha, self.rounds[old], self.rounds[new])
                if step.verdict == "worse":
                    yield step

    def _takes_part(self, target: TargetId) -> bool:
        """A target needs a sample, or an empty reply where another has something to say."""
        if any(self._has_samples(scale, [target]) for scale in self.primary):
            return True
        return bool(self.primary) and any(outcome.empties for outcome in self._sides[target])

    def _has_samples(self, scale: Scale, targets: Iterable[TargetId]) -> bool:
        # A timeout is no sample of a metric that this machine cannot measure at all.
        if scale.metric.name not in (*self._measured, LOST):
            return False
        outcomes = (outcome for target in targets for outcome in self._sides[target])
        return any(not math.isnan(scale.level(outcome)) for outcome in outcomes)

    def _contrasts(
        self, pairs: Sequence[tuple[TargetId, TargetId]], scales: Sequence[Scale], alpha: float
    ) -> list[Contrast]:
        """The contrasts share `alpha`."""
        tests = len(pairs) * len(scales)
        contrasts = [
            contrast_of(old, new, scale, alpha / tests, self.rounds[old], self.rounds[new])
            for old, new in pairs
            for scale in scales
        ]
        return [contrast for contrast in contrasts if len(contrast.differences)]

    def _requests(self, scale: Scale) -> list[str]:
        if scale.request is not None:
            return []
        seen = (outcome.by_request.get(scale.metric.name, {}) for outcome in self._outcomes)
        return list(dict.fromkeys(request for requests in seen for request in requests))


def rank(step: Contrast) -> tuple[bool, bool, float]:
    """Sort lost replies first, then time to first GPU activity, then the others by their size."""
    name = step.scale.metric.name
    return name != LOST, name != GPU_ONSET, -abs(step.estimate) / step.scale.margin


def _most_suspect(whole: Contrast, requests: list[str], most: int) -> list[str]:
    scale, before, after = whole.scale, whole.before, whole.after

    def levels(launch: Launch) -> Floats:
        known = launch.outcome.by_request.get(scale.metric.name, {})
        values = np.array([known.get(request, np.nan) for request in requests])
        return np.asarray(scale.sign * (np.log(values) if scale.relative else values))

    rounds = [
        levels(after[number]) - levels(before[number]) for number in before if number in after
    ]
    strength = evidence(np.nan_to_num(np.stack(rounds, axis=-1)))
    strongest = np.argsort(-strength, kind="stable")[:most]
    return [requests[index] for index in sorted(strongest)]
