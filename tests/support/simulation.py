"""A bench on which the test server runs within this process, on a simulated clock.

The product's own code launches, replays and reads the replies. Only the process, the socket and
the clock are stand-ins, so a job takes no real time and its noise is seeded.
"""

import asyncio
import json
import random
import selectors
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from regbisect.domain import launch as launch_types
from regbisect.domain.launch import Outcome
from regbisect.errors import LaunchFailed, NoProfiler, OutOfTime, TimedOut
from regbisect.execute import command, launch, replay, serving
from regbisect.execute.runtimes import process
from regbisect.execute.sampler import Sampler
from regbisect.jobs.lab import bench
from regbisect.servers import ollama
from regbisect.servers.client import Response
from tests.support.repos import BENCH
from tests.support.server import Killed, Server

NEEDS_A_PROCESS = {"busy", "converts", "orphan", "port", "flood", "endless", "never ready"}
NOISE = 0.05  # A wait is late by about this share, and never early.
START_UP, ROUND_TRIP = 0.03, 0.0005  # seconds


class Clock:
    """It stands in for the module `time`."""

    def __init__(self):
        self.now = 1000.0

    def perf_counter(self):
        return self.now

    monotonic = perf_counter
    time = staticmethod(time.time)

    def sleep(self, seconds):
        if seconds > 0:
            self.now += max(seconds, 1e-9)  # A shorter wait could be lost to rounding.


class Loop(asyncio.SelectorEventLoop):
    """Where a real loop would wait, this one moves the clock on."""

    def __init__(self, clock):
        selector = selectors.SelectSelector()
        selector.select = lambda timeout: clock.sleep(timeout) or []
        super().__init__(selector)
        self.time = clock.monotonic


class Process:
    """It stands in for a server's process tree, and for the one process in it."""

    pid = 0

    def __init__(self, simulation, argv, folder, env, log):
        self.started, self.status = simulation.clock.now, None
        how = json.loads(Path(folder, "behaviour.json").read_bytes())
        say = lambda line: print(line, file=log, flush=True)  # noqa: E731
        flags = argv[next((at for at, word in enumerate(argv) if word.endswith(".py")), 0) :]
        now = simulation.clock.perf_counter
        self.server = Server(how, env, flags, say, now, simulation.chance)
        if needs := NEEDS_A_PROCESS & {*self.server.how, self.server.fault}:
            pytest.fail(f"A test of {needs} needs the mark `processes`.")
        try:
            self.server.start()
        except SystemExit as ending:
            say(ending.code)
            self.status = "exited with status 1"

    def ending(self):
        return self.status

    def processes(self):
        return [self]

    def kill(self):
        self.status = "was killed by signal 9 (Killed), as happens when memory runs out"

    def memory_info(self):
        return SimpleNamespace(rss=10_000_000 + sum(map(len, self.server.leaked)))


class MemorySampler(Sampler):
    """It has no thread, and reads the memory only after each request."""

    def __enter__(self):
        self.find_processes()
        return self

    def __exit__(self, *_):
        self.memory()
        self.gauges["usable_cores"] = 2


class Simulation:
    def __init__(self):
        self.clock, self.chance = Clock(), random.Random(0)
        self.process = None

    @contextmanager
    def installed(self):
        with pytest.MonkeyPatch.context() as patch:
            for module in (bench, launch, launch_types, ollama, replay, serving):
                patch.setattr(module, "time", self.clock)
            patch.setattr(process, "spawn", self.spawn)
            patch.setattr(process.Server, "listens", lambda server: True)
            patch.setattr(serving, "Guard", self.guard)
            patch.setattr(serving, "connect", self.connect)
            patch.setattr(serving, "is_open", lambda port, timeout: False)
            patch.setattr(launch, "Sampler", MemorySampler)
            patch.setattr(replay, "event_loop", lambda: asyncio.Runner(loop_factory=self.loop))
            patch.setattr(replay, "fetch", self.fetch)
            patch.setattr(command, "run", self.run_command)
            yield

    def loop(self):
        return Loop(self.clock)

    def noisy(self, seconds):
        return seconds * (1 + abs(self.chance.gauss(0, NOISE)))

    @contextmanager
    def spawn(self, argv, folder, env, log):
        with log.open("a", encoding="utf-8") as file:
            self.process = Process(self, argv, folder, env, file)
            self.clock.sleep(self.noisy(START_UP))
            yield self.process

    @contextmanager
    def guard(self, stop, is_over, log, crashed):
        yield
        if is_over():
            raise OutOfTime

    def connect(self, port, timeout):
        transport = httpx.MockTransport(self.answer_untimed)
        address = f"http://127.0.0.1:{port}"
        return httpx.Client(base_url=address, timeout=timeout, transport=transport)

    def answer_untimed(self, request):
        if self.process.status:
            raise httpx.ConnectError("refused")
        self.process.server.note(request.method, request.url.path, request.content)
        steps = self.process.server.answer(request.url.path, json.loads(request.content or "{}"))
        return httpx.Response(200, content=b"".join(s for s in steps if isinstance(s, bytes)))

    async def fetch(self, port, method, path, content, timeout):
        server, body = self.process.server, json.loads(content or "{}")
        server.note(method, path, content)
        response = Response(self.clock.now, 500 if server.is_named("fail_when", body) else 200)
        try:
            async with asyncio.timeout(timeout):
                await asyncio.sleep(self.noisy(ROUND_TRIP))
                for step in server.answer(path, body) if response.status == 200 else ():
                    if isinstance(step, bytes):
                        response.chunks.append((self.clock.now, step))
                    else:
                        await asyncio.sleep(self.noisy(step))
        except TimeoutError:
            raise TimedOut(f"the server sent nothing for {timeout:g} s") from None
        except Killed:
            self.process.kill()
            raise LaunchFailed("the connection broke: there was no reply") from None
        return response

    def run_command(self, spec, program, inherited, terms):
        """Does what `BENCH` does."""
        costs = (file.read_text().split() for file in program.folder.glob("costs/*"))
        total = sum(float(words[0]) for words in costs if words)
        value = float(f"{total * (1 + self.chance.random() / 50):.6g}")
        terms.log.write_text(f"{value}\n")
        self.clock.sleep(self.noisy(START_UP))
        return Outcome({"value": value})


class RealBench(bench.LocalBench):
    """It starts processes, and does not stop to see that other tests keep the machine busy."""

    def look_for_other_load(self, workload):
        pass


class SimulatedBench(RealBench):
    """A command other than `BENCH` runs for real, and so does a traced launch."""

    simulation = None  # Each test gets its own.

    def play(self, orders, round):
        is_real = self.launcher._spec.launch.command not in (None, BENCH)
        with nullcontext() if is_real else self.simulation.installed():
            yield from super().play(orders, round)

    def profile(self, orders):
        raise NoProfiler("a simulated server uses no processor")

    def help(self, orders):
        with self.simulation.installed():
            return super().help(orders)
