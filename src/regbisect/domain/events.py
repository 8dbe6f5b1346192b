"""How the layers below the terminal say what they are doing. `cli.events` words it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple

from regbisect.domain.launch import StageKind
from regbisect.domain.messages import Message
from regbisect.domain.result import Comparison, Culprit, Diagnosis, Installation, Result
from regbisect.domain.target import Revision, Target

Advance = Callable[[float, float | None], None]  # bytes done, bytes in all
Question = Literal["work", "release", "mended", "setting", "advice", "suspects", "commit"]


class Activity(NamedTuple):
    verb: Literal[
        "start", "list", "download", "pull", "install", "unpack", "build", "read", "wait", "launch"
    ]
    subject: str = ""


class StepBegan(NamedTuple):
    number: int
    of: int
    question: Question
    seconds: tuple[float, float] | None  # A step usually takes between these two times.


class FirstLook(NamedTuple):
    old: Target
    new: Target
    rows: list[Comparison]


class RoundDone(NamedTuple):
    stage: StageKind
    rounds: int
    step: StepBegan | None
    largest: tuple[Target, Comparison] | None
    tries_a_remedy: bool


class Forecast(NamedTuple):
    seconds_a_round: float


class Confirmed(NamedTuple):
    target: Target
    culprit: Culprit


class Planned(NamedTuple):
    old: Revision
    new: Revision
    installation: Installation | None
    kinds_of_work: int


class Answered(NamedTuple):
    question: Question
    result: Result


class Trying(NamedTuple):
    suspicion: Diagnosis


class Narrowed(NamedTuple):
    noun: str
    left: int
    ends: tuple[str, str]
    suspects: list[tuple[str, float]]


_Measuring = Planned | StepBegan | FirstLook | RoundDone | Forecast | Narrowed
Event = Activity | Message | _Measuring | Confirmed | Answered | Trying | Diagnosis


class Progress:
    """Hears of events, and shows none. The terminal overrides that."""

    def tell(self, event: Event) -> None: ...

    def confirm(self, question: str) -> bool:
        """Only a terminal can ask."""
        return False

    def transfer(self, activity: Activity) -> AbstractContextManager[Advance]:
        return nullcontext(lambda done, total: None)


def in_parts(advance: Advance) -> Callable[[object, float, float], None]:
    """Adds up the parts of a transfer, such as layers, which each tell their own progress."""
    parts: dict[object, tuple[float, float]] = {}

    def advance_part(part: object, done: float, total: float) -> None:
        parts[part] = done, total
        all_done, all_totals = zip(*parts.values(), strict=True)
        advance(sum(all_done), sum(all_totals))

    return advance_part
