"""One launch of one target: the unit of evidence."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from regbisect.domain.metrics import METRICS, Wait
from regbisect.domain.target import TargetId
from regbisect.domain.text import Logged, Ours

StageKind = Literal["run", "ends", "search", "confirm", "revert"]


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
        return {
            metric: {request: typical(metric, values) for request, values in requests.items()}
            for metric, requests in seen.items()
        }


@dataclass(frozen=True)
class Launch:
    target: TargetId
    stage: Stage
    round: int
    outcome: Outcome
    seconds: float
    started: float = 0
    log: str | None = None
    type: Literal["launch"] = "launch"


def typical(metric: str, values: Sequence[float]) -> float:
    """The geometric mean, or the plain one for a metric that can be zero."""
    if METRICS[metric].absolute_margin is not None:
        return fmean(values)
    return math.exp(fmean(map(math.log, values)))


def completed(launches: Iterable[Launch]) -> list[Outcome]:
    return [launch.outcome for launch in launches if launch.outcome.failure is None]
