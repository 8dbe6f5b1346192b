"""One launch of one target: the unit of evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from regbisect.domain.metrics import METRICS, SLOWEST, Wait
from regbisect.domain.target import TargetId
from regbisect.domain.text import Fact, Logged, LogName, Name, Ours, Told

_FEWEST_FOR_A_TAIL = 10
Stacks = dict[str, float]  # frames, joined by semicolons from the root → milliseconds
TracerName = Literal["vulkan", "torch", "nsys"]
StageKind = Literal["run", "ends", "search", "confirm", "builds", "probe", "revert"]


@dataclass(frozen=True, slots=True)
class Answer:
    """What one reply said. It is never shared: no pattern finds a secret cut into tokens."""

    request: Name
    key: Ours  # Equal requests have equal keys.
    pieces: tuple[str, ...] = ()  # A server streams about one token in each.
    logprobs: dict[int, dict[str, float]] = field(default_factory=dict)  # by offset and token
    vectors: tuple[tuple[float, ...], ...] = ()
    tools: tuple[str, ...] = ()  # The reply called these tools.
    is_valid: bool | None = None  # None means that no JSON was due, or the reply was cut off.
    prompt_tokens: int | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Stage:
    """One series of rounds within a phase. Launches are paired only within their stage."""

    phase: Ours
    kind: StageKind
    between: tuple[TargetId, ...] = ()


@dataclass(frozen=True, slots=True)
class Timing:
    """One request's figures. `sent` is in seconds since the launch began."""

    request: Name
    sent: float
    values: dict[Name, float]
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    finish: str | None = None
    thinking: bool = False
    server_ms: dict[Ours, float] = field(default_factory=dict)
    gpu_onset_ms: tuple[float, float] | None = None
    empty: bool = False  # The request asked for text or an embedding, and got none.
    cached_tokens: int | None = None
    drafts: tuple[int, int] | None = None  # So many tokens were accepted, of so many drafted.


@dataclass(frozen=True)
class Timeline:
    """Columns of equal length. One that the platform cannot fill is not there."""

    seconds: tuple[float, ...]
    columns: dict[Ours, tuple[float, ...]]


@dataclass(frozen=True)
class OnsetSource:
    """How the time to first GPU activity was measured. Only the Vulkan layer names a device."""

    probe: Ours
    device: Told = ""
    is_software: bool = False


@dataclass(frozen=True)
class Trace:
    """What the device did during the requests of one launch, by the name of the kernel."""

    calls: dict[str, int]
    times: dict[str, float]  # The times are in milliseconds.
    busy_ms: float
    graphs: int = 0  # Only ggml counts them.
    is_on_cpu: bool = False  # There was no device, so these are operators.
    whole_ms: float = 0
    tokens: int = 0

    @property
    def idle_ms(self) -> float:
        return max(0, self.whole_ms - self.busy_ms)


@dataclass(frozen=True)
class Outcome:
    values: dict[Name, float] = field(default_factory=dict)
    absent: dict[Name, Told] = field(default_factory=dict)  # metric → why it was not measured
    timings: tuple[Timing, ...] = ()
    facts: dict[Fact, Fact] = field(default_factory=dict)  # how the server set itself up
    gauges: dict[Ours, float] = field(default_factory=dict)  # context that is never judged
    timeline: Timeline | None = None
    failure: Logged | None = None
    timed_out: Wait | None = None
    untestable: bool = False
    onset_source: OnsetSource | None = None
    answers: tuple[Answer, ...] = ()
    no_layer: Told = ""  # The Vulkan layer should have given the onsets, and this is why not.

    @cached_property
    def by_request(self) -> dict[str, dict[str, float]]:
        """Metric → request → value, with the repeats of a request reduced to one figure."""
        seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for timing in self.timings:
            for metric, value in timing.values.items():
                seen[metric][timing.request].append(value)
        reduced = {
            metric: {request: typical(metric, values) for request, values in requests.items()}
            for metric, requests in seen.items()
        }
        for metric in seen.keys() & METRICS.keys():
            values = [value for repeats in seen[metric].values() for value in repeats]
            if len(values) >= _FEWEST_FOR_A_TAIL:
                worst = min if METRICS[metric].higher_is_better else max
                reduced[metric][SLOWEST] = worst(values)
        return reduced

    @cached_property
    def empties(self) -> frozenset[int]:
        """The positions of the replies that were empty."""
        return frozenset(at for at, timing in enumerate(self.timings) if timing.empty)

    @property
    def loading(self) -> float:
        """The milliseconds before the server could work."""
        return self.values.get("ready", 0) + self.values.get("load", 0)

    @property
    def lost(self) -> float:
        """The share of its replies that the launch lost, in percent."""
        return 100 if self.failure else 100 * len(self.empties) / max(1, len(self.timings))

    @cached_property
    def tokens(self) -> tuple[int, int]:
        """The tokens of all prompts, and those of all replies."""
        prompts = sum(timing.prompt_tokens or 0 for timing in self.timings)
        return prompts, sum(timing.output_tokens or 0 for timing in self.timings)


class Served(NamedTuple):
    """What one workload gave. The first of a launch has no `seconds`, since it gets the rest."""

    outcome: Outcome
    seconds: float = 0


@dataclass(frozen=True)
class Terms:
    """What the lab decides for one launch. `deadline` is by `time.monotonic`."""

    env: dict[str, str]
    log: Path
    passes: Sequence[int]  # Each workload is replayed so often.
    deadline: float
    held_back: dict[str, float] = field(default_factory=dict)  # request → seconds, to calibrate
    profiled: Callable[[Stacks, float], None] | None = None  # gets the milliseconds of work too
    is_abandoned: Callable[[], bool] = bool

    def is_over(self) -> bool:
        return time.monotonic() > self.deadline or self.is_abandoned()


@dataclass(frozen=True)
class Launch:
    target: TargetId
    stage: Stage
    round: int
    outcome: Outcome
    seconds: float
    started: float = 0
    log: LogName | None = None
    machine: str | None = None  # Only a cluster names its machines.
    is_shared: bool = False  # The server of the record before it went on to this work.
    type: Literal["launch"] = "launch"


def typical(metric: str, values: Sequence[float]) -> float:
    """The geometric mean, or the plain one for a metric that can be zero."""
    if min(values) <= 0 or (metric in METRICS and METRICS[metric].absolute_margin is not None):
        return fmean(values)
    return math.exp(fmean(map(math.log, values)))


def completed(launches: Iterable[Launch]) -> list[Outcome]:
    return [launch.outcome for launch in launches if launch.outcome.failure is None]


def processes(launches: Iterable[Launch]) -> int:
    """How many times a server was started for these."""
    return sum(not launch.is_shared for launch in launches)
