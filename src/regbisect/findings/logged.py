"""What a user's logs show: how the server set itself up, what is amiss, and what they lack."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from regbisect.domain.records import Diagnosed
from regbisect.domain.result import LAYERS, REQUESTS, SETUP, Advice, Diagnosis, LoggedSetup, Sign
from regbisect.findings.logged_traffic import LoggedTraffic
from regbisect.findings.observed import Observer, smaller_context
from regbisect.servers import starts
from regbisect.servers.profile import Profile
from regbisect.servers.starts import Load, Start

_OF_THE_INSTALLATION = ("version", "driver")
_IN_USE = 24 * 3600  # seconds


@dataclass
class Log:
    """The few starts of the server, out of a whole log, that a diagnosis needs."""

    name: str
    last: Start = field(default_factory=Start)
    worked: Start | None = None  # This is the latest start that loaded a model or served.
    earlier: Start | None = None  # This start worked before the version or the driver changed.
    had_gpu: bool = False  # A start before the last one used a GPU.


def read(name: str, blocks: Iterable[str], profile: Profile) -> Log:
    log = Log(name)
    installed: dict[str, str] = {}
    for start in starts.of(blocks, profile):
        facts = start.facts(profile, None)
        own = {fact: facts[fact] for fact in _OF_THE_INSTALLATION if fact in facts}
        if any(installed.get(fact, value) != value for fact, value in own.items()):
            log.earlier, log.worked = log.worked or log.last, None
        installed |= own
        log.had_gpu |= _has_gpu(log.last)
        log.last = start
        if start.loads or start.traffic:
            log.worked = start
    return log


def of_files(logs: Sequence[Log], profile: Profile) -> Diagnosed:
    """Of two logs, the first is the old one."""
    log = logs[-1]
    start = log.worked or log.last
    had_gpu = log.had_gpu
    old = log.earlier
    if len(logs) > 1:
        old = logs[0].worked or logs[0].last
        had_gpu |= _has_gpu(old)
    setups = [LoggedSetup(logs[0].name, old.setup(profile))] if old else []
    setups.append(LoggedSetup(log.name, start.setup(profile)))
    amiss = _amiss(start, log.last, profile, had_gpu=had_gpu)
    changes = _changes(setups[0].facts, setups[-1].facts, profile)
    unseen = dict(_unseen(start, profile))
    if len(logs) > 1 and not (logs[0].worked and logs[0].worked.loads):
        unseen[SETUP] = "the first log holds no load of a model"
    return Diagnosed("logs", (*amiss, *changes), logs=tuple(setups), unseen=unseen)


def of_the_present_start(log: Log, profile: Profile) -> Diagnosed:
    """Diagnoses a running server. A trouble from before its last restart may be mended by now."""
    amiss = _amiss(log.last, log.last, profile, had_gpu=log.had_gpu)
    logs = tuple(
        LoggedSetup(log.name, one.setup(profile)) for one in (log.earlier, log.last) if one
    )
    return Diagnosed("logs", tuple(amiss), logs=logs, unseen=dict(_unseen(log.last, profile)))


def _changes(old: dict[str, str], new: dict[str, str], profile: Profile) -> Iterator[Diagnosis]:
    for name in new:
        if old.get(name, new[name]) == new[name]:
            continue
        remedy = None
        if setter := profile.setters.get(name):
            before, after = (setter.restoring(name, side) for side in (old, new))
            if before and before == after:  # This fact only follows another one.
                continue
            remedy = Advice("set", new.get("version", ""), before) if before else None
        yield Diagnosis("setup_changed", name, values=(old[name], new[name]), remedy=remedy)


def _amiss(start: Start, last: Start, profile: Profile, *, had_gpu: bool) -> list[Diagnosis]:
    """A restart can lose the GPU before it loads anything, so the last start is checked too."""
    observer = Observer(profile, "log", start.setup(profile))
    placement = [*_unused_gpu(last, observer, had_gpu=had_gpu)]
    if not placement and last is not start and not _has_gpu(last):
        placement = [*_unused_gpu(start, observer, had_gpu=had_gpu)]
    for load in reversed(start.chat_loads):
        placement = placement or [*_spill_in_use(start, load, observer)]
    return [*placement, *LoggedTraffic(start, observer).amiss()]


def _layers(load: Load) -> tuple[int, int] | None:
    """Returns how many layers are on the GPU, and how many there are."""
    events = load.named("layers")
    return (events[-1].number("on_gpu"), events[-1].number("layers")) if events else None


def _has_gpu(start: Start) -> bool:
    placed = filter(None, map(_layers, start.loads.values()))
    return bool(start.named("gpu_found")) or any(on_gpu for on_gpu, _ in placed)


def _unused_gpu(start: Start, observer: Observer, *, had_gpu: bool) -> Iterator[Diagnosis]:
    load = start.chat_loads[-1] if start.loads else None
    layers = _layers(load) if load else None
    is_on_cpu = layers is not None and layers[0] == 0
    seen = {"layers": layers[1]} if layers and is_on_cpu else {}
    sign: Sign
    if _has_gpu(start):
        if load and is_on_cpu:
            yield observer.diagnosis("gpu_unused", "no_layer", seen, when=load.began.when)
        return
    if start.named("gpu_dropped"):
        sign = "integrated"
    elif start.named("gpu_failed"):
        sign = "discovery"
    elif had_gpu and (is_on_cpu or start.named("gpu_absent")):
        sign = "lost"
    else:
        return
    yield observer.diagnosis("gpu_unused", sign, seen, when=start.when)


def _spill_in_use(start: Start, load: Load, observer: Observer) -> Iterator[Diagnosis]:
    """An earlier model counts for a day, since front ends load a small one after the large one."""
    last = start.chat_loads[-1]
    ends = (event.second for event in reversed(start.traffic))
    end = next(filter(None, ends), None)
    if load is last:
        yield from _spill(start, load, observer)
    elif end and load.began.second and end - load.began.second < _IN_USE:
        model = load.began.values.get("model") or ""
        yield from (replace(spill, values=(model,)) for spill in _spill(start, load, observer))


def _spill(start: Start, load: Load, observer: Observer) -> Iterator[Diagnosis]:
    on_gpu, layers = _layers(load) or (0, 0)
    if not on_gpu:
        return
    experts = load.named("experts")
    overflowing = sum(event.number("layers") for event in experts)
    is_asked = any(event.number("on_gpu") == on_gpu for event in load.named("asked_layers"))
    sign: Sign
    if on_gpu < layers:
        sign = "asked_layers" if is_asked else "layers"
        seen = {"on_cpu": layers - on_gpu, "layers": layers}
    elif overflowing:
        sign, seen = "experts", {"on_cpu": overflowing, "layers": layers}
    elif any("layers" not in event.values for event in experts):
        sign, seen = "overrides", {"layers": layers}
    else:
        return
    observer = replace(observer, facts=start.facts(observer.profile, load))
    context = smaller_context(observer.profile.context_in(observer.facts))
    yield observer.diagnosis("layers_on_cpu", sign, seen, value=context, when=load.began.when)


def _unseen(start: Start, profile: Profile) -> Iterator[tuple[str, str]]:
    load = start.chat_loads[-1] if start.loads else None
    if not load:
        yield SETUP, "the log holds no load of a model. Give it from the server's last start"
    elif "layers" in profile.log_events and not _layers(load):
        is_known = start.named("gpu_absent") or start.setup(profile).get("backend") == "CPU"
        if not is_known:
            yield LAYERS, "the log does not say"
    if not any(event.name in ("request", "embedding", "waiting") for event in start.traffic):
        yield REQUESTS, "the log holds none"
        return
    yield from LoggedTraffic(start, Observer(profile, "log")).unseen()
    text = start.text_with(load)
    for lack in profile.log_lacks:
        if not (lack.unless and re.search(lack.unless, text)):
            yield lack.what, lack.why
