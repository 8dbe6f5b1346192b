"""One launch of one target: the unit of evidence."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from regbisect.domain.metrics import METRICS, Phase


@dataclass(frozen=True)
class Arm:
    """One thing that a round launches. `copy` tells apart a target that was named twice."""

    target: str
    variant: str | None = None
    copy: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """One request's outcome. `sent` is in seconds since the launch began."""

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
    absent: dict[str, str] = field(default_factory=dict)  # metric → why it was not measured
    replies: tuple[Reply, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)  # how the server set itself up
    gauges: dict[str, float] = field(default_factory=dict)  # context that is never judged
    timeline: Timeline | None = None
    failure: str | None = None
    timed_out: Phase | None = None
    untestable: bool = False

    @cached_property
    def by_request(self) -> dict[str, dict[str, float]]:
        """Metric → request → value, with the repeats of a request reduced to one figure."""
        seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for reply in self.replies:
            for metric, value in reply.values.items():
                seen[metric][reply.request].append(value)
        return {
            metric: {request: typical(metric, values) for request, values in requests.items()}
            for metric, requests in seen.items()
        }


@dataclass(frozen=True)
class Launch:
    arm: Arm
    stage: str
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
