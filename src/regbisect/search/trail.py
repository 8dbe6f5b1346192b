"""All that was launched along an axis, and the levels that those launches show."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median

import numpy as np

from regbisect.domain.launch import Launch, Stage
from regbisect.domain.messages import Message
from regbisect.domain.target import TargetId
from regbisect.search.axis import Axis
from regbisect.search.trial import Trial
from regbisect.stats.belief import Gap, Sample, deviation_of
from regbisect.stats.scale import Scale

_WORTH_A_TEST = 2.5  # A change of this many standard errors gets fresh launches.


class Trail:
    def __init__(self, axis: Axis, trial: Trial) -> None:
        self.axis = axis
        self.launches: list[Launch] = []
        self.broken: set[int] = set()
        self.steps: set[Gap] = set()  # Each step was confirmed, in either direction.
        self._trial = trial
        self._positions: dict[TargetId, int] = {}
        self._by_target: dict[TargetId, dict[tuple[Stage, int], Launch]] = defaultdict(dict)
        self._by_scale: dict[Scale, list[tuple[Launch, Sample]]] = defaultdict(list)

    @property
    def tried(self) -> set[int]:
        return set(self._positions.values())

    def target(self, position: int) -> TargetId:
        target = self.axis.target(position)
        if self._positions.get(target) != position:
            self._positions[target] = position
            self._by_scale.clear()
        return target

    def targets(self, positions: Iterable[int]) -> tuple[TargetId, ...]:
        return tuple(map(self.target, positions))

    def learn(self, launches: Iterable[Launch]) -> None:
        """A question that is asked again hands back the same launches."""
        for launch in sorted(launches, key=lambda launch: (launch.round, launch.started)):
            known = self._by_target[launch.target]
            if (launch.stage, launch.round) not in known:
                known[launch.stage, launch.round] = launch
                self.launches.append(launch)

    def find_broken(self, positions: Iterable[int], scale: Scale) -> bool:
        """Notes the positions that cannot be measured, and says whether there are any."""
        positions = set(positions)
        for position in sorted(positions - self.broken):
            if not self._trial.lab.testable(self.target(position)):
                self.broken.add(position)
            elif self._gives_no_value(position, scale):
                label = self.axis.label(position)
                self._trial.tell(Message("no_value", (label,), terms=(scale.metric.name,)))
                self.broken.add(position)
        return bool(positions & self.broken)

    def is_elsewhere(self, position: int) -> bool:
        """Whether the position was measured only on a machine that has been lost since."""
        machines = {launch.machine for launch in self._at(position)}
        return bool(machines) and self.launches[-1].machine not in machines

    def levels(self, launches: Iterable[Launch], scale: Scale) -> dict[int, list[float]]:
        """The finite levels from the latest machine, by position."""
        levels = defaultdict(list)
        samples = scale.samples(launches)
        for launch, level in samples:
            is_alike = launch.machine == samples[-1][0].machine
            if is_alike and launch.target in self._positions and math.isfinite(level):
                levels[self._positions[launch.target]].append(level)
        return dict(sorted(levels.items()))

    def samples(self, span: Gap, size: float, scale: Scale) -> list[Sample]:
        """A timeout lands one step of this size from the fast side's level."""
        machine = self._machine_for(span)
        inside = {position for position in self.tried if span[0] < position < span[1]}
        usable = (inside - self.broken) | set(span)
        samples = [
            sample
            for launch, sample in self._sampled(scale)
            if sample.position in usable and launch.machine == machine
            if not math.isnan(sample.level)
        ]
        finite = [sample for sample in samples if math.isfinite(sample.level)]
        if len(finite) == len(samples):
            return samples
        fast_end = span[0] if scale.direction > 0 else span[1]
        fast = [sample for sample in finite if sample.position == fast_end] or finite
        timeout = median([sample.level for sample in fast] or [0]) + scale.direction * size
        return [
            sample if math.isfinite(sample.level) else Sample(sample.position, timeout)
            for sample in samples
        ]

    def hint(self, span: Gap, scale: Scale) -> float:
        """The change across a span, if the launches so far make it worth a fresh test."""
        samples = self.samples(span, scale.timeout_size, scale)
        old, new = (
            np.array([sample.level for sample in samples if sample.position == end]) for end in span
        )
        if not len(old) or not len(new):
            return 0
        rise = float(np.median(new) - np.median(old))
        noise = deviation_of(np.append(old - np.median(old), new - np.median(new)))
        error = noise * math.sqrt(1 / len(old) + 1 / len(new))
        return rise if abs(rise) > max(scale.margin, _WORTH_A_TEST * error) else 0

    def _sampled(self, scale: Scale) -> list[tuple[Launch, Sample]]:
        """A search asks after every launch, so only batches are worked out more than once."""
        known = self._by_scale[scale] if scale.batch == 1 else []
        for launch, level in scale.samples(self.launches[len(known) :]):
            known.append((launch, Sample(self._positions.get(launch.target, -1), level)))
        return known

    def _at(self, position: int) -> list[Launch]:
        targets = [target for target, place in self._positions.items() if place == position]
        return [launch for target in targets for launch in self._by_target[target].values()]

    def _gives_no_value(self, position: int, scale: Scale) -> bool:
        outcomes = [launch.outcome for launch in self._at(position) if not launch.outcome.failure]
        return len(outcomes) > 1 and all(math.isnan(scale.level(outcome)) for outcome in outcomes)

    def _machine_for(self, span: Gap) -> str | None:
        """Levels from different machines are never mixed, so take the latest with both ends."""
        old, new = ({launch.machine for launch in self._at(end)} for end in span)
        machines = (launch.machine for launch in reversed(self.launches))
        return next((machine for machine in machines if machine in old and machine in new), None)
