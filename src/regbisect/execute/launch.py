"""One launch of a server."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

import httpx

from regbisect.domain.launch import Outcome, Served, Terms
from regbisect.domain.metrics import (
    ANSWERS,
    DISQUALIFIED,
    GOODPUT,
    GPU_ONSET,
    LOST,
    METRICS,
    TEXT_SPEED,
    Wait,
)
from regbisect.domain.workload import ModelFiles, Workload
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.execute import answers, figures, page_cache, profilers
from regbisect.execute.gpu import NO_GPU, GpuWatch
from regbisect.execute.guard import Slept
from regbisect.execute.probes import vulkan
from regbisect.execute.probes.probe import Probe
from regbisect.execute.probes.vulkan import Layer, Submissions
from regbisect.execute.replay import Exchange, Replay
from regbisect.execute.runtimes import Running
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.sampler import Sampler, no_sampler
from regbisect.execute.serving import Live, Server
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs
from regbisect.servers.protocols import PROTOCOLS

_REPLIES_KEPT, _PIECES_KEPT = 8, 32  # A few replies show whether answers plainly differ.
_OF_THE_PROCESS = ("ready", "load", "rss", "vram")
_ONLY_IF_NAMED = {GOODPUT, TEXT_SPEED, "itl", "time_to_answer"}
_CONCURRENT = "concurrent requests leave the GPU no idle moment"
_NOT_LOADED = "it saw no work, so the server's Vulkan loader may have passed it over"
_SHARED = "this work followed other work in the same launch"


class Work(NamedTuple):
    workload: Workload
    model: ModelFiles
    passes: int = 1


def launch(
    server: Server,
    works: Sequence[Work],
    probes: Sequence[Probe],
    terms: Terms,
    layer: Layer | None = None,
) -> list[Served]:
    """Serves the works in turn. It leaves out those after one that ended or hung the server."""
    with _under(layer, server) as (watched, submissions):
        parts = [
            _Part(watched, work, probes, terms, submissions, is_first=at == 0)
            for at, work in enumerate(works)
        ]
        served = _Launch(watched, parts, terms).run()
    return [
        Served(replace(outcome, no_layer=_why_no_layer(layer, outcome)), seconds)
        for outcome, seconds in served
    ]


@contextmanager
def _under(layer: Layer | None, server: Server) -> Iterator[tuple[Server, Submissions | None]]:
    if not (layer and layer.folder):
        yield server, None
        return
    with scratch_folder() as folder:
        file = folder / "submissions"
        env = {**server.env, **layer.variables(file, server.env)}
        yield replace(server, env=env), Submissions(file)


def _why_no_layer(layer: Layer | None, outcome: Outcome) -> str:
    """The reason is empty for a server that is known to run on another backend."""
    is_exact = outcome.onset_source is not None and outcome.onset_source.probe == vulkan.NAME
    if not layer or outcome.failure or is_exact or outcome.absent.get(GPU_ONSET) == _CONCURRENT:
        return ""
    if "backend" not in outcome.facts:
        return layer.why_absent
    return (layer.why_absent or _NOT_LOADED) if "Vulkan" in outcome.facts["backend"] else ""


@dataclass
class _Launch:
    """One process, from its start to its end."""

    server: Server
    parts: Sequence["_Part"]
    terms: Terms
    _served: list[Served] = field(default_factory=list)
    _logs: list[str] = field(default_factory=list)  # The log is kept as it stood after each work.
    _has_ended: bool = False

    def run(self) -> list[Served]:
        for part in self.parts:
            if part.is_cold:
                part.gauges["still_cached"] = page_cache.evict(part.model.files.values())
        live = None
        try:
            with self.server.running(self.terms.log, self.terms) as live:
                interruptibly(lambda: self._serve(live))
        except LaunchFailed as error:
            if not live:
                return [Served(self._never_ready(error))] * len(self.parts)
            # A sleep may have fallen into any of the works. A crash ended the last.
            kept = [] if isinstance(error, Slept) else self._with_logs()[:-1]
            return self._ending_with(kept, Outcome(failure=error.cause))
        served = self._with_logs()
        return self._ending_with(served[:-1], served[-1].outcome) if self._has_ended else served

    def _never_ready(self, error: LaunchFailed) -> Outcome:
        refusal = re.search(logs.REFUSAL, logs.trim(self.terms.log), re.IGNORECASE)
        waited: Wait | None = "ready" if isinstance(error, TimedOut) else None
        return Outcome(failure=error.cause, timed_out=waited, untestable=bool(refusal))

    def _with_logs(self) -> list[Served]:
        """A work's log explains its failure, or else gives its facts."""
        texts = [*self._logs[: len(self._served) - 1], logs.trim(self.terms.log)]
        served = []
        for (outcome, seconds), text in zip(self._served, texts, strict=False):
            if outcome.failure:
                outcome = replace(outcome, failure=logs.explain(outcome.failure, text))
            else:
                outcome = replace(outcome, facts=self.server.profile.read_facts(text))
            served.append(Served(outcome, seconds))
        return served

    def _ending_with(self, served: list[Served], failure: Outcome) -> list[Served]:
        """A model that did not load fails all the work that waits for it."""
        failed, *waiting = self.parts[len(served) :]
        alike = takewhile(lambda part: part.model == failed.model and not failed.is_loaded, waiting)
        return [*served, Served(failure), *(Served(failure) for _ in alike)]

    def _serve(self, live: Live) -> None:
        first = self.parts[0]
        first.values["ready"] = 1000 * (live.ready - live.process.started)
        if live.ready > live.answered:
            first.values["load"] = 1000 * (live.ready - live.answered)
        loads: dict[str, float | None] = {}  # The key is the model.
        for part in self.parts:
            started = time.perf_counter()
            outcome = part.run(live.process, live.client)
            load = loads.setdefault(part.model.model.name, part.values.get("load"))
            if not outcome.failure:
                outcome = self._with_own_load(part, outcome, load)
            seconds = time.perf_counter() - started if self._served else 0
            self._served.append(Served(outcome, seconds))
            if outcome.timed_out or (outcome.failure and live.process.ending()):
                self._has_ended = True
                return
            if part is not self.parts[-1]:
                self._logs.append(logs.so_far(self.terms.log))
        self.server.linger()

    def _with_own_load(self, part: "_Part", outcome: Outcome, load: float | None) -> Outcome:
        """A load from disk counts for the work that asked for one, wherever that stands."""
        values = dict(outcome.values)
        if part.is_cold and load:
            values["load"] = load
        elif any(other.is_cold and other.model == part.model for other in self.parts):
            values.pop("load", None)
        return replace(outcome, values=values)


