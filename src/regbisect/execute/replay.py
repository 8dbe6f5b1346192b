"""Sends a scenario's requests, each at its time, and keeps the times of each."""

import asyncio
import gc
import random
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate

import httpx

from regbisect.domain.launch import Answer
from regbisect.domain.routes import Body
from regbisect.domain.workload import ModelFiles, Request, loaded_for
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.execute import answers
from regbisect.execute.sampler import Sampler, no_sampler
from regbisect.servers.client import Response, encode_body, fetch
from regbisect.servers.protocols import ServerProtocol, as_sent
from regbisect.servers.reply import Reply, error_text, reply_to

Step = tuple[Request, range]  # The range has the numbers of the request's repeats.
Send = Callable[[Request, int, float | None], Coroutine[None, None, None]]  # the last: when due
_MOST_FILES = 10_240  # So many open files are allowed on macOS too.
_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class Exchange:
    """A request, its reply, and the server's memory after it."""

    request: Request
    reply: Reply
    memory: dict[str, float]
    alone: bool = True
    late: float | None = None  # A request with a set time was sent so many seconds late.


@dataclass(frozen=True)
class Replay:
    client: httpx.Client
    protocol: ServerProtocol
    model: ModelFiles
    sampler: Sampler = field(default_factory=no_sampler)
    from_idle: bool = False  # The GPU goes idle before each request.
    held_back: Mapping[str, float] = field(default_factory=dict)  # request → seconds
    _openings: set[str] = field(default_factory=set)

    def load(self, requests: Sequence[Request], *, on_request: bool = False) -> Reply | None:
        if not (first := loaded_for(requests)):
            return None
        sent = self.protocol.load_request(first, self._alias(first))
        if on_request and not sent:
            sent = "/api/generate", {"prompt": "Hi", "options": {"num_predict": 1}}
        loaded = None
        if sent:
            request = Request("", *sent, model=first.model)
            with event_loop() as runner:
                loaded = self._read(request, 0, runner.run(self._fetch(request, 0)))
        self.sampler.find_processes()
        return loaded

    def play(self, requests: Sequence[Request], earlier_passes: int = 0) -> list[Exchange]:
        exchanges: list[Exchange] = []
        sent = earlier_passes * sum(request.warmup + request.repeat for request in requests)
        with event_loop() as runner:
            for group in _overlapping(requests):
                # Our servers keep their models, and a long pause is not waited out.
                for request in group:
                    if request.expired:
                        self.protocol.unload(self.client, self._alias(request))
                steps = []
                for request in group:
                    numbers = range(sent, sent + request.warmup + request.repeat)
                    sent = numbers.stop
                    for number in numbers[: request.warmup]:
                        self._alone(runner, replace(request, pause=0), number, settle=False)
                    steps.append((request, numbers[request.warmup :]))
                first, timed = steps[0]
                if len(group) > 1 or first.rate or first.concurrency > 1:
                    exchanges += self._together(runner, steps)
                else:
                    exchanges += [self._alone(runner, first, number) for number in timed]
        self._settle()
        return [exchange for exchange in exchanges if exchange.request.is_timed]

    def answers(self, requests: Sequence[Request], *, is_control: bool) -> tuple[Answer, ...]:
        """A control sends them backwards and several at once, which changes only the rounding."""
        chosen = answers.distinct(requests)

        async def ask_all() -> list[Answer]:
            slots = asyncio.Semaphore(_AT_ONCE if is_control else 1)

            async def ask(request: Request) -> Answer:
                async with slots:
                    return await self._answer(request)

            return await asyncio.gather(*map(ask, chosen[::-1] if is_control else chosen))

        with event_loop() as runner:
            return tuple(runner.run(ask_all()))

    async def _answer(self, request: Request) -> Answer:
        for way in answers.ways_to_ask(request):
            try:
                return answers.answer(request, self._read(way, 0, await self._fetch(way, 0)))
            except TimedOut:
                raise
            except LaunchFailed as error:
                cause = error.cause
        return answers.refused(request, cause)

    def _alone(
        self, runner: asyncio.Runner, request: Request, number: int, *, settle: bool = True
    ) -> Exchange:
        time.sleep(request.pause)
        if request.cold:
            self.protocol.unload(self.client, self._alias(request))
        if settle:
            self._settle()
        delay = self.held_back.get(request.label, 0)
        time.sleep(delay)
        reply = self._checked(request, number, runner.run(self._fetch(request, number)))
        reply.sent -= delay  # The clock ran while we held the request back.
        exchange = Exchange(request, reply, self.sampler.memory())
        if request.unloads:
            self.protocol.unload(self.client, self._alias(request), ask=False)
        return exchange

    def _together(self, runner: asyncio.Runner, steps: Sequence[Step]) -> list[Exchange]:
        """Replies are parsed once all are in, so that parsing holds up no other request."""
        arrived: list[tuple[int, Request, float | None, Response, dict[str, float]]] = []

        async def send(request: Request, number: int, due: float | None) -> None:
            response = await self._fetch(request, number)
            arrived.append((number, request, due, response, self.sampler.latest))

        try:
            with _undisturbed():
                runner.run(_play(steps, send))
        except ExceptionGroup as failures:  # The first failure has ended all the requests.
            raise failures.exceptions[0] from None
        exchanges = []
        for number, request, due, response, memory in sorted(arrived, key=lambda one: one[0]):
            reply = self._checked(request, number, response)
            late = None
            if due is not None:  # A user would have waited from the time when it was due.
                late = max(0, reply.sent - due)
                reply.sent = min(reply.sent, due)
            exchanges.append(Exchange(request, reply, memory, alone=False, late=late))
        if (last := steps[-1][0]).unloads:
            self.protocol.unload(self.client, self._alias(last), ask=False)
        return exchanges

    async def _fetch(self, request: Request, number: int) -> Response:
        path, body = as_sent(self.protocol, request, self._alias(request), number)
        content = encode_body(body) if request.method != "GET" else b""
        port, timeout = self.client.base_url.port or 0, self.client.timeout.read or 0
        response = await fetch(port, request.method, path, content, timeout)
        if not 200 <= response.status < 300:
            cause = error_text(response.content)
            raise LaunchFailed(f"{path} answered HTTP {response.status}: {cause}")
        return response

    def _read(self, request: Request, number: int, response: Response) -> Reply:
        return reply_to(*as_sent(self.protocol, request, "", number), response, self.protocol.read)

    def _checked(self, request: Request, number: int, response: Response) -> Reply:
        reply = self._read(request, number, response)
        if reply.misshapen is not None and request.is_timed:
            raise LaunchFailed(f"the reply is not what {reply.path} promises: {reply.misshapen}")
        is_cold = request.cold or request.expired
        opening = _opening(request.sent_body(number))
        if opening in self._openings and reply.counts_cached and not is_cold:
            reply.processed_tokens = None  # A cache hit would pass for speed.
        self._openings.add(opening)
        return reply

    def _alias(self, request: Request) -> str:
        return self.model.aliases.get(request.model or "", self.model.alias)

    def _settle(self) -> None:
        if self.from_idle:
            self.sampler.gpu.wait_until_idle(time.perf_counter())


