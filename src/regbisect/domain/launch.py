"""One launch of one target: the unit of evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

from regbisect.domain.metrics import METRICS, SLOWEST, Wait
from regbisect.domain.target import TargetId
from regbisect.domain.text import Logged, LogName, Ours

_FEWEST_FOR_A_TAIL = 10
Stacks = dict[str, float]  # frames, joined by semicolons from the root → milliseconds
StageKind = Literal["run", "ends", "search", "confirm", "builds", "probe", "revert"]


@dataclass(frozen=True)
class Stage:
    """One series of rounds within a phase. Launches are paired only within their stage."""

    phase: Ours
    kind: StageKind
    between: tuple[TargetId, ...] = ()


@dataclass(frozen=True, slots=True)
class Timing:
    """One request's figures. `sent` is in seconds since the launch began."""

    request: str
    sent: float
    values: dict[str, float]
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    finish: str | None = None
    thinking: bool = False
    server_ms: dict[str, float] = field(default_factory=dict)
    gpu_onset_ms: tuple[float, float] | None = None
    empty: bool = False  # it was asked for text or an embedding, and gave none


@dataclass(frozen=True)
class Timeline:
    """Columns of equal length. One that the platform cannot fill is not there."""

    seconds: tuple[float, ...]
    columns: dict[str, tuple[float, ...]]


@dataclass(frozen=True)
class Outcome:
    values: dict[str, float] = field(default_factory=dict)
    absent: dict[str, Ours] = field(default_factory=dict)  # metric → why it was not measured
    timings: tuple[Timing, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)  # how the server set itself up
    gauges: dict[str, float] = field(default_factory=dict)  # context that is never judged
    timeline: Timeline | None = None
    failure: Logged | None = None
    timed_out: Wait | None = None
    untestable: bool = False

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
                reduced[metric][SLOWEST] = (min if METRICS[metric].higher_is_better else max)(
                    values
                )
        return reduced

    @cached_property
    def empties(self) -> frozenset[int]:
        """The positions of the replies that were empty."""
        return frozenset(at for at, timing in enumerate(self.timings) if timing.empty)

    @property
    def lost(self) -> float:
        """The share of its replies that the launch lost, in percent."""
        return 100 if self.failure else 100 * len(self.empties) / max(1, len(self.timings))

    @cached_property
    def tokens(self) -> tuple[int, int]:
        """Of all prompts, and of all replies."""
        prompts = sum(timing.prompt_tokens or 0 for timing in self.timings)
        return prompts, sum(timing.output_tokens or 0 for timing in self.timings)


@dataclass(frozen=True)
class Terms:
    """What the lab decides for one launch. `deadline` is by `time.monotonic`."""

    env: dict[str, str]
    log: Path
    passes: int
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
    machine: str | None = None  # of a cluster
    type: Literal["launch"] = "launch"


def typical(metric: str, values: Sequence[float]) -> float:
    """The geometric mean, or the plain one for a metric that can be zero."""
    if min(values) <= 0 or (metric in METRICS and METRICS[metric].absolute_margin is not None):
        return fmean(values)
    return math.exp(fmean(map(math.log, values)))


def completed(launches: Iterable[Launch]) -> list[Outcome]:
    return [launch.outcome for launch in launches if launch.outcome.failure is None]
