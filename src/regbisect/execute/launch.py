"""One launch of a server."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import httpx

from regbisect.domain.launch import Outcome, Terms
from regbisect.domain.metrics import DISQUALIFIED, GOODPUT, GPU_ONSET, LOST, METRICS, Wait
from regbisect.domain.routes import ROUTES, only_loads
from regbisect.domain.workload import Workload
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.execute import figures, page_cache, profilers
from regbisect.execute.gpu import NO_GPU, GpuWatch
from regbisect.execute.guard import Guard
from regbisect.execute.probes.probe import Probe
from regbisect.execute.replay import Exchange, Replay
from regbisect.execute.runtimes import Running
from regbisect.execute.sampler import Sampler
from regbisect.execute.serving import PortTaken, Server
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs
from regbisect.servers.client import connect
from regbisect.servers.protocols import PROTOCOLS
from regbisect.servers.reply import Reply

_PORT_TRIES = 3
_PORT_IN_USE = re.compile(r"(?i)address already in use|couldn't bind|only one usage of each socket")


def launch(server: Server, workload: Workload, probes: Sequence[Probe], terms: Terms) -> Outcome:
    log = terms.log
    for _ in range(_PORT_TRIES):
        log.unlink(missing_ok=True)
        attempt = _Attempt(server, workload, probes, terms)
        outcome = attempt.run(log, terms.is_over)
        text = logs.trim(log)
        if not (
            attempt.waiting_for == "ready" and (attempt.port_taken or _PORT_IN_USE.search(text))
        ):
            break
    if outcome.failure:
        return replace(outcome, failure=logs.explain(outcome.failure, text))
    return replace(outcome, facts=server.profile.read_facts(text))


class _Attempt:
    def __init__(
        self, server: Server, workload: Workload, probes: Sequence[Probe], terms: Terms
    ) -> None:
        assert workload.scenario and server.model
        self.waiting_for: Wait = "ready"
        self.port_taken = False
        self._server = server
        self._model = server.model
        self._passes, self._repeatable = terms.passes, workload.scenario.repeatable
        self._held_back, self._profiled = terms.held_back, terms.profiled
        self._cold = workload.scenario.cold_start
        self._requests = workload.requests
        self._primary, self._slo = workload.primary, workload.scenario.slo
        self._from_idle = GPU_ONSET in workload.primary
        self._probes = probes
        self._gpu = GpuWatch(probes, keep_samples=self._from_idle)
        self._values: dict[str, float] = {}
        self._gauges: dict[str, float] = {}

    def run(self, log: Path, is_over: Callable[[], bool]) -> Outcome:
        if self._cold:
            self._gauges["still_cached"] = page_cache.evict(self._model.files.values())
        try:
            with self._server.start(log) as running:
                with Guard(
                    running.kill, is_over, log, crashed=self._server.profile.crashed
                ) as guard:
                    outcome = interruptibly(lambda: self._supervise(running))
                return Outcome(failure=guard.objection) if guard.objection else outcome
        except LaunchFailed as error:
            return Outcome(failure=error.cause)

    def _supervise(self, running: Running) -> Outcome:
        try:
            with connect(running.port, self._server.timeout) as client:
                return self._measure(running, client)
        except TimedOut as error:
            return Outcome(self._values, failure=error.cause, timed_out=self.waiting_for)
        except LaunchFailed as error:
            self.port_taken = isinstance(error, PortTaken)
            time.sleep(0.05)  # a dying server closes its connections before it exits
            ending = None if self.waiting_for == "ready" else running.ending()
            doing = " while loading the model" if self.waiting_for == "load" else ""
            return Outcome(failure=f"the server {ending}{doing}" if ending else error.cause)

    def _measure(self, running: Running, client: httpx.Client) -> Outcome:
        protocol = PROTOCOLS[self._server.profile.protocol]
        answered, ready = self._server.wait_until_ready(running, client)
        self._values["ready"] = 1000 * (ready - running.started)
        self.waiting_for = "load"
        with Sampler(running.processes, self._gpu, running.started) as sampler:
            replay = Replay(
                client, protocol, self._model, sampler, self._from_idle, self._held_back
            )
            if loaded := replay.load(
                self._requests, on_request=self._server.profile.loads_on_request
            ):
                self._values["load"] = 1000 * (loaded.finished - loaded.sent)
            elif ready > answered:
                self._values["load"] = 1000 * (ready - answered)
            self.waiting_for = "request"
            exchanges = self._play(replay, running)
        self._gauges |= sampler.gauges | protocol.claims(client)
        # Sampling has ended, so that memory is that of one pass.
        again = replace(
            replay, sampler=Sampler(list, GpuWatch([], keep_samples=False), 0), from_idle=False
        )
        further = [again.play(self._requests, number) for number in range(1, self._passes)]
        self._server.linger()
        self._gauges |= {"passes": self._passes} if further else {}
        return self._outcome(exchanges, further, sampler, running.started)

    def _play(self, replay: Replay, running: Running) -> list[Exchange]:
        if not self._profiled:
            return replay.play(self._requests)
        with profilers.profiler(
            is_python=profilers.runs_python(processes := running.processes())
        ) as profiler:
            with profiler.attached(processes):
                exchanges = replay.play(self._requests)
            spans = [(exchange.reply.sent, exchange.reply.finished) for exchange in exchanges]
            if (stacks := profiler.read(in_flight=spans)) is not None:
                self._profiled(stacks, 1000 * figures.covered(spans))
        return exchanges

    def _outcome(
        self,
        exchanges: list[Exchange],
        further: list[list[Exchange]],
        sampler: Sampler,
        zero: float,
    ) -> Outcome:
        onsets, why_no_onset = self._onsets(exchanges)
        timings = [
            figures.timing(exchange, onsets.get(at), zero) for at, exchange in enumerate(exchanges)
        ]
        timings = figures.averaged(timings, further, self._repeatable)
        values = self._values | sampler.peaks | figures.overall(exchanges, timings)
        tails, why_no_tail = figures.tails(exchanges, self._primary)
        values |= tails | (
            {GOODPUT: figures.goodput(exchanges, timings, self._slo)} if self._slo else {}
        )
        self._gauges |= figures.lateness(exchanges)
        if why_no_onset:
            # A mean over whichever requests happened to show would not be comparable.
            values.pop(GPU_ONSET, None)
        if self._gpu.probe and (position := self._probes.index(self._gpu.probe)):
            self._gauges["gpu_probe"] = position  # the first gave way to this one
        if onsets:
            self._gauges["gpu_resolution_ms"] = round(1000 * self._gpu.resolution(), 1)
        reasons = figures.WHY_ABSENT | sampler.absent | {GPU_ONSET: why_no_onset}
        if any(request.unloads for request in self._requests):
            reasons["load"] = "the scenario unloads the model, so its requests load it"
        reasons |= {
            f"{name}_growth": reasons[name] for name in sampler.absent if name not in values
        }
        unasked = {LOST} | {GOODPUT, "itl", "time_to_answer"} - set(self._primary)
        told = (name for name in METRICS if name not in unasked)
        return Outcome(
            values=values,
            absent={name: reasons[name] for name in told if name not in values} | why_no_tail,
            timings=tuple(timings),
            gauges=self._gauges,
            timeline=sampler.timeline(),
        )

    def _onsets(self, exchanges: list[Exchange]) -> tuple[dict[int, tuple[float, float]], str]:
        """By the exchange's position, and why any is missing."""
        alone = {
            at: exchange.reply
            for at, exchange in enumerate(exchanges)
            if exchange.alone
            and exchange.request.path in ROUTES
            and not only_loads(exchange.request.path, exchange.request.body)
        }
        if not self._from_idle:
            unasked = f"it needs idle pauses, which only --metric {GPU_ONSET} adds here"
            return {}, unasked if self._gpu.probe or self._gpu.why_absent != NO_GPU else NO_GPU
        if not alone:
            return {}, "concurrent requests leave the GPU no idle moment"
        found = self._gpu.onsets([(reply.sent, reply.finished) for reply in alone.values()])
        known = {
            at: onset for at, onset in zip(alone, found, strict=True) if not isinstance(onset, str)
        }
        objections = map(self._gpu.objection, found, map(_first_output, alone.values()))
        if objection := next(filter(None, objections), ""):
            self._gauges[DISQUALIFIED] = 1
            # Its other onsets are no better. Only a calibration wants to see how wrong they are.
            return known if self._held_back else {}, objection
        return known, next((onset for onset in found if isinstance(onset, str)), "")


def _first_output(reply: Reply) -> float | None:
    arrived = reply.finished if reply.embedded else reply.first_text
    return arrived - reply.sent if arrived else None
