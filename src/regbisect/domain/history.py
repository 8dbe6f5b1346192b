"""The nights of a history. Each is one step of `watch`, and never changes once it is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from regbisect.domain.result import Alert
from regbisect.domain.target import Revision
from regbisect.domain.text import Logged, Name, Ours, Told

HISTORY_FORMAT = 1
USUAL_FOLDER = "regbisect-history"


@dataclass(frozen=True)
class Reading:
    """One metric in one night. All but `value` are on its scale, where higher is worse."""

    value: float | None  # The head measured this, in the metric's unit.
    unit: Ours
    higher_is_better: bool
    is_relative: bool
    error: float  # A difference between two builds has this standard error.
    head: float  # The head differs so much from that night's base, and `last` is for the last head.
    last: float | None
    base_trend: float  # The base differs so much from the first of the history.
    next_trend: float  # The base of the next night does so.
    levels: dict[Name, float]  # The key is the revision.
    shift: float | None = None  # The builds that were measured before moved by so much.


@dataclass(frozen=True)
class Night:
    format: int
    number: int
    started: Ours
    head: Revision
    base: Name  # The next night is held against this revision.
    held_against: Name | None = None
    failure: Logged | None = None  # The head could not be measured, for this reason.
    work: Ours = ""  # This digest changes with the benchmark.
    machine: dict[Ours, Told] = field(default_factory=dict)
    launches: int = 0
    readings: dict[Name, Reading] = field(default_factory=dict)
    alerts: tuple[Alert, ...] = ()
    fixed: tuple[int, ...] = ()  # `fixed` and `accepted` hold the numbers of alerts.
    accepted: tuple[int, ...] = ()
    notes: tuple[Ours, ...] = ()
    grown: tuple[Alert, ...] = ()  # A grown creep replaces the open one that has its number.

    @property
    def is_reference(self) -> bool:
        """Whether later heads can be held against this one."""
        return not self.failure and "lost_key" not in self.notes


def open_alerts(nights: Sequence[Night]) -> list[Alert]:
    """An alert about a changed machine is never open, since nobody has to fix it."""
    closed = {number for night in nights for number in (*night.fixed, *night.accepted)}
    alerts = latest_alerts(nights).values()
    return [alert for alert in alerts if alert.kind != "machine" and alert.number not in closed]


def latest_alerts(nights: Sequence[Night]) -> dict[int, Alert]:
    """Each alert as it stands now, by its number."""
    return {alert.number: alert for night in nights for alert in (*night.alerts, *night.grown)}
