"""The fewest and shortest requests that still show a clear slowdown."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from regbisect.axes import requests as cuts
from regbisect.axes.requests import Requests
from regbisect.domain.journal import Explained
from regbisect.domain.launch import StageKind
from regbisect.domain.result import Explanation
from regbisect.findings import verdicts
from regbisect.jobs.phases import Phases
from regbisect.report.attachments import as_file
from regbisect.search.minimise import Minimiser
from regbisect.search.rounds import Rounds, Trial
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

_CLEAR = math.log(3)
_MOST_ROUNDS = 8  # for one cut
_MOST_EARLIER = 200


def explain(phases: Phases, rounds: Rounds, step: Contrast, end: str | None) -> Explained:
    workload = phases.journal.workload(step.old)
    if not workload.scenario or workload.scenario != phases.journal.workload(step.new).scenario:
        return Explained("requests", Explanation(absent={"requests": "a command has none."}))
    shrinker = _Shrinker(
        phases, rounds, step, step.scale, step.estimate, [workload.scenario.requests]
    )
    shrinker.focus()
    shrinker.shrink()
    is_public = workload.scenario.builtin
    if not is_public and all(cuts.holds_only_texts(one.body) for one in shrinker.accepted[-1]):
        is_public = shrinker.attempt(cuts.generated(shrinker.accepted[-1]))
    # A cut was judged on few launches, so a failed confirmation goes back one.
    for attempt, requests in enumerate(shrinker.accepted[::-1][:3]):
        proof = shrinker.trial(requests, "confirm", ALPHA / 2 ** (attempt + 1)).finish(
            shrinker.least / 2
        )
        if proof.verdict == "worse" and proof.estimate > shrinker.least / 2:
            own = phases.journal.workload(proof.old)
            assert own.scenario
            scenario = replace(
                own.scenario,
                builtin=workload.scenario.builtin or (is_public and not attempt),
                description="",
            )
            row = verdicts.row(phases.journal, proof)
            row = (
                replace(row, variant=None, baseline_variant=None)
                if row.baseline != row.target
                else row
            )
            part = Explanation(
                scenario=f"smallest.{as_file(scenario)[0]}", requests=scenario.size, smallest=row
            )
            return Explained("requests", part, smallest=replace(own, scenario=scenario))
    return Explained(
        "requests", Explanation(absent={"requests": "no smaller set of them was confirmed."})
    )


@dataclass
class _Shrinker:
    phases: Phases
    rounds: Rounds
    step: Contrast
    scale: Scale
    size: float
    accepted: list[Requests]
    _seconds: float = field(default=0, init=False)
    _rounds: int = field(default=0, init=False)

    @property
    def least(self) -> float:
        """What must remain of the slowdown."""
        return min(0.7 * self.size, _CLEAR) if self.scale.relative else 0.7 * self.size

    def focus(self) -> None:
        """On the request that suffers most, with the earlier ones that set it up."""
        requests, step = self.accepted[0], self.step
        singles = [
            replace(step, scale=replace(step.scale, request=one.label))
            for one in requests[:_MOST_EARLIER]
        ]
        sizes = (
            [one.estimate if len(one.differences) else 0 for one in singles]
            if step.scale.metric.per_request
            else [0]
        )
        if len(requests) == 1 or max(sizes) <= 0:
            return
        at = int(np.argmax(sizes))
        whole, earlier, worst = (self.scale, self.size), requests[:at], requests[at]
        self.scale, self.size = singles[at].scale, sizes[at]
        if self.attempt((worst,)):
            self.scale = replace(self.scale, request=None)
            return

        def set_up(subset: frozenset[int]) -> Requests:
            return (*(earlier[one] for one in sorted(subset)), worst)

        weights = [1 / (at - one) ** 0.5 for one in range(at)]
        search = Minimiser(
            self.rounds,
            lambda subset: self.phases.lab.replaying(step.new, set_up(subset)),
            weights,
            self.scale,
            self.size,
            nothing=0.1,
        )
        if not (earlier and (found := search.smallest()) and self.attempt(set_up(found.subset))):
            self.scale, self.size = whole

    def shrink(self) -> None:
        failed: set[object] = set()
        budget = self.rounds.budget
        while self._rounds < budget.rounds and self._seconds < budget.seconds:
            untried = (
                (kind, one) for kind, one in cuts.smaller(self.accepted[-1]) if kind not in failed
            )
            if not (cut := next(untried, None)):
                return
            if not self.attempt(cut[1]):
                failed.add(cut[0])

    def attempt(self, requests: Requests) -> bool:
        """Rounds go on only while their mean is within two errors of what must remain."""
        trial, noise = (
            self.trial(requests, "probe", ALPHA),
            float(np.std(self.step.differences)) + 0.05 * self.size,
        )
        while trial.played < _MOST_ROUNDS and not trial.exhausted:
            self._seconds += sum(launch.seconds for launch in trial.play())
            self._rounds += 1
            seen = trial.contrast.differences
            if not len(seen) or abs(float(np.median(seen)) - self.least) > 2 * noise / math.sqrt(
                len(seen)
            ):
                break
        seen = trial.contrast.differences
        if shows := bool(len(seen) and np.median(seen) > self.least):
            self.accepted.append(requests)
        return shows

    def trial(self, requests: Requests, kind: StageKind, alpha: float) -> Trial:
        sides = (
            self.phases.lab.replaying(side, requests) for side in (self.step.old, self.step.new)
        )
        return Trial(self.rounds, self.rounds.stage(kind, *sides), self.scale, alpha)
