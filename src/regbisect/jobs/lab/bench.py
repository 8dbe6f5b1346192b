"""One machine's part in a job: it launches what the lab orders, one at a time."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from regbisect.domain.events import Activity, Event
from regbisect.domain.launch import Launch, Stacks, Stage, Terms, Trace, TracerName
from regbisect.domain.messages import Code, Message
from regbisect.domain.metrics import is_busy
from regbisect.domain.target import Artifact, Configuration, Program, Target
from regbisect.domain.workload import Workload
from regbisect.errors import MachineError, OutOfTime, Untestable
from regbisect.execute.sampler import busy_cores
from regbisect.files import logs
from regbisect.jobs.lab.launcher import Launcher, ServerLauncher
from regbisect.jobs.lab.turns import Turns


@dataclass(frozen=True)
class Order:
    target: Target
    workload: Workload
    env: dict[str, str]
    passes: int
    log: str  # The path lies within the results folder.


@dataclass(frozen=True)
class Round:
    """A round is cut short after `limit` seconds, but each launch gets at least `grace`."""

    stage: Stage
    number: int
    limit: float
    grace: float
    is_shared: bool = False  # One process serves all the orders that it can.


class Bench(Protocol):
    def play(self, orders: Sequence[Order], round: Round) -> Iterator[Launch]: ...

    def profile(self, orders: Sequence[Order]) -> list[tuple[Stacks, float] | None]:
        """Returns each order's stacks, and how long its requests took."""

    def trace(self, orders: Sequence[Order], tracer: TracerName) -> list[Trace]: ...

    def help(self, orders: Sequence[Order]) -> list[str]: ...


@dataclass(frozen=True)
class LocalBench:
    launcher: Launcher
    artifact: Callable[[Target], Artifact]
    folder: Path
    turns: Turns
    tell: Callable[[Event], None]
    is_abandoned: Callable[[], bool] = lambda: False

    def look_for_other_load(self, workload: Workload) -> None:
        """Threads that wait for each other on a busy machine can be a hundred times slower."""
        cores = os.cpu_count() or 1
        with self.turns.take():
            if is_busy(busy_cores(0.05), cores) and is_busy(busy := busy_cores(0.5), cores):
                code: Code = "still_busy" if workload.sets_threads else "busy"
                self.tell(Message(code, terms=(f"{min(busy, cores):.1f} of {cores}",)))

    def play(self, orders: Sequence[Order], round: Round) -> Iterator[Launch]:
        artifacts = {order.target.id: self.artifact(order.target) for order in orders}
        with self.turns.take(), suppress(OutOfTime):
            ends = time.monotonic() + round.limit
            for waiting in self._by_process(orders, round):
                while waiting:
                    deadline = max(ends, time.monotonic() + len(waiting) * round.grace)
                    artifact = artifacts[waiting[0].target.id]
                    launches = self._launch(waiting, artifact, deadline, round)
                    yield from launches
                    waiting = waiting[len(launches) :]

    def profile(self, orders: Sequence[Order]) -> list[tuple[Stacks, float] | None]:
        return [*map(self._profile, orders)]

    def trace(self, orders: Sequence[Order], tracer: TracerName) -> list[Trace]:
        traces = []
        for order in orders:
            target, terms = order.target, self._terms(order, math.inf)
            artifact = self.artifact(target)
            with self.turns.take():
                self.tell(Activity("launch", target.label))
                traces.append(self._servers.trace(artifact, target, order.workload, terms, tracer))
        return traces

    def help(self, orders: Sequence[Order]) -> list[str]:
        artifacts = [self.artifact(order.target) for order in orders]
        with self.turns.take():
            return [
                self._servers.help(artifact, order.target, order.workload, self.folder / order.log)
                for order, artifact in zip(orders, artifacts, strict=True)
            ]

    def equip(self, configuration: Configuration, like: Workload) -> Workload:
        """Returns the same work for the server that this configuration names."""

        def refuse() -> Artifact:
            raise Untestable("it would have to fetch the model itself")

        (draft,) = self.launcher.draft([configuration], {configuration.name: like})
        return self.launcher.equip(draft, refuse, self.folder / "logs/model.log")

    @property
    def _servers(self) -> ServerLauncher:
        assert isinstance(self.launcher, ServerLauncher)
        return self.launcher

    def _by_process(self, orders: Sequence[Order], round: Round) -> list[list[Order]]:
        """Within a process, the work for one model stays together, so that it is loaded once."""
        if not round.is_shared:
            return [[order] for order in orders]
        models = [order.workload.model for order in orders]
        processes = defaultdict(list)
        for order in orders:
            processes[self._servers.process_key(order.target, order.workload)].append(order)
        for served in processes.values():
            served.sort(key=lambda order: models.index(order.workload.model))
        return list(processes.values())

    def _launch(
        self, orders: Sequence[Order], artifact: Artifact, deadline: float, round: Round
    ) -> list[Launch]:
        first, workloads = orders[0], [order.workload for order in orders]
        is_named_for_work = (
            first.target.variant == f"scenario={first.target.configuration.scenario}"
        )
        is_one_of_many = len(orders) > 1 or is_named_for_work
        label = first.target.artifact_label if is_one_of_many else first.target.label
        terms = replace(self._terms(first, deadline), passes=[order.passes for order in orders])
        self.tell(Activity("launch", label))
        while True:
            started, clock = time.time(), time.perf_counter()
            served = self.launcher.launch(artifact, first.target, workloads, terms)
            in_all = time.perf_counter() - clock
            if not self._has_just_compiled(artifact) and served:
                break
            self.tell(Message("warmed", (label,)))
            terms = replace(terms, deadline=terms.deadline + in_all)
        if any(logs.shows_full_disk(outcome.failure or "") for outcome, _ in served):
            raise MachineError("The disk filled up during a launch.", "Free some, then resume.")
        rest = in_all - sum(seconds for _, seconds in served)
        return [
            Launch(
                order.target.id,
                round.stage,
                round.number,
                outcome,
                rest if order is first else seconds,
                started,
                first.log,
                is_shared=order is not first,
            )
            for order, (outcome, seconds) in zip(orders, served, strict=False)
        ]

    def _has_just_compiled(self, artifact: Artifact) -> bool:
        if not (isinstance(artifact, Program) and artifact.is_uncompiled):
            return False
        is_first = artifact.folder not in self.launcher.compiled
        self.launcher.compiled.add(artifact.folder)
        return is_first

    def _profile(self, order: Order) -> tuple[Stacks, float] | None:
        taken: list[tuple[Stacks, float]] = []
        terms = replace(self._terms(order, math.inf), profiled=lambda *both: taken.append(both))
        artifact = self.artifact(order.target)
        with self.turns.take():
            self.tell(Activity("launch", order.target.label))
            while not self.launcher.launch(artifact, order.target, [order.workload], terms):
                taken.clear()
        return taken[-1] if taken else None

    def _terms(self, order: Order, deadline: float) -> Terms:
        log = self.folder / order.log
        return Terms(order.env, log, [order.passes], deadline, is_abandoned=self.is_abandoned)
