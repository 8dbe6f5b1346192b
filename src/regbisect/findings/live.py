"""What the API, the counters and a few probes show of the user's running server."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median, median_high, median_low

from regbisect.domain.launch import Timing
from regbisect.domain.records import Diagnosed
from regbisect.domain.result import Diagnosis, Live
from regbisect.execute.live import Probed
from regbisect.findings import reuse
from regbisect.findings.observed import Observer, smaller_context, spilt_mb
from regbisect.servers.own.api import Model, State

_SHORT_KEEP_ALIVE = 60  # seconds
_LONG_WAIT = 500  # ms
_FEWEST = 2  # What happened once may be an accident.
_OFTEN_PREEMPTED = 0.01


@dataclass(frozen=True)
class Sighting:
    """All that one look at the server gave. Its counters were read before and after the probes."""

    state: State
    model: Model | None
    probed: Probed
    counters: Sequence[Counter[str]] = ()
    keep_alive: float | None = None
    has_gpu: bool = False  # The server's machine has one that it surely could use.


def of(sighting: Sighting, observer: Observer) -> Diagnosed:
    queue = [*_queue(sighting, observer)]
    # On a busy server, another client's prompt can displace ours between two probes.
    reused = None if queue else _reuse(sighting.probed)
    found = [
        *_placement(sighting, observer),
        *_unloads(sighting, observer),
        *_preemption(sighting.counters, observer),
        *queue,
        *_rejected_drafts(sighting, observer),
    ]
    probed = sighting.probed
    if probed.longer and reused and reused != "kept":
        seen = {"tokens": probed.longer[0].prompt_tokens or 0}
        found.append(observer.diagnosis("cache_lost", reused, seen))
    unseen = {}
    if probed.short and not reused:
        unseen["the prompt cache"] = "the probes could not tell whether it works"
    return Diagnosed("live", tuple(found), unseen=unseen, live=_speed(sighting, reused))


def seems_uncached(probed: Probed) -> bool:
    return reuse.of(probed.pairs, probed.short) not in (None, "kept")


def _reuse(probed: Probed) -> reuse.Reuse | None:
    if probed.longer:
        return reuse.of([probed.longer], probed.short)
    return "kept" if reuse.of(probed.pairs, probed.short) == "kept" else None


def _speed(sighting: Sighting, reused: reuse.Reuse | None) -> Live:
    probed, model = sighting.probed, sighting.model
    # One probe may wait for the driver to compile a kernel. A plain median of two probes would
    # average that wait in, so each metric takes the median on its faster side.
    measures = [
        ("ttft", probed.short, median_low),
        ("decode_tps", probed.short, median_high),
        ("prefill_tps", [new for new, _ in probed.pairs], median_high),
    ]
    values = {}
    for metric, timings, middle in measures:
        if known := [timing.values[metric] for timing in timings if metric in timing.values]:
            values[metric] = float(f"{middle(known):.3g}")
    share = round(model.size_vram / model.size, 2) if model and model.size else None
    cached = (probed.longer or probed.pairs[0])[0].prompt_tokens if reused == "kept" else None
    return Live(model.name if model else None, values, len(probed.timings), share, cached)


def _placement(sighting: Sighting, observer: Observer) -> Iterator[Diagnosis]:
    if not (model := sighting.model) or not model.size:
        return
    if not model.size_vram and sighting.has_gpu:
        yield observer.diagnosis("gpu_unused", "no_bytes", {})
    elif seen := spilt_mb(model.size / 1e6, model.size_vram / 1e6):
        context = smaller_context(model.context_length)
        yield observer.diagnosis("layers_on_cpu", "bytes", seen, value=context)


def _unloads(sighting: Sighting, observer: Observer) -> Iterator[Diagnosis]:
    # A request can ask for a longer time than the server's own.
    left = sighting.model.seconds_left if sighting.model else None
    if left and left > _SHORT_KEEP_ALIVE:
        return
    if sighting.state.is_asleep:
        yield observer.diagnosis("unloads", "asleep", {})
    elif sighting.keep_alive is not None and sighting.keep_alive < _SHORT_KEEP_ALIVE:
        seen = {"keep_alive_ms": round(1000 * sighting.keep_alive)}
        yield observer.diagnosis("unloads", "short_keep_alive", seen)


def _preemption(counters: Sequence[Counter[str]], observer: Observer) -> Iterator[Diagnosis]:
    """Counters run from the server's start, so old ones count only if they are many."""
    if not counters:
        return
    total = counters[-1]["preempted"]
    is_now = total > counters[0]["preempted"]
    if is_now or total >= max(_FEWEST, _OFTEN_PREEMPTED * counters[-1]["requests"]):
        yield observer.diagnosis("preemption", "preempted", {"preempted": total})


def _queue(sighting: Sighting, observer: Observer) -> Iterator[Diagnosis]:
    probed = sighting.probed
    # More slots gain nothing where the server holds the model to one.
    slots = 0 if "slot limit" in observer.facts else 2 * (sighting.state.slots or observer.slots)
    waiting = [reading["waiting"] for reading in sighting.counters]
    waits = [_wait(timing, probed.short) for timing in probed.short]
    waits = [wait for wait in waits if wait >= _LONG_WAIT]
    if waiting and min(waiting) > 0:
        yield observer.diagnosis("queueing", "waiting", {"waiting": max(waiting)}, value=slots)
    elif probed.silence:
        yield observer.diagnosis("queueing", "silence", {"wait_ms": round(1000 * probed.silence)})
    elif len(waits) >= max(_FEWEST, len(probed.short) / 2):
        seen = {
            "waited": len(waits),
            "probes": len(probed.short),
            "wait_ms": round(median(waits)),
        }
        yield observer.diagnosis("queueing", "waits", seen, value=slots)


def _wait(timing: Timing, alike: Sequence[Timing]) -> float:
    """A wait is the time beyond the server's own timers, or beyond the fastest similar probe."""
    work, timers = min(map(reuse.first_ms, alike)), timing.server_ms
    if timers.get("prompt"):
        work = min(work, timers["prompt"] + timers.get("load", 0))
    wait = reuse.first_ms(timing) - work
    return wait if wait > work else 0


def _rejected_drafts(sighting: Sighting, observer: Observer) -> list[Diagnosis]:
    """The counters cover the user's own requests, so they come before the probes."""
    if sighting.counters and sighting.counters[0]["drafted"]:
        return observer.of_drafts(sighting.counters[0]["accepted"], sighting.counters[0]["drafted"])
    drafts = [timing.drafts for timing in sighting.probed.short if timing.drafts]
    total_accepted = sum(accepted for accepted, _ in drafts)
    total_drafted = sum(drafted for _, drafted in drafts)
    return observer.of_drafts(total_accepted, total_drafted)
