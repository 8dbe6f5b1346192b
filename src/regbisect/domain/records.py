"""The entries of a journal, besides launches, targets and workloads."""

from dataclasses import dataclass, field
from typing import Literal

from regbisect.domain.launch import Arm, Launch
from regbisect.domain.result import Machine, Result
from regbisect.domain.settings import Settings
from regbisect.domain.target import Target
from regbisect.domain.workload import Workload

FORMAT = 1


@dataclass(frozen=True)
class Start:
    format: int
    version: str
    started: str
    directory: str
    settings: Settings
    machine: Machine
    server: str
    protocol: str
    source: str
    environment: dict[str, str] = field(default_factory=dict)  # the user's tuning variables
    pins: dict[str, str] = field(default_factory=dict)  # fact → what holds it still
    earlier: Result | None = None  # the run that this bisection follows
    type: Literal["start"] = "start"


@dataclass(frozen=True)
class Plan:
    """The groups that the job's first comparison, `stage`, measures."""

    stage: str
    groups: tuple[tuple[Arm, ...], ...]
    type: Literal["plan"] = "plan"


@dataclass(frozen=True)
class Obtained:
    target: str
    seconds: float
    built: bool = False
    digest: str | None = None
    failure: str | None = None
    log: str | None = None
    type: Literal["obtained"] = "obtained"


@dataclass(frozen=True)
class Dropped:
    """An arm whose launches kept failing."""

    arm: Arm
    reason: str
    type: Literal["dropped"] = "dropped"


@dataclass(frozen=True)
class Line:
    """Targets in order, oldest first, that a search went along."""

    targets: tuple[str, ...]
    type: Literal["line"] = "line"


@dataclass(frozen=True)
class Focus:
    """The gauge that a bisection follows."""

    metric: str
    request: str | None
    type: Literal["focus"] = "focus"


@dataclass(frozen=True)
class Blame:
    """Fresh launches in `stage` showed a step from `previous` to the last candidate."""

    previous: str
    candidates: tuple[str, ...]
    stage: str
    alpha: float
    type: Literal["blame"] = "blame"


@dataclass(frozen=True)
class RevertTrial:
    culprit: str
    arms: tuple[Arm, Arm, Arm]  # the new end, the same with the culprit reverted, the old end
    stage: str
    type: Literal["revert"] = "revert"


@dataclass(frozen=True)
class Note:
    code: str
    message: str
    type: Literal["note"] = "note"


@dataclass(frozen=True)
class End:
    type: Literal["end"] = "end"


Record = (
    Start
    | Workload
    | Target
    | Plan
    | Obtained
    | Launch
    | Dropped
    | Line
    | Focus
    | Blame
    | RevertTrial
    | Note
    | End
)