def _overlapping(requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
    starts = [at for at, request in enumerate(requests) if not (at and request.overlap)]
    return (requests[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))


def _opening(body: Body) -> str:
    first = (body.get("messages") or [{}])[0].get("content")
    return str(body.get("system") or body.get("prompt") or first)[:64]


@contextmanager
def event_loop() -> Iterator[asyncio.Runner]:
    with asyncio.Runner() as made:
        # After an interruption it would print each request that was left behind.
        made.get_loop().set_exception_handler(lambda loop, context: None)
        yield made


def arrivals(rate: float, count: int, seed: int) -> Iterator[float]:
    """Seconds from the start of a Poisson process, the same in every launch."""
    chance = random.Random(f"arrivals {seed}")
    return accumulate((chance.expovariate(rate) for _ in range(count - 1)), initial=0.0)


async def _play(steps: Sequence[Step], send: Send) -> None:
    async def arrive(request: Request, numbers: range, start: float) -> None:
        offsets = arrivals(request.rate or 1, len(numbers), numbers.start)
        for number, offset in zip(numbers, offsets, strict=True):
            await _until(start + offset)
            tasks.create_task(send(request, number, start + offset))

    async def work(request: Request, numbers: Iterator[int], due: float | None) -> None:
        for turn, number in enumerate(numbers):
            if turn and request.pause and not request.overlap:
                await asyncio.sleep(request.pause)
            await send(request, number, None if turn else due)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for request, numbers in steps:
            start += request.pause
            await _until(start)
            if request.rate:
                tasks.create_task(arrive(request, numbers, start))
                continue
            # Only a time that the scenario set can be missed.
            due = start if request.overlap and request.pause else None
            shared = iter(numbers)
            for _ in range(request.concurrency):
                tasks.create_task(work(request, shared, due))


async def _until(moment: float) -> None:
    while (left := moment - time.perf_counter()) > 0:
        await asyncio.sleep(left)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A collection would stop the client for tens of milliseconds, and each stream takes a file."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        if sys.platform != "win32":  # Later servers must not inherit the higher limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
