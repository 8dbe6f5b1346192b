"""Sends a scenario's requests, in order, and keeps the times of each."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

from regbisect.domain.workload import Body, Request
from regbisect.errors import LaunchFailed
from regbisect.execute.sampler import Sampler
from regbisect.servers.client import send
from regbisect.servers.protocols import ServerProtocol
from regbisect.servers.reply import Reply


@dataclass(frozen=True, slots=True)
class Exchange:
    """A request, its reply, and the server's memory after it."""

    request: Request
    reply: Reply
    memory: dict[str, float]


@dataclass(frozen=True)
class Replay:
    client: httpx.Client
    protocol: ServerProtocol
    model: str
    sampler: Sampler
    from_idle: bool  # let the GPU go idle before each request
    held_back: Mapping[str, float] = field(default_factory=dict)  # request → seconds
    _openings: set[str] = field(default_factory=set)

    def load(self, first: Request, *, on_request: bool = False) -> Reply | None:
        request = self.protocol.load_request(first, self.model)
        if on_request and not request:
            least = {"prompt": "Hi", "options": {"num_predict": 1}}
            request = self.protocol.request("/api/generate", least, self.model)
        loaded = send(self.client, *request, self.protocol.read) if request else None
        self.sampler.find_processes()
        return loaded

    def play(self, requests: Sequence[Request], earlier_passes: int = 0) -> list[Exchange]:
        exchanges: list[Exchange] = []
        sent = earlier_passes * sum(request.warmup + request.repeat for request in requests)
        for request in requests:
            numbers = range(sent, sent := sent + request.warmup + request.repeat)
            for number in numbers[: request.warmup]:
                self._send(request, number)
            exchanges += self._measure(request, numbers[request.warmup :])
        self._settle()
        return exchanges

    def _measure(self, request: Request, numbers: range) -> list[Exchange]:
        if request.concurrency == 1:
            return [self._send(request, number, alone=True) for number in numbers]
        pool = ThreadPoolExecutor(request.concurrency)
        try:
            return list(pool.map(lambda number: self._send(request, number), numbers))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, request: Request, number: int, *, alone: bool = False) -> Exchange:
        body = _with_opening(request.body, number) if request.defeat_cache else request.body
        path, body = self.protocol.request(request.path, body, self.model)
        if request.cold:
            self.protocol.unload(self.client, self.model)
        if alone:
            self._settle()
        if delay := self.held_back.get(request.label, 0):
            time.sleep(delay)
        reply = send(self.client, path, body, self.protocol.read)
        reply.sent -= delay  # the clock ran while we held it back
        if reply.misshapen is not None:
            raise LaunchFailed(f"the reply is not what {path} promises: {reply.misshapen}")
        if (
            (opening := _opening(body)) in self._openings
            and reply.counts_cached
            and not request.cold
        ):
            reply.processed_tokens = None  # a cache hit would pass for speed
        self._openings.add(opening)
        return Exchange(request, reply, self.sampler.memory())

    def _settle(self) -> None:
        if self.from_idle:
            self.sampler.gpu.wait_until_idle(time.perf_counter())


def _opening(body: Body) -> str:
    first = (body.get("messages") or [{}])[0].get("content")
    return str(body.get("system") or body.get("prompt") or first)[:64]


def _with_opening(body: Body, number: int) -> Body:
    """Servers reuse the longest prefix that they know, so a new opening defeats the cache."""
    opening = f"{str(number)[::-1]}. "
    for key in ("system", "prompt"):
        if isinstance(body.get(key), str):
            return body | {key: opening + body[key]}
    first, *rest = body.get("messages") or [{}]
    if isinstance(first.get("content"), str):
        return body | {"messages": [first | {"content": opening + first["content"]}, *rest]}
    return body
