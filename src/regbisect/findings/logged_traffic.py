"""What is amiss in the requests that a server logged since one start."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from statistics import fmean, median

from regbisect.domain import typed_in
from regbisect.domain.result import Diagnosis, Sign
from regbisect.findings.observed import MOST_SLOTS, Observer
from regbisect.servers.profile import EventName
from regbisect.servers.starts import Event, Start

_FEWEST = 2  # What happened once may be an accident.
_OFTEN = 0.1  # What strikes a smaller share of the requests does not explain a slow server.
_LONG_PROMPT = 500  # So many tokens are more than our own probes have.
_SAME_CHAT = (0.9, 1.5)  # A chat's next prompt is about so many times as long as the cached one.
_CHAT_TURNS = 4  # Unrelated prompts seldom grow so many times in a row.
_LARGEST_GROWTH = 1.25  # One turn seldom adds more to a long chat.
_FULL_CACHE = 90  # percent


class LoggedTraffic:
    def __init__(self, start: Start, observer: Observer) -> None:
        self._start, self._observer = start, observer
        self._context = observer.profile.context_in(observer.facts)
        self._keep_alive = typed_in.duration_or_none(observer.facts.get("keep-alive"))
        self._requests = self._named("request")
        self._reads = [event for event in start.traffic if event.values.get("read")]
        self._long_reads = [read for read in self._reads if read.number("read") >= _LONG_PROMPT]

    def amiss(self) -> list[Diagnosis]:
        return [
            *self._repeated_loads(),
            *self._of_the_cache(),
            *self._shifts(),
            *self._truncation(),
            *self._rejected_drafts(),
            *self._preemption(),
            *self._queue(),
        ]

    def unseen(self) -> Iterator[tuple[str, str]]:
        """A working cache leaves little to read, but so many long reads may also be new texts."""
        reads, requests = len(self._long_reads), len(self._requests)
        if reads >= max(_FEWEST, requests / 2) and not self._of_the_cache():
            why = f"{reads} of them read {_LONG_PROMPT} tokens or more, and the log does not show"
            why += " what they share. `regbisect record` lets `diagnose` tell"
            yield "whether your requests miss the prompt cache", why

    def _repeated_loads(self) -> Iterator[Diagnosis]:
        """Each model's first load, and our own, are needed. Any other is an unload or a reload."""
        seen_models: set[str | None] = set()
        after_idling: list[Event] = []
        others: list[Event] = []
        latest = Event("start", {}, "")
        for event in self._start.traffic:
            if event.name == "load":
                if event.values.get("model") in seen_models and latest.name != "ours":
                    has_idled = latest.name == "idle" or self._outlasts_keep_alive(latest, event)
                    (after_idling if has_idled else others).append(event)
                seen_models.add(event.values.get("model"))
            if event.name in ("load", "loaded", "request", "embedding", "idle", "ours"):
                latest = event
        requests = len(self._requests) + len(self._named("embedding"))
        if _is_often(len(after_idling), requests):
            yield self._unloads(after_idling, requests)
        loads = len(others) + len(seen_models)
        if len(others) >= _FEWEST and 2 * loads > requests > 0:
            seen = {"loads": loads, "requests": requests}
            contexts = self._contexts() if len(seen_models) == 1 else {}
            sign: Sign = "contexts" if contexts else "reloads"
            yield self._observer.diagnosis("reloads", sign, seen | contexts, when=others[-1].when)

    def _contexts(self) -> dict[str, int]:
        """Returns nothing unless the context keeps changing. The log gives that of all slots."""
        loads = self._named("context")
        sizes = [load.number("tokens") // max(1, load.number("slots")) for load in loads]
        changes = sum(before != after for before, after in pairwise(sizes))
        return {"smallest": min(sizes), "largest": max(sizes)} if changes >= _FEWEST else {}

    def _unloads(self, reloads: Sequence[Event], requests: int) -> Diagnosis:
        models = {event.values.get("model") for event in reloads}
        seen = {"loads": len(reloads) + len(models), "requests": requests}
        durations = [
            float(done.values.get("seconds") or 0)
            for load, done in pairwise(self._named("load", "loaded"))
            if load.name == "load" and load.values.get("model") in models
        ]
        if any(durations):
            seen["load_ms"] = round(1000 * median(filter(None, durations)))
        if self._keep_alive is not None:
            seen["keep_alive_ms"] = round(1000 * self._keep_alive)
        return self._observer.diagnosis("unloads", "idle_loads", seen, when=reloads[-1].when)

    def _outlasts_keep_alive(self, before: Event, load: Event) -> bool:
        if self._keep_alive is None or not (before.second and load.second):
            return False
        return load.second - before.second >= self._keep_alive

    def _of_the_cache(self) -> list[Diagnosis]:
        return list(self._lost_cache()) or list(self._missed_cache())

    def _lost_cache(self) -> Iterator[Diagnosis]:
        """A server that says how much it had to drop leaves no doubt. Others only give sizes."""
        sign: Sign
        pairs = pairwise(self._named("shared", "reread"))
        dropped = [shared for shared, then in pairs if then.name == "reread"]
        if lost := [shared for shared in dropped if shared.number("tokens") >= _LONG_PROMPT]:
            sign = "sliding_window" if lost[-1].number("window") > 1 else "hybrid"
        else:
            sign, lost = "nothing_reused", [*filter(_goes_on_uncached, self._named("cache"))]
        requests = max(len(self._requests), len(lost))
        if _is_often(len(lost), requests):
            tokens = round(fmean(event.number("tokens") for event in lost))
            seen = {"rereads": len(lost), "requests": requests, "tokens": tokens}
            yield self._observer.diagnosis("cache_lost", sign, seen, when=lost[-1].when)

    def _missed_cache(self) -> Iterator[Diagnosis]:
        """With a working cache a chat's turn reads only its new part, and not ever more."""
        grown: list[Event] = []
        for is_growing, steps in groupby(pairwise(self._reads), key=_has_grown):
            reads = [after for _, after in steps]
            if is_growing and len(reads) >= _CHAT_TURNS:
                grown += reads
        requests = max(len(self._requests), len(self._reads))
        if 2 * len(grown) >= len(self._long_reads) and _is_often(len(grown), requests):
            tokens = round(fmean(read.number("read") for read in grown))
            seen = {"rereads": len(grown), "requests": requests, "tokens": tokens}
            yield self._observer.diagnosis(
                "prompt_cache_missed", "growing_reads", seen, when=grown[-1].when
            )

    def _shifts(self) -> Iterator[Diagnosis]:
        shifts = self._named("shift")
        names = ["request", *(event.name for event in self._named("shift", "request"))]
        replies = list(pairwise(names)).count(("request", "shift"))
        if shifts and len(shifts) >= _OFTEN * len(self._requests):
            seen = {"shifts": len(shifts), "replies": replies}
            context = 2 * (shifts[-1].number("context") or self._context)
            yield self._observer.diagnosis(
                "context_shift", "shifts", seen, value=context, when=shifts[-1].when
            )

    def _truncation(self) -> Iterator[Diagnosis]:
        if cuts := self._named("truncated"):
            seen, context = {"requests": len(cuts)}, 2 * self._context
            usual = median(cut.number("tokens") for cut in cuts)
            while 0 < context <= usual:
                context *= 2
            yield self._observer.diagnosis(
                "prompt_truncated", "cuts", seen, value=context, when=cuts[-1].when
            )

    def _rejected_drafts(self) -> list[Diagnosis]:
        drafts = self._named("draft")
        accepted = sum(event.number("accepted") for event in drafts)
        return self._observer.of_drafts(accepted, sum(event.number("drafted") for event in drafts))

    def _preemption(self) -> Iterator[Diagnosis]:
        """A line gives the total since the start, or how many more there were."""
        events = self._named("preempted")
        total = max((event.number("total") for event in events), default=0)
        total += sum(event.number("more") for event in events)
        if total >= _FEWEST:
            seen = {"preempted": total}
            yield self._observer.diagnosis("preemption", "preempted", seen, when=events[-1].when)

    def _queue(self) -> Iterator[Diagnosis]:
        readings, deferred = self._named("waiting"), self._named("deferred")
        queues = [reading for reading in readings if reading.number("waiting") >= _FEWEST]
        if _is_often(len(queues), len(readings)):
            longest = max(queues, key=lambda reading: reading.number("waiting"))
            seen = {"waiting": longest.number("waiting"), "percent": longest.number("cache")}
            sign: Sign = "full_cache" if seen["percent"] >= _FULL_CACHE else "waiting"
            yield self._observer.diagnosis("queueing", sign, seen, when=longest.when)
        elif _is_often(len(deferred), len(self._requests)):
            seen, slots = {"deferred": len(deferred)}, 2 * self._observer.slots
            yield self._observer.diagnosis("queueing", "deferred", seen, value=slots)
        else:
            yield from self._overlaps()

    def _overlaps(self) -> Iterator[Diagnosis]:
        """A line has the request's end only to the second, so each counts as that much shorter."""
        changes = []
        for request in self._requests:
            end = request.second
            seconds = typed_in.duration_or_none(request.values.get("duration"))
            if end and seconds and seconds > 1:
                changes += [(end + 1 - seconds, 1), (end, -1)]
        changes.sort()
        at_once = list(accumulate(change for _, change in changes))
        # Each chat model has slots of its own, and the lines do not say which one was asked.
        slots = self._observer.slots * len(self._start.chat_loads)
        arrivals = [
            count for count, (_, change) in zip(at_once, changes, strict=True) if change > 0
        ]
        waited = sum(count > slots for count in arrivals)
        if slots and _is_often(waited, len(self._requests)):
            seen = {"at_once": max(at_once), "slots": slots}
            sign: Sign = "one_slot" if self._start.named("one_slot") else "overlaps"
            wanted = min(max(at_once), MOST_SLOTS)
            more_slots = wanted if wanted > slots else 0
            yield self._observer.diagnosis("queueing", sign, seen, value=more_slots)

    def _named(self, *names: EventName) -> list[Event]:
        return [event for event in self._start.traffic if event.name in names]


def _is_often(times: int, among: int) -> bool:
    return times >= max(_FEWEST, _OFTEN * among)


def _has_grown(reads: tuple[Event, Event]) -> bool:
    before, after = (read.number("read") for read in reads)
    return _LONG_PROMPT <= before < after <= _LARGEST_GROWTH * before


def _goes_on_uncached(use: Event) -> bool:
    """Unrelated prompts still share their first tokens, so none reused means a dropped cache."""
    tokens, cached = use.number("tokens"), use.number("cached")
    shortest, longest = (share * cached for share in _SAME_CHAT)
    return not use.number("reused") and max(_LONG_PROMPT, shortest) <= tokens <= longest
