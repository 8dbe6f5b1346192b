"""Divides a user's log into the server's starts, and each start into its loads and its traffic."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from regbisect.servers.profile import EventName, Profile, facts_in

_MOST_EVENTS = 2000  # Only the latest traffic says how the server does now.
_MOST_MODELS = 20
_MOST_TEXT = 200_000  # A start or a load tells its facts within this many characters.
_LONGEST_LINE = 4000
_OPENING = 200  # A line has its time within this many characters.
_TIME = re.compile(r"(?:(\d{4})[-/])?(\d\d)[-/](\d\d)(?:T| - | )(\d\d):(\d\d):(\d\d)")
_LEAP_YEAR = "2000"  # Where a log gives no year, 29 February must still be valid.
_OF_A_START = ("gpu_found", "gpu_absent", "gpu_failed", "gpu_dropped", "one_slot")
_OF_A_LOAD = ("layers", "asked_layers", "experts")


class Event(NamedTuple):
    name: EventName
    values: dict[str, str | None]  # the named groups of its pattern
    opening: str

    def number(self, group: str) -> int:
        return int(float(self.values.get(group) or 0))

    @property
    def when(self) -> str:
        """The time by the server's own clock, or nothing if the line has none."""
        if not (found := _TIME.search(self.opening)):
            return ""
        day = "-".join(filter(None, found.groups()[:3]))
        return f"{day} {':'.join(found.groups()[3:])}"

    @property
    def second(self) -> float | None:
        if not (found := _TIME.search(self.opening)):
            return None
        year, month, day, hour, minute, second = map(int, found.groups(_LEAP_YEAR))
        try:
            return (datetime(year, month, day, hour, minute, second) - datetime.min).total_seconds()
        except ValueError:
            return None


@dataclass
class Part:
    """The lines in which the server sets itself up, as it starts or as it loads a model."""

    text: str = ""
    events: list[Event] = field(default_factory=list)

    def add(self, text: str) -> None:
        self.text += text[: _MOST_TEXT - len(self.text)]

    def named(self, name: EventName) -> list[Event]:
        return [event for event in self.events if event.name == name]


@dataclass
class Load(Part):
    began: Event = field(kw_only=True)
    first_work: EventName | None = None  # the request that caused the load, which ends first


@dataclass
class Start(Part):
    loads: dict[str, Load] = field(default_factory=dict)  # each model's latest load
    traffic: deque[Event] = field(default_factory=lambda: deque(maxlen=_MOST_EVENTS))
    when: str = ""

    @property
    def chat_loads(self) -> list[Load]:
        """Lists the latest load last. An embedder counts only where nothing else was loaded."""
        loads = list(self.loads.values())
        return [load for load in loads if load.first_work != "embedding"] or loads

    def text_with(self, load: Load | None) -> str:
        lines = (self.text + (load.text if load else "")).splitlines()
        return "\n".join(line[:_LONGEST_LINE] for line in lines)

    def facts(self, profile: Profile, load: Load | None) -> dict[str, str]:
        """Counts are left out, since they grow with the log. So are defaults, without a load."""
        text = self.text_with(load)
        version = profile.logs_version and re.search(profile.logs_version, text)
        wanted = {
            name: fact if load else fact.model_copy(update={"otherwise": None})
            for name, fact in (profile.log_facts | profile.facts).items()
            if fact.take != "count"
        }
        return ({"version": version[1]} if version else {}) | facts_in(text, wanted)

    def setup(self, profile: Profile) -> dict[str, str]:
        return self.facts(profile, self.chat_loads[-1] if self.loads else None)


def of(blocks: Iterable[str], profile: Profile) -> Iterator[Start]:
    """A log that begins in the middle begins with a start that has no lines of its own."""
    patterns = _patterns(profile)
    reader = _Reader()
    for block in blocks:
        found = [
            (match.start(), number, match)
            for number, (_, pattern) in enumerate(patterns)
            for match in pattern.finditer(block)
        ]
        done = 0
        for place, number, match in sorted(found):
            # A search back to the line's start would be quadratic in a line with many matches.
            reach = max(0, place - _LONGEST_LINE)
            line = block.rfind("\n", reach, place) + 1 or reach
            if reader.part and line > done:
                reader.part.add(block[done:line])
            done = max(done, line)
            opening = block[line : min(place, line + _OPENING)]
            if ended := reader.take(Event(patterns[number][0], match.groupdict(), opening), number):
                yield ended
        if reader.part:
            reader.part.add(block[done:])
    yield reader.start


def _patterns(profile: Profile) -> list[tuple[EventName, re.Pattern[str]]]:
    events = profile.log_events.items()
    patterns = [(name, re.compile(pattern)) for name, own in events for pattern in own]
    if profile.logs_version:
        patterns.append(("start", re.compile(profile.logs_version)))
    return patterns


class _Reader:
    def __init__(self) -> None:
        self.start = Start()
        self.part: Part | None = self.start  # where the next lines belong
        self._load: Load | None = None
        self._signs: set[int] = set()  # the patterns that have shown the present start

    def take(self, event: Event, pattern: int) -> Start | None:
        """Returns the start that this event ends, if any."""
        if event.name == "start":
            return self._begin(event, pattern)
        if event.name in _OF_A_START:
            if not self.start.named(event.name):
                self.start.events.append(event)
        elif event.name in _OF_A_LOAD:
            self._place(event)
        else:
            self.start.traffic.append(event)
            self._follow(event)
        return None

    def _begin(self, event: Event, pattern: int) -> Start | None:
        """A server shows its start in several lines, and in each of them once."""
        ended = None
        if pattern in self._signs or self.start.loads or self.start.traffic:
            ended, self.start = self.start, Start()
            self.part, self._load, self._signs = self.start, None, set()
        self._signs.add(pattern)
        self.start.when = self.start.when or event.when
        return ended

    def _place(self, event: Event) -> None:
        """An excerpt may lack the line that begins its load."""
        load = self._load or self._open("", event)
        if self.part is load and len(load.events) < _MOST_EVENTS:
            load.events.append(event)

    def _follow(self, event: Event) -> None:
        if event.name == "load":
            self._open(event.values.get("model") or "", event)
        elif event.name == "loaded":
            self.part = None
        elif event.name in ("request", "embedding") and self._load and not self.part:
            self._load.first_work = self._load.first_work or event.name

    def _open(self, model: str, event: Event) -> Load:
        loads = self.start.loads
        loads.pop(model, None)
        self.part = self._load = loads[model] = Load(began=event)
        if len(loads) > _MOST_MODELS:
            del loads[next(iter(loads))]
        return self._load
