"""One machine's part in a job: it launches what the lab orders, one at a time."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from regbisect.domain.events import Activity, Event, Notice
from regbisect.domain.launch import Launch, Stacks, Stage, Terms
from regbisect.domain.target import Artifact, Target
from regbisect.domain.workload import Workload
from regbisect.errors import MachineError, OutOfTime
from regbisect.files import logs
from regbisect.jobs.launcher import Launcher
from regbisect.jobs.turns import Turns


@dataclass(frozen=True)
class Order:
    target: Target
    workload: Workload
    env: dict[str, str]
    passes: int
    log: str  # within the results folder


@dataclass(frozen=True)
class Round:
    """It is cut short after `limit` seconds, but each launch gets at least `grace`."""

    stage: Stage
    number: int
    limit: float
    grace: float


class Bench(Protocol):
    def play(self, orders: Sequence[Order], round: Round) -> Iterator[Launch]: ...

    def profile(self, orders: Sequence[Order]) -> list[tuple[Stacks, float] | None]:
        """For each, its stacks and how long its requests took."""

    def help(self, orders: Sequence[Order]) -> list[str]: ...


@dataclass(frozen=True)
class LocalBench:
    launcher: Launcher
    artifact: Callable[[Target], Artifact]
    folder: Path
    turns: Turns
    tell: Callable[[Event], None]
    is_abandoned: Callable[[], bool] = bool

    def play(self, orders: Sequence[Order], round: Round) -> Iterator[Launch]:
        artifacts = [self.artifact(order.target) for order in orders]
        with self.turns.take():
            ends = time.monotonic() + round.limit
            for order, artifact in zip(orders, artifacts, strict=True):
                try:
                    terms = self._terms(order, max(ends, time.monotonic() + round.grace))
                    yield self._launch(order, artifact, terms, round)
                except OutOfTime:
                    return

    def profile(self, orders: Sequence[Order]) -> list[tuple[Stacks, float] | None]:
        return [*map(self._profile, orders)]

    def help(self, orders: Sequence[Order]) -> list[str]:
        artifacts = [self.artifact(order.target) for order in orders]
        with self.turns.take():
            return [
                self.launcher.help(artifact, order.target, order.workload, self.folder / order.log)
                for order, artifact in zip(orders, artifacts, strict=True)
            ]

    def _launch(self, order: Order, artifact: Artifact, terms: Terms, round: Round) -> Launch:
        target = order.target
        self.tell(Activity("launch", target.label))
        started, clock = time.time(), time.perf_counter()
        while not (outcome := self.launcher.launch(artifact, target, order.workload, terms)):
            self.tell(Notice("warmed", target.label))
            terms = replace(terms, deadline=terms.deadline + time.perf_counter() - clock)
            started, clock = time.time(), time.perf_counter()
        if logs.shows_full_disk(outcome.failure or ""):
            raise MachineError("The disk filled up during a launch.", "Free some, then resume.")
        seconds = time.perf_counter() - clock
        return Launch(target.id, round.stage, round.number, outcome, seconds, started, order.log)

    def _profile(self, order: Order) -> tuple[Stacks, float] | None:
        taken: list[tuple[Stacks, float]] = []
        terms = replace(self._terms(order, math.inf), profiled=lambda *both: taken.append(both))
        artifact = self.artifact(order.target)
        with self.turns.take():
            self.tell(Activity("launch", order.target.label))
            while not self.launcher.launch(artifact, order.target, order.workload, terms):
                taken.clear()
        return taken[-1] if taken else None

    def _terms(self, order: Order, deadline: float) -> Terms:
        return Terms(
            order.env,
            self.folder / order.log,
            order.passes,
            deadline,
            is_abandoned=self.is_abandoned,
        )
