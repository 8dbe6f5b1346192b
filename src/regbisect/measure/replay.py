"""Sends a scenario's requests, in order, and keeps the times of each."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from regbisect.domain.workload import Step
from regbisect.measure.requests import with_opening
from regbisect.measure.sampler import Sampler
from regbisect.servers.client import Exchange, exchange
from regbisect.servers.protocols import Dialect


@dataclass(frozen=True, slots=True)
class Answer:
    step: Step
    exchange: Exchange
    memory: dict[str, float]


@dataclass(frozen=True)
class Replay:
    client: httpx.Client
    dialect: Dialect
    model: str
    sampler: Sampler
    from_idle: bool  # let the GPU go idle before each request

    def load(self, first: Step) -> Exchange | None:
        request = self.dialect.load_request(first, self.model)
        loaded = exchange(self.client, *request) if request else None
        self.sampler.find_processes()
        return loaded

    def play(self, steps: Sequence[Step]) -> list[Answer]:
        answers: list[Answer] = []
        sent = 0
        for step in steps:
            numbers = range(sent, sent := sent + step.warmup + step.repeat)
            for number in numbers[: step.warmup]:
                self._send(step, number)
            answers += self._measure(step, numbers[step.warmup :])
        self._settle()
        return answers

    def _measure(self, step: Step, numbers: range) -> list[Answer]:
        if step.concurrency == 1:
            return [self._send(step, number, alone=True) for number in numbers]
        pool = ThreadPoolExecutor(step.concurrency)
        try:
            return list(pool.map(lambda number: self._send(step, number), numbers))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, step: Step, number: int, *, alone: bool = False) -> Answer:
        body = with_opening(step.body, number) if step.defeat_cache else step.body
        request = self.dialect.request(step.path, body, self.model)
        if step.cold:
            self.dialect.unload(self.client, self.model)
        if alone:
            self._settle()
        return Answer(step, exchange(self.client, *request), self.sampler.memory())

    def _settle(self) -> None:
        if self.from_idle:
            self.sampler.gpu.wait_until_idle(time.perf_counter())
