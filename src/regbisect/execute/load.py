"""When each of several requests in flight is sent."""

import asyncio
import gc
import random
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

from regbisect.domain.workload import Request

Step = tuple[Request, range]  # with the numbers of its repeats
Send = Callable[[Request, int, float | None], Coroutine[None, None, None]]  # the last: when due
_MOST_FILES = 10_240  # which macOS allows too


@contextmanager
def runner() -> Iterator[asyncio.Runner]:
    with asyncio.Runner() as made:
        # After an interruption it would print each request that was left behind.
        made.get_loop().set_exception_handler(lambda loop, context: None)
        yield made


def play(runner: asyncio.Runner, steps: Sequence[Step], send: Send) -> None:
    """The first failure ends them all."""
    try:
        with _undisturbed():
            runner.run(_play(steps, send))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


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
            await _until(start := start + request.pause)
            if request.rate:
                tasks.create_task(arrive(request, numbers, start))
                continue
            # Only a time that the scenario set can be missed.
            due, shared = start if request.overlap and request.pause else None, iter(numbers)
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
        if sys.platform != "win32":  # or later servers would inherit it
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
