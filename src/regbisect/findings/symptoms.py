"""What one launch or a history suggests is amiss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from regbisect.domain.history import Night
from regbisect.domain.launch import Outcome
from regbisect.domain.result import Diagnosis
from regbisect.domain.settings import WITHOUT, Change, changes_in
from regbisect.domain.text import words
from regbisect.domain.workload import KEEP_ALIVE, Request
from regbisect.findings import reuse
from regbisect.findings.caveats import leaves_gpu_unused
from regbisect.findings.observed import MOST_SLOTS, spilt_mb
from regbisect.scenario import habits, prefixes
from regbisect.servers.profile import Profile, matches
from regbisect.servers.protocols import PROTOCOLS

_CHARACTERS_A_TOKEN = 3  # Most text has more, so the count of tokens errs on the high side.
_SWAPPED_MB = 50
_ALL_LAYERS = 999


@dataclass(frozen=True)
class Symptom:
    """A suspicion, with the settings or requests that should end it. Some have neither to try."""

    suspicion: Diagnosis
    metric: str
    changes: tuple[Change, ...] = ()
    requests: tuple[Request, ...] = ()
    judged: str | None = None  # The remedy is judged on this request alone.


@dataclass(frozen=True)
class Examination:
    outcome: Outcome
    requests: Sequence[Request]
    profile: Profile
    variables: Mapping[str, str]  # The user set these variables.
    has_gpu: bool

    def of_the_traffic(self) -> list[Symptom]:
        return [
            *self._reloads(),
            *self._missed_cache(),
            *self.lost_cache(),
            *self.truncation(),
            *self._queueing(),
            *self._thinking(),
        ]

    def of_the_installation(self) -> list[Symptom]:
        return [*self._unused_gpu(), *self._layers(), *self._threads(), *self._swapping()]

    def _reloads(self) -> Iterator[Symptom]:
        models = len({request.model for request in self.requests})
        loads, is_cold = self._number("model loads"), any(one.cold for one in self.requests)
        if not PROTOCOLS[self.profile.protocol].can_unload or is_cold or 0 < loads <= models:
            return
        seen = {"loads": loads, "requests": len(self.outcome.timings)} if loads else {}
        found = list(habits.reloading(self.requests))
        for habit in found:
            changes = self._for_requests_without_options(habit.suspicion.values)
            if habit.suspicion.code == "unloads":
                changes = (Change.of([f"{KEEP_ALIVE}=-1"]),)
            suspicion = replace(habit.suspicion, seen=habit.suspicion.seen | seen)
            yield Symptom(suspicion, self._delay, changes, habit.without)
        if found or not loads:
            return
        limits = self._own_variables("*_KEEP_ALIVE", "*_MAX_LOADED_MODELS")
        cause = _named(limits) or ("model" if models > 1 else "")
        yield Symptom(Diagnosis("reloads", cause, seen=seen), self._delay, limits)

    def _missed_cache(self) -> Iterator[Symptom]:
        for habit in habits.missing_the_cache(self.requests):
            yield Symptom(habit.suspicion, self._delay, requests=habit.without)

    def lost_cache(self) -> Iterator[Symptom]:
        """Each request of a series is held against the first, which no cache can have served."""
        timings = {timing.request: timing for timing in reversed(self.outcome.timings)}
        first_of: dict[str, str] = {}
        for earlier, later in prefixes.steady(self.requests):
            if not (later.cold or later.overlap or later.expired or earlier.warmup):
                first_of[later.label] = first_of.get(earlier.label, earlier.label)
        pairs = [
            (timings[first], timings[later])
            for later, first in first_of.items()
            if {first, later} <= timings.keys()
        ]
        loss = reuse.of(pairs) if len(pairs) > 1 else None
        models = {request.model for request in self.requests}
        is_reloaded = self._number("model loads") > len(models)
        if loss in (None, "kept") or is_reloaded or any(self.truncation()):
            return
        seen = {"requests": len(pairs)}
        if loss == "counted_reuse":
            seen["cached"] = max(again.cached_tokens or 0 for _, again in pairs)
        remedies = self.profile.remedies
        remedy = remedies.get("sliding_window") or remedies.get("cache_lost", "")
        changes = tuple(changes_in(words(remedy)))
        # A session has one first request and many like its last, which alone the cache can serve.
        suspicion, last = Diagnosis("cache_lost", _named(changes), seen=seen), pairs[-1][1].request
        yield Symptom(suspicion, self._delay, changes, judged=last)

    def truncation(self) -> Iterator[Symptom]:
        context, needed = self._context, self._longest_prompt
        is_full = any((one.prompt_tokens or 0) >= context - 1 for one in self.outcome.timings)
        if context and (needed > context or is_full):
            changes = self._setting("context size", _power_of_two(max(needed, 2 * context)))
            suspicion = Diagnosis("prompt_truncated", _named(changes), seen={"context": context})
            yield Symptom(suspicion, self._delay, changes)

    def _queueing(self) -> Iterator[Symptom]:
        slots, at_once = self._number("parallel slots"), _most_at_once(self.outcome)
        is_overlapping = any(
            one.overlap or one.rate or one.concurrency > 1 for one in self.requests
        )
        if is_overlapping and 0 < slots < min(at_once, MOST_SLOTS):
            changes = self._setting("parallel slots", min(at_once, MOST_SLOTS))
            seen = {"slots": slots, "at_once": at_once}
            if "slot limit" in self.outcome.facts:  # More slots would gain nothing.
                yield Symptom(Diagnosis("queueing", "", seen=seen, sign="one_slot"), self._delay)
                return
            yield Symptom(Diagnosis("queueing", _named(changes), seen=seen), self._delay, changes)

    def _thinking(self) -> Iterator[Symptom]:
        unasked = {one.label for one in self.requests if habits.leaves_thinking_open(one)}
        timings = [one for one in self.outcome.timings if one.thinking and one.request in unasked]
        if not timings:
            return
        switch = PROTOCOLS[self.profile.protocol].no_thinking
        without = habits.without_thinking(self.requests, switch)
        is_native = all(request.takes_options for request in self.requests if request.generates)
        cause = "think" if is_native else next(iter(switch))
        suspicion = Diagnosis("thinking", cause, seen={"requests": len(timings)})
        has_answers = all("time_to_answer" in timing.values for timing in timings)
        can_try = has_answers and list(without) != list(self.requests)
        yield Symptom(suspicion, "time_to_answer", requests=without if can_try else ())

    def _unused_gpu(self) -> Iterator[Symptom]:
        outcome = self.outcome
        if self.has_gpu and leaves_gpu_unused(outcome.values, outcome.facts, outcome.gauges):
            hiding = self._own_variables("*_VISIBLE_DEVICES", "*_LLM_LIBRARY")
            is_integrated = "integrated GPU" in outcome.facts
            admitting = self._setting("integrated GPU", 1) if is_integrated else ()
            changes = hiding or admitting or self._setting("layers on the GPU", _ALL_LAYERS)
            yield Symptom(Diagnosis("gpu_unused", _named(changes)), self._speed, changes)

    def _layers(self) -> Iterator[Symptom]:
        on_gpu, _, layers = self.outcome.facts.get("layers on the GPU", "").partition("/")
        if on_gpu.isdigit() and layers.isdigit() and int(on_gpu) < int(layers):
            changes = self._setting("layers on the GPU", int(layers))
            seen = {"on_cpu": int(layers) - int(on_gpu), "layers": int(layers)}
            yield Symptom(
                Diagnosis("layers_on_cpu", _named(changes), seen=seen), self._speed, changes
            )
        elif layers.isdigit() and (experts := self._number("layers with experts on the CPU")):
            seen = {"on_cpu": experts, "layers": int(layers)}
            yield Symptom(Diagnosis("layers_on_cpu", "", seen=seen, sign="experts"), self._speed)
        elif spill := spilt_mb(self._gauge("claimed_mb"), self._gauge("claimed_vram_mb")):
            yield Symptom(Diagnosis("layers_on_cpu", "", seen=spill, sign="bytes"), self._speed)

    def _threads(self) -> Iterator[Symptom]:
        threads, cores = self._number("threads"), int(self._gauge("usable_cores"))
        if 0 < cores < threads:
            changes = self._setting("threads", cores)
            seen = {"threads": threads, "cores": cores}
            yield Symptom(Diagnosis("threads", _named(changes), seen=seen), self._speed, changes)

    def _swapping(self) -> Iterator[Symptom]:
        swapped = int(self._gauge("swapped_in_mb"))
        if swapped < _SWAPPED_MB:
            return
        used = [(one.prompt_tokens or 0) + (one.output_tokens or 0) for one in self.outcome.timings]
        enough = _power_of_two(2 * max(self._longest_prompt, *used))
        changes = self._setting("context size", enough) if enough < self._context else ()
        suspicion = Diagnosis("swapping", _named(changes) or "memory", seen={"megabytes": swapped})
        yield Symptom(suspicion, "latency", changes)

    @property
    def _delay(self) -> str:
        return "ttft" if "ttft" in self.outcome.values else "latency"

    @property
    def _speed(self) -> str:
        return "decode_tps" if "decode_tps" in self.outcome.values else "latency"

    @property
    def _context(self) -> int:
        return self.profile.context_in(self.outcome.facts)

    @property
    def _longest_prompt(self) -> int:
        """Estimates its length in tokens."""
        bodies = (request.body for request in self.requests if request.generates)
        sizes = (sum(len(text) for _, text in prefixes.texts(body)) for body in bodies)
        return max(sizes, default=0) // _CHARACTERS_A_TOKEN

    def _number(self, fact: str) -> int:
        value = self.outcome.facts.get(fact, "")
        return int(value) if value.isdigit() else 0

    def _gauge(self, name: str) -> float:
        return self.outcome.gauges.get(name, 0)

    def _own_variables(self, *patterns: str) -> tuple[Change, ...]:
        names = [name for name in self.variables if matches(name, patterns)]
        return tuple(Change.of([WITHOUT, name]) for name in names)

    def _setting(self, fact: str, value: int) -> tuple[Change, ...]:
        """Returns the changes that give the fact this value in all of these requests, if any do."""
        setter = self.profile.setters.get(fact)
        setting = setter.restoring(fact, {fact: str(value)}) if setter else ()
        if not setting:
            return ()
        change = Change.of(setting)
        if change.part != "options":
            return (change,)
        if flag := self.profile.options.get(change.name):  # Our flag goes after the user's own.
            return (Change.of([flag, str(value)]),)
        takes_it = any(request.takes_options for request in self.requests)
        return (*([change] if takes_it else []), *self._for_requests_without_options(setting))

    def _for_requests_without_options(self, options: Sequence[str]) -> tuple[Change, ...]:
        """OpenAI's routes have no place for Ollama's options, and a variable may stand in."""
        if all(request.takes_options for request in self.requests if request.generates):
            return ()
        changes = []
        for name, _, value in (option.partition("=") for option in options):
            variables = [same for same in self.profile.same_as.get(name, ()) if same.isupper()]
            changes += [Change.of([f"{variable}={value}"]) for variable in variables[:1]]
        return tuple(changes)


def _named(changes: Sequence[Change]) -> str:
    return ", ".join(change.name for change in changes)


def _power_of_two(tokens: int) -> int:
    return 1 << math.ceil(math.log2(max(1024, tokens)))


def _most_at_once(outcome: Outcome) -> int:
    """A client's next request may seem to leave a moment before the last one ends."""
    events = []
    for timing in outcome.timings:
        events += [(timing.sent, 1), (timing.sent + 0.9 * timing.values["latency"] / 1000, -1)]
    return max(accumulate(change for _, change in sorted(events)), default=0)


def of_a_history(nights: Sequence[Night]) -> tuple[Diagnosis, ...]:
    """Diagnoses the latest change of the machine, if it was for the worse."""
    changes = [(night, one) for night in nights for one in night.alerts if one.kind == "machine"]
    if not changes:
        return ()
    night, alert = changes[-1]
    reading = night.readings[alert.metric]
    if not (reading.is_relative and reading.shift and reading.shift > 0):
        return ()
    seen = {"percent": round(100 * math.expm1(reading.shift)), "alert": alert.number}
    known: Mapping[str, tuple[str, ...]] = alert.changes or {"machine": ()}
    return tuple(Diagnosis("setup_changed", name, seen=seen, values=known[name]) for name in known)
