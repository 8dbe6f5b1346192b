"""Hands out rounds: from the journal if it has them, or else real ones.

The search is seeded, so a resumed job asks for the same rounds in the same order. All that it can
learn here therefore depends only on what has been handed to it so far.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from regbisect.artifacts.cache import key_of
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Activity, Event, Notice
from regbisect.domain.journal import Dropped, Obtained
from regbisect.domain.launch import Launch, Stacks, Stage, Terms
from regbisect.domain.settings import Change, applied
from regbisect.domain.target import Artifact, Revision, Target, TargetId
from regbisect.domain.workload import Request
from regbisect.errors import MachineError, OutOfTime
from regbisect.files import logs, write_atomically
from regbisect.jobs.launcher import Launcher
from regbisect.jobs.storage import OpenJournal
from regbisect.jobs.supply import Supply
from regbisect.jobs.turns import Turns
from regbisect.search.passes import passes
from regbisect.search.strikes import Strikes

_GRACE = 5  # seconds
_CHEAPEST_BUILD = 10  # in launches: a build also costs disk, and the next may not be cached


@dataclass
class JournalledLab:
    journal: OpenJournal
    supply: Supply
    launcher: Launcher
    turns: Turns
    tell: Callable[[Event], None]
    strikes: Strikes = field(default_factory=Strikes)
    _passes: dict[str | None, int] = field(
        default_factory=dict
    )  # by scenario, from its first round
    _handed: dict[tuple[Stage, int, TargetId], float] = field(default_factory=dict)

    def prepare(self, targets: Sequence[TargetId]) -> None:
        for target in targets:
            self.supply.obtain(self.journal.targets[target])

    def testable(self, target: TargetId) -> bool:
        obtained = self.supply.asked.get(self.journal.targets[target].artifact_key)
        return target not in self.strikes.out and not (obtained and obtained.failure)

    def round(
        self, stage: Stage, number: int, order: Sequence[TargetId], limit: float
    ) -> list[Launch]:
        journal = self.journal
        missing = [
            journal.targets[one] for one in order if number not in journal.rounds(stage, one)
        ]
        if artifacts := [*map(self.supply.artifact, missing)]:
            with self.turns.take():
                # A launch like the earlier ones may finish.
                grace = max(_GRACE, 2 * max(self._handed.values(), default=0))
                ends = time.monotonic() + limit
                for target, artifact in zip(missing, artifacts, strict=True):
                    try:
                        deadline = max(ends, time.monotonic() + grace)
                        journal.append(self._launch(target, artifact, stage, number, deadline))
                    except OutOfTime:
                        self.tell(
                            Caveat("out_of_time", targets=(target,), about=target.revision.name)
                        )
                        break
        launches = [own[number] for one in order if number in (own := journal.rounds(stage, one))]
        for launch in launches:
            workload = journal.workload(launch.target)
            if (name := workload.configuration.scenario) not in self._passes:
                alike = (
                    one
                    for one in launches
                    if journal.targets[one.target].configuration.scenario == name
                )
                self._passes[name] = passes(workload, [one.outcome for one in alike])
        for launch in launches:
            if (key := (stage, number, launch.target)) not in self._handed:
                self._handed[key] = launch.seconds
                self._keep_score(launch)
        return launches

    def profile(self, target: TargetId, number: int) -> tuple[Stacks, float] | None:
        """A launch that counts in no verdict: its stacks, and how long its requests took."""
        journal, chosen = self.journal, self.journal.targets[target]
        file = journal.folder / f"logs/profile-{target}-{number}.json"
        if not file.exists():
            taken: list[tuple[Stacks, float]] = []
            artifact, log = self.supply.artifact(chosen), file.with_suffix(".log")
            terms = Terms(
                self._env(chosen), log, 1, math.inf, profiled=lambda *both: taken.append(both)
            )
            with self.turns.take():
                self.tell(Activity("launch", chosen.label))
                while not self.launcher.launch(artifact, chosen, journal.workload(target), terms):
                    taken.clear()
            write_atomically(file, json.dumps(taken))
        return next(((stacks, wall) for stacks, wall in json.loads(file.read_bytes())), None)

    def replaying(self, target: TargetId, requests: Sequence[Request]) -> TargetId:
        """The same revision and configuration, on other requests."""
        base, workload = self.journal.targets[target], self.journal.workload(target)
        assert workload.scenario
        name = (
            f"{base.configuration.name or ''} requests-{key_of([*map(vars, requests)])[:6]}".strip()
        )
        setup = replace(base.configuration, name=name, is_trial=True)
        if name not in self.journal.workloads:
            scenario = replace(workload.scenario, requests=tuple(requests), remarks=())
            self.journal.append(
                replace(workload, configuration=setup, scenario=scenario, remarks=())
            )
        return self.journal.identify(base.revision, setup)

    def impossible(self, like: Target, label: str, why: str) -> TargetId:
        """A target that stands for what could not even be put together."""
        revision = Revision(like.revision.source, label, label, is_trial=True)
        target = self.journal.identify(revision, like.configuration)
        self.journal.append_once(Obtained(target, 0, failure=why))
        return target

    def varied(self, target: TargetId, changes: Sequence[Change]) -> TargetId:
        """The same revision and workload, with these changes to its configuration."""
        base, workload = self.journal.targets[target], self.journal.workload(target)
        setup = applied(base.configuration, changes)
        if setup.name not in self.journal.workloads:
            self.journal.append(replace(workload, configuration=setup))
        return self.journal.identify(base.revision, setup) if changes else target

    def build_cost(self) -> float:
        costs = [obtained.seconds for obtained in self.supply.asked.values() if obtained.built]
        return max(_CHEAPEST_BUILD, median(costs or [0]) / median(self._handed.values() or [1]))

    def _launch(
        self, target: Target, artifact: Artifact, stage: Stage, number: int, deadline: float
    ) -> Launch:
        journal, workload = self.journal, self.journal.workload(target.id)
        log = journal.log_name(f"{len(journal.of(Launch)) + 1:04}", target)
        env = self._env(target)
        terms = Terms(
            env, journal.folder / log, self._passes.get(target.configuration.scenario, 1), deadline
        )
        self.tell(Activity("launch", target.label))
        started, clock = time.time(), time.perf_counter()
        while not (outcome := self.launcher.launch(artifact, target, workload, terms)):
            self.tell(Notice("warmed", target.label))
            terms = replace(terms, deadline=deadline + time.perf_counter() - clock)
            started, clock = time.time(), time.perf_counter()
        if logs.shows_full_disk(outcome.failure or ""):
            raise MachineError("The disk filled up during a launch.", "Free some, then resume.")
        return Launch(target.id, stage, number, outcome, time.perf_counter() - clock, started, log)

    def _env(self, target: Target) -> dict[str, str]:
        start = self.journal.start
        return start.environment | start.spec.launch.env | target.configuration.env

    def _keep_score(self, launch: Launch) -> None:
        target, reason = self.journal.targets[launch.target], str(launch.outcome.failure)
        telling = self.journal.workload(target.id).counts(launch.outcome.timed_out)
        self.strikes.count(launch, telling=telling)
        if target.id in self.strikes.out and self.journal.append_once(Dropped(target.id, reason)):
            self.tell(Notice("untestable", target.label, reason))
