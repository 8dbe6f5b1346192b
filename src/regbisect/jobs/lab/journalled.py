"""Hands out rounds: from the journal if it has them, or else real ones.

The search is seeded, so a resumed job asks for the same rounds in the same order. All that it can
learn here therefore depends only on what has been handed to it so far.
"""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import median

from regbisect.artifacts.cache import key_of
from regbisect.domain import settings
from regbisect.domain.events import Event
from regbisect.domain.launch import Launch, Stacks, Stage, Trace, TracerName
from regbisect.domain.messages import Message
from regbisect.domain.records import Dropped
from regbisect.domain.target import Configuration, Target, TargetId
from regbisect.files import write_atomically
from regbisect.jobs.lab.bench import Bench, Order, Round
from regbisect.jobs.lab.supply import Supply
from regbisect.jobs.storage.journals import OpenJournal
from regbisect.search.lab import Strikes, passes
from regbisect.search.order import TURN

_GRACE = 5  # A launch gets at least this many seconds, however late it is.
# The user's model returns with their next request, so look again after these seconds.
_LOOK_AGAIN = 10
CHEAPEST_BUILD = 10  # The unit is a launch. A build also costs disk, and may not be cached.


@dataclass
class JournalledLab:
    journal: OpenJournal
    supply: Supply
    bench: Bench
    tell: Callable[[Event], None]
    make_room: Callable[[], None] = lambda: None
    _looked: float = 0  # Room was last made at this time.
    _stage: Stage | None = None  # The latest launch belonged to this stage.
    strikes: Strikes = field(default_factory=Strikes)
    # Each target has the latest failure that was handed out.
    failures: dict[TargetId, str] = field(default_factory=dict)
    _passes: dict[str | None, int] = field(default_factory=dict)  # The keys are scenarios.
    _helps: dict[TargetId, str] = field(default_factory=dict)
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

    def side(self, target: TargetId) -> str:
        """Targets that differ only in their kind of work are on the same side."""
        own = self.journal.targets[target]
        chosen = settings.differences(Configuration(), own.configuration)
        return key_of(own.artifact_key, own.copy, chosen)

    def round(
        self, stage: Stage, number: int, order: Sequence[TargetId], limit: float
    ) -> list[Launch]:
        if self._missing(stage, number, order):
            # Launches from before a break must not be paired with those after it.
            unplayed = [target for target in order if (stage, number, target) not in self._handed]
            missing = [self.journal.targets[target] for target in unplayed]
            # A late launch still gets as long as the earlier ones took, with room to spare.
            grace = max(_GRACE, 2 * max(self._handed.values(), default=0))
            kinds = {target.configuration.scenario for target in missing}
            is_shared = self.journal.start.spec.shares_launches and len(kinds) > 1
            self._launch(missing, Round(stage, number, limit, grace, is_shared))
        if late := self._missing(stage, number, order):
            self.tell(Message("out_of_time", targets=(late[0],), about=late[0].name))
        recorded = [self.journal.rounds(stage, target).get(number) for target in order]
        launches = [launch for launch in recorded if launch]
        self._choose_passes(launches)
        for launch in launches:
            if (stage, number, launch.target) not in self._handed:
                self._handed[stage, number, launch.target] = launch.seconds
                self._keep_score(launch)
        return launches

    def profile(self, sides: Sequence[TargetId], number: int) -> list[tuple[Stacks, float] | None]:
        """Returns each side's stacks and its requests' time. The round counts in no verdict."""
        file = self.journal.folder / f"logs/profiles-{'-'.join(map(str, sides))}-{number}.json"
        if not file.exists():
            self.make_room()
            orders = [self._order(self.journal.targets[side], "profile") for side in sides]
            taken = self.bench.profile([replace(order, passes=1) for order in orders])
            write_atomically(file, json.dumps(taken))
        return [(side[0], side[1]) if side else None for side in json.loads(file.read_bytes())]

    def trace(self, sides: Sequence[TargetId], number: int, tracer: TracerName) -> list[Trace]:
        """Returns each side's trace. The round counts in no verdict."""
        file = self.journal.folder / f"logs/traces-{'-'.join(map(str, sides))}-{number}.json"
        if not file.exists():
            self.make_room()
            orders = [self._order(self.journal.targets[side], f"trace{side}") for side in sides]
            traces = self.bench.trace(orders, tracer)
            write_atomically(file, json.dumps([asdict(trace) for trace in traces]))
        return [Trace(**trace) for trace in json.loads(file.read_bytes())]

    def help(self, side: TargetId) -> str:
        if side not in self._helps:
            order = self._order(self.journal.targets[side], "help")
            (self._helps[side],) = self.bench.help([order])
        return self._helps[side]

    def variables(self, target: Target) -> dict[str, str]:
        start, unset = self.journal.start, target.configuration.unset
        env = start.environment | start.spec.launch.env | target.configuration.env
        return {name: value for name, value in env.items() if name not in unset}

    def build_cost(self) -> float:
        costs = [obtained.seconds for obtained in self.supply.asked.values() if obtained.built]
        return max(CHEAPEST_BUILD, median(costs or [0]) / median(self._handed.values() or [1]))

    def _missing(self, stage: Stage, number: int, order: Sequence[TargetId]) -> list[Target]:
        missing = [target for target in order if number not in self.journal.rounds(stage, target)]
        return [self.journal.targets[target] for target in missing]

    def _launch(self, targets: Sequence[Target], round: Round) -> None:
        if round.stage != self._stage or time.monotonic() - self._looked > _LOOK_AGAIN:
            self.make_room()
            self._stage, self._looked = round.stage, time.monotonic()
        first = len(self.journal.of(Launch)) + 1
        orders = [self._order(target, f"{count:04}") for count, target in enumerate(targets, first)]
        orders = [self._as_control(order, round) for order in orders]
        if self._follows_a_hint(round.stage):
            orders = [replace(order, passes=1) for order in orders]
        for launch in self.bench.play(orders, round):
            self.journal.append(self._without_spare_replies(launch))

    def _follows_a_hint(self, stage: Stage) -> bool:
        """A hint's launches look only for large changes, which need no further passes."""
        kinds = ("search", "probe"), ("ends", "confirm")
        return self.journal.is_frugal and (stage.phase, stage.kind) in kinds

    def _as_control(self, order: Order, round: Round) -> Order:
        """The second launch of the side that others are held against has harmless changes."""
        workload, stage = order.workload, round.stage
        if not (workload.asks_for_answers and round.number % 2 and stage.kind in ("run", "ends")):
            return order
        groups = [stage.between] if stage.between else self.journal.plans[stage.phase].groups
        references = [group[-1 if workload.answers_like_last else 0] for group in groups]
        return replace(order, workload=replace(workload, is_control=order.target.id in references))

    def _without_spare_replies(self, launch: Launch) -> Launch:
        is_early = launch.stage == self.journal.plan.stage and launch.round < TURN
        if is_early or self.journal.workload(launch.target).asks_for_answers:
            return launch
        return replace(launch, outcome=replace(launch.outcome, answers=()))

    def _order(self, target: Target, prefix: str) -> Order:
        journal, env = self.journal, self.variables(target)
        passes = self._passes.get(target.configuration.scenario, 1)
        log = journal.log_name(prefix, target)
        return Order(target, journal.workload(target.id), env, passes, log)

    def _choose_passes(self, launches: Sequence[Launch]) -> None:
        """A scenario's first round decides how often each later launch replays it."""
        by_scenario = defaultdict(list)
        for launch in launches:
            workload = self.journal.workload(launch.target)
            if not workload.asks_for_answers:
                by_scenario[workload.configuration.scenario].append(launch)
        for name, alike in by_scenario.items():
            if name not in self._passes:
                workload = self.journal.workload(alike[0].target)
                logs = {launch.log for launch in alike}
                targets = {launch.target for launch in alike}
                together = [launch for launch in launches if launch.log in logs]
                own = [launch.outcome for launch in alike]
                shared = [launch.outcome for launch in together if launch.target not in targets]
                self._passes[name] = passes(workload, own, shared)

    def _keep_score(self, launch: Launch) -> None:
        target, reason = self.journal.targets[launch.target], str(launch.outcome.failure)
        telling = self.journal.workload(target.id).counts(launch.outcome.timed_out)
        if launch.outcome.failure:
            self.failures[target.id] = reason
        self.strikes.count(launch, telling=telling)
        if target.id in self.strikes.out and self.journal.append_once(Dropped(target.id, reason)):
            self.tell(Message("untestable", (target.label,), errors=(reason,)))
