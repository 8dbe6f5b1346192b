"""The fewest and shortest requests that still show a clear slowdown."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from regbisect.axes import requests as cuts
from regbisect.axes.requests import Requests
from regbisect.domain.records import Explained
from regbisect.domain.result import Explanation
from regbisect.domain.routes import holds_only_texts
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Request
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.report.sharing.attachments import as_file
from regbisect.scenario import look_alike
from regbisect.search.budget import Budget
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats import bars
from regbisect.stats.agreement import AnswerScale
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale
from regbisect.stats.subsets import Subset

_CLEAR = math.log(3)  # A slowdown of this size is clear, whatever it was before the cuts.
_KEPT = 0.7  # A cut must keep this share of a smaller slowdown.
_MOST_EARLIER = 200
_MOST_CONFIRMATIONS = 3


def explain(job: Job, step: Contrast, budget: Budget) -> Explained:
    journal, trial = job.journal, job.trial("requests", budget)
    scenario = journal.workload(step.old).scenario
    if not scenario or scenario != journal.workload(step.new).scenario:
        return Explained.absent("requests", "a command has none.")
    shrinker = _Shrinker(job, trial, step, step.scale, step.estimate, [scenario.requests])
    shrinker.focus()
    shrinker.shrink()
    smallest = shrinker.accepted[-1]
    is_generated = False
    if not (scenario.builtin or isinstance(step.scale, AnswerScale)) and all(
        holds_only_texts(request.body) for request in smallest
    ):
        is_generated = shrinker.attempt(look_alike.of(smallest))
    # A cut was judged on few launches, so a failed confirmation goes back one.
    for attempt, requests in enumerate(shrinker.accepted[::-1][:_MOST_CONFIRMATIONS]):
        bar = bars.half_of(shrinker.least)
        ruling = trial.ask(*shrinker.sides(requests), shrinker.scale, bar, attempt=attempt)
        if ruling.answer == "above":
            is_public = scenario.builtin or (is_generated and attempt == 0)
            return _explained(job, ruling.contrast, is_public=is_public)
    return Explained.absent("requests", "no smaller set of them was confirmed.")


def _explained(job: Job, proof: Contrast, *, is_public: bool) -> Explained:
    workload = job.journal.workload(proof.old)
    assert workload.scenario
    scenario = replace(workload.scenario, builtin=is_public, description="")
    row = verdicts.row(job.journal, proof)
    if row.baseline != row.target:
        row = replace(row, variant=None, baseline_variant=None)
    suffix, _ = as_file(scenario)
    part = Explanation(scenario=f"smallest.{suffix}", requests=scenario.size, smallest=row)
    return Explained("requests", part, smallest=replace(workload, scenario=scenario))


@dataclass
class _Shrinker:
    job: Job
    trial: Trial
    step: Contrast
    scale: Scale
    size: float
    accepted: list[Requests]
    _seconds: float = field(default=0, init=False)
    _cuts: int = field(default=0, init=False)

    @property
    def least(self) -> float:
        """Returns how much of the slowdown a cut must keep."""
        kept = _KEPT * self.size
        return min(kept, _CLEAR) if self.scale.relative else kept

    def sides(self, requests: Requests) -> tuple[TargetId, TargetId]:
        old = cuts.replaying(self.job.journal, self.step.old, requests)
        return old, cuts.replaying(self.job.journal, self.step.new, requests)

    def focus(self) -> None:
        """Keeps the request that suffers most, with the earlier ones that set it up."""
        requests, step = self.accepted[0], self.step
        if agreement := verdicts.row(self.job.journal, step).answers:
            parted = {parting.request for parting in agreement.partings}
            for request in requests:
                if request.label in parted and self.attempt((request,)):
                    return
        if len(requests) == 1 or not step.scale.metric.per_request:
            return
        singles = [
            replace(step, scale=replace(step.scale, request=request.label))
            for request in requests[:_MOST_EARLIER]
        ]
        place = int(np.argmax([single.estimate for single in singles]))
        if singles[place].estimate <= 0:
            return
        self.scale, self.size = singles[place].scale, singles[place].estimate
        if self.attempt((requests[place],)):
            self.scale = replace(self.scale, request=None)
        elif not (place and self._find_set_up(requests[:place], requests[place])):
            self.scale, self.size = step.scale, step.estimate

    def shrink(self) -> None:
        failed: set[object] = set()
        budget = self.trial.budget
        while self._cuts < budget.rounds and self._seconds < budget.seconds:
            untried = (cut for cut in cuts.smaller(self.accepted[-1]) if cut[0] not in failed)
            kind, requests = next(untried, (None, None))
            if not requests:
                return
            if not self.attempt(requests):
                failed.add(kind)

    def attempt(self, requests: Requests) -> bool:
        """One round is enough where it lies further from the bar than the known noise explains."""
        old, new = self.sides(requests)
        seen = self.trial.glance(old, new, self.scale)
        noise = float(np.std(self.step.differences)) + self.scale.margin
        if len(seen.differences) and abs(seen.estimate - self.least) < 2 * noise:
            bar = bars.Bar(self.least, self.least)
            seen = self.trial.ask(old, new, self.scale, bar, kind="probe").contrast
        self._seconds += sum(launch.seconds for launch in seen.launches)
        self._cuts += 1
        if seen.estimate <= self.least:
            return False
        self.accepted.append(requests)
        return True

    def _find_set_up(self, earlier: Requests, worst: Request) -> bool:
        def set_up(subset: Subset) -> Requests:
            return (*(earlier[index] for index in sorted(subset)), worst)

        def target(subset: Subset) -> TargetId:
            return cuts.replaying(self.job.journal, self.step.new, set_up(subset))

        # The nearer a request is, the likelier it is to set the slow one up.
        weights = [1 / math.sqrt(distance) for distance in range(len(earlier), 0, -1)]
        search = Minimiser(self.trial, target, weights, self.scale, self.size, nothing=0.1)
        found = search.smallest()
        return found is not None and self.attempt(set_up(found.subset))