class _Part:
    """One workload on a running server. Start-up and peak memory count only for the first."""

    def __init__(
        self,
        server: Server,
        work: Work,
        probes: Sequence[Probe],
        terms: Terms,
        submissions: Submissions | None,
        *,
        is_first: bool,
    ) -> None:
        workload = work.workload
        assert workload.scenario
        self.model = work.model
        self.is_cold = workload.scenario.cold_start
        self.values: dict[str, float] = {}
        self.gauges: dict[str, float] = {}
        self.is_loaded = False
        self._server = server
        self._is_first = is_first
        self._passes, self._repeatable = work.passes, workload.scenario.repeatable
        self._held_back, self._profiled = terms.held_back, terms.profiled
        self._workload, self._requests = workload, workload.requests
        self._primary, self._slo = workload.primary, workload.scenario.slo
        self._from_idle = GPU_ONSET in workload.primary
        self._counts_characters = TEXT_SPEED in workload.primary or workload.counts_characters
        self._probes = probes
        self._gpu = GpuWatch(probes, keep_samples=self._from_idle, submissions=submissions)

    def run(self, running: Running, client: httpx.Client) -> Outcome:
        try:
            return self._measure(running, client)
        except TimedOut as error:
            waited: Wait = "request" if self.is_loaded else "load"
            return Outcome(self.values, failure=error.cause, timed_out=waited)
        except LaunchFailed as error:
            time.sleep(0.05)  # A dying server closes its connections before it exits.
            ending = running.ending()
            doing = "" if self.is_loaded else " while loading the model"
            return Outcome(failure=f"the server {ending}{doing}" if ending else error.cause)

    def _measure(self, running: Running, client: httpx.Client) -> Outcome:
        profile = self._server.profile
        protocol = PROTOCOLS[profile.protocol]
        if self._workload.asks_for_answers:
            return self._answers(Replay(client, protocol, self.model))
        with Sampler(running.processes, self._gpu, running.started) as sampler:
            replay = Replay(client, protocol, self.model, sampler, self._from_idle, self._held_back)
            if loaded := replay.load(self._requests, on_request=profile.loads_on_request):
                self.values["load"] = 1000 * (loaded.finished - loaded.sent)
            self.is_loaded = True
            exchanges = self._play(replay, running)
        self.gauges |= sampler.gauges
        if self._is_first:
            self.gauges |= protocol.claims(client)
        # Sampling has ended, so that memory is that of one pass.
        again = replace(replay, sampler=no_sampler(), from_idle=False)
        further = [again.play(self._requests, number) for number in range(1, self._passes)]
        if further:
            self.gauges["passes"] = self._passes
        return self._outcome(exchanges, further, sampler, running.started)

    def _answers(self, replay: Replay) -> Outcome:
        self.is_loaded = True
        given = replay.answers(self._requests, is_control=self._workload.is_control)
        if all(answer.refusal for answer in given):
            raise LaunchFailed(str(given[0].refusal) if given else "no request has an answer")
        return Outcome(answers=given)

    def _play(self, replay: Replay, running: Running) -> list[Exchange]:
        if not self._profiled:
            return replay.play(self._requests)
        processes = running.processes()
        with scratch_folder() as folder:
            profiler = profilers.Profiler(folder, is_python=profilers.runs_python(processes))
            with profiler.attached(processes):
                exchanges = replay.play(self._requests)
            spans = figures.in_flight(exchanges)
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
            figures.timing(exchange, onsets.get(at), zero, in_characters=self._counts_characters)
            for at, exchange in enumerate(exchanges)
        ]
        timings = figures.averaged(timings, further, self._repeatable)
        values = self.values | sampler.peaks | figures.overall(exchanges, timings)
        tails, why_no_tail = figures.tails(exchanges, self._primary)
        values |= tails
        if self._slo:
            values[GOODPUT] = figures.goodput(exchanges, timings, self._slo)
        self.gauges |= figures.lateness(exchanges)
        if why_no_onset:
            # A mean over whichever requests happened to show would not be comparable.
            values.pop(GPU_ONSET, None)
        if self._gpu.probe and (position := self._probes.index(self._gpu.probe)):
            self.gauges["gpu_probe"] = position  # The first probe gave way to this one.
        if onsets:
            self.gauges["gpu_resolution_ms"] = round(1000 * self._gpu.resolution(), 1)
        reasons = figures.WHY_ABSENT | sampler.absent | {GPU_ONSET: why_no_onset}
        if any(request.unloads for request in self._requests):
            reasons["load"] = "the scenario unloads the model, so its requests load it"
        reasons |= {
            f"{name}_growth": reasons[name] for name in sampler.absent if name not in values
        }
        if not self._is_first:
            values = {name: values[name] for name in values if name not in _OF_THE_PROCESS}
            reasons |= dict.fromkeys(_OF_THE_PROCESS, _SHARED)
        unasked = {LOST, ANSWERS} | (_ONLY_IF_NAMED - set(self._primary))
        told = (name for name in METRICS if name not in unasked)
        return Outcome(
            values=values,
            absent={name: reasons[name] for name in told if name not in values} | why_no_tail,
            timings=tuple(timings),
            gauges=self.gauges,
            timeline=sampler.timeline(),
            answers=tuple(
                answers.answer(exchange.request, exchange.reply, _PIECES_KEPT)
                for exchange in exchanges[:_REPLIES_KEPT]
            ),
            onset_source=self._gpu.source if self._from_idle else None,
        )

    def _onsets(self, exchanges: list[Exchange]) -> tuple[dict[int, tuple[float, float]], str]:
        """Returns the onsets by the exchange's position, and why any is missing."""
        alone = {
            at: exchange
            for at, exchange in enumerate(exchanges)
            if exchange.alone and exchange.request.does_work
        }
        if not self._from_idle:
            unasked = f"it needs idle pauses, which only --metric {GPU_ONSET} adds here"
            return {}, unasked if self._gpu.probe or self._gpu.why_absent != NO_GPU else NO_GPU
        if not alone:
            return {}, _CONCURRENT
        found = self._gpu.onsets(figures.in_flight(alone.values()))
        known = {
            at: onset for at, onset in zip(alone, found, strict=True) if not isinstance(onset, str)
        }
        objections = map(self._gpu.objection, found, map(_first_output, alone.values()))
        if objection := next(filter(None, objections), ""):
            self.gauges[DISQUALIFIED] = 1
            # The probe's other onsets are no better. Only a calibration wants to see them.
            return known if self._held_back else {}, objection
        return known, next((onset for onset in found if isinstance(onset, str)), "")


def _first_output(exchange: Exchange) -> float | None:
    reply = exchange.reply
    arrived = reply.finished if reply.embedded else reply.first_text
    return arrived - reply.sent if arrived else None
