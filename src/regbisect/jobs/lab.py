"""Hands out rounds: from the journal if it has them, or else real ones.

The search is seeded, so a resumed job asks for the same rounds in the same order. All that it can
learn here therefore depends only on what has been handed to it so far.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from regbisect.artifacts.cache import key_of
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Event, Notice
from regbisect.domain.journal import Dropped, Obtained
from regbisect.domain.launch import Launch, Stacks, Stage
from regbisect.domain.settings import Change, applied
from regbisect.domain.target import Revision, Target, TargetId
from regbisect.domain.workload import Request
from regbisect.files import write_atomically
from regbisect.jobs.bench import Bench, Order, Round
from regbisect.jobs.storage import OpenJournal
from regbisect.jobs.supply import Supply
from regbisect.search.passes import passes
from regbisect.search.strikes import Strikes

_GRACE = 5  # seconds
_CHEAPEST_BUILD = 10  # in launches: a build also costs disk, and the next may not be cached


@dataclass
class JournalledLab:
    journal: OpenJournal
    supply: Supply
    bench: Bench
    tell: Callable[[Event], None]
    strikes: Strikes = field(default_factory=Strikes)
    _passes: dict[str | None, int] = field(
        default_factory=dict
    )  # by scenario, from its first round
    _handed: dict[tuple[Stage, int, TargetId], float] = field(default_factory=dict)

    def prepare(self, targets: Sequence[TargetId]) -> None:
        self.expect(targets)
        for target in targets:
            self.supply.obtain(self.journal.targets[target])

    def expect(self, targets: Sequence[TargetId]) -> None:
        self.supply.expect([self.journal.targets[target] for target in targets])

    @property
    def builders(self) -> int:
        return self.journal.start.builders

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
        first = len(journal.of(Launch)) + 1
        orders = [self._order(target, f"{at:04}") for at, target in enumerate(missing, first)]
        grace = max(
            _GRACE, 2 * max(self._handed.values(), default=0)
        )  # for one like the earlier ones
        for launch in self.bench.play(orders, Round(stage, number, limit, grace)) if orders else ():
            journal.append(launch)
        if late := next(
            (one for one in missing if number not in journal.rounds(stage, one.id)), None
        ):
            self.tell(Caveat("out_of_time", targets=(late,), about=late.revision.name))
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

    def profile(self, sides: Sequence[TargetId], number: int) -> list[tuple[Stacks, float] | None]:
        """A round that counts in no verdict: each side's stacks, and how long its requests took."""
        file = self.journal.folder / f"logs/profiles-{'-'.join(map(str, sides))}-{number}.json"
        if not file.exists():
            orders = [
                replace(self._order(self.journal.targets[side], "profile"), passes=1)
                for side in sides
            ]
            write_atomically(file, json.dumps(self.bench.profile(orders)))
        return [taken and (taken[0], taken[1]) for taken in json.loads(file.read_bytes())]

    def help(self, side: TargetId) -> str:
        return self.bench.help([self._order(self.journal.targets[side], "help")])[0]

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

    def _order(self, target: Target, prefix: str) -> Order:
        journal, start = self.journal, self.journal.start
        env = start.environment | start.spec.launch.env | target.configuration.env
        passes = self._passes.get(target.configuration.scenario, 1)
        return Order(
            target, journal.workload(target.id), env, passes, journal.log_name(prefix, target)
        )

    def _keep_score(self, launch: Launch) -> None:
        target, reason = self.journal.targets[launch.target], str(launch.outcome.failure)
        telling = self.journal.workload(target.id).counts(launch.outcome.timed_out)
        self.strikes.count(launch, telling=telling)
        if target.id in self.strikes.out and self.journal.append_once(Dropped(target.id, reason)):
            self.tell(Notice("untestable", target.label, reason))
