"""The append-only record of a job, from which everything else is derived."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from regbisect.domain.caveats import OPEN_ENDS, Caveat
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.result import (
    Advice,
    Claim,
    Comparison,
    Culprit,
    Explanation,
    Inside,
    Machine,
    Result,
    Revert,
    Verification,
    WarningInfo,
)
from regbisect.domain.settings import Setter
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration, Revision, Target, TargetId
from regbisect.domain.text import Logged, LogName, Ours, Settings, Source, Words
from regbisect.domain.workload import Store, Workload

FORMAT = 2
FILE_NAME = "journal.jsonl"


@dataclass(frozen=True)
class ServerInfo:
    name: str
    protocol: Ours
    store: Store
    port: int
    pins: dict[str, str]  # fact → what holds it still
    setters: dict[str, Setter] = field(default_factory=dict)  # by fact


@dataclass(frozen=True)
class Start:
    format: int
    version: str
    started: str
    directory: str
    spec: Spec
    machine: Machine
    server: ServerInfo
    source: Ours
    environment: Settings = field(default_factory=dict)  # the user's tuning variables
    fingerprints: dict[str, Ours] = field(default_factory=dict)  # of what must stay as it was
    earlier: Result | None = None  # the run that this bisection follows
    profile: dict[str, Any] | None = None  # the user's own
    claim: Claim | None = None  # the finding of another job that this one starts from
    inherited: tuple[Workload, ...] = ()  # that job's, in place of a scenario file
    builders: int = 1  # how many builds can go on at once
    type: Literal["start"] = "start"


@dataclass(frozen=True)
class Plan:
    """The groups of targets that a phase compares. The first of each is its baseline."""

    stage: Stage
    groups: tuple[tuple[TargetId, ...], ...]
    type: Literal["plan"] = "plan"


@dataclass(frozen=True)
class Line:
    """The names of the revisions, oldest first, that a search goes along."""

    revisions: tuple[str, ...]
    type: Literal["line"] = "line"


@dataclass(frozen=True)
class Obtained:
    """It serves every target that launches the same files as this one."""

    target: TargetId
    seconds: float
    built: bool = False
    digest: str | None = None
    failure: Logged | None = None
    log: LogName | None = None
    packages: dict[str, Ours] = field(default_factory=dict)
    options: Words = ()
    type: Literal["obtained"] = "obtained"


@dataclass(frozen=True)
class Joined:
    """A machine of a cluster, as it first measured."""

    name: str
    machine: Machine
    host: str = ""  # a digest
    type: Literal["joined"] = "joined"


@dataclass(frozen=True)
class Dropped:
    """A target whose launches kept failing."""

    target: TargetId
    reason: Logged
    type: Literal["dropped"] = "dropped"


@dataclass(frozen=True)
class Blame:
    """Fresh launches in `stage` showed a step, which one of the candidates made."""

    stage: Stage
    candidates: tuple[str, ...]
    metric: Ours
    request: str | None
    alpha: float
    batch: int = 1
    plan: int = 0  # the position of the plan whose ends it explains
    settings: Words = ()
    sides: tuple[TargetId, ...] = ()  # if they are not the first two of its stage
    type: Literal["blame"] = "blame"

    @property
    def between(self) -> tuple[TargetId, ...]:
        return self.sides or self.stage.between[:2]


@dataclass(frozen=True)
class RevertTrial:
    """`stage` is between the new end, the same with the culprit reverted, and the old end."""

    stage: Stage
    blame: Blame
    type: Literal["revert"] = "revert"


@dataclass(frozen=True)
class Note:
    caveat: WarningInfo | Caveat  # format 1 kept only the words
    type: Literal["note"] = "note"


@dataclass(frozen=True)
class Compared:
    phase: Ours
    comparisons: tuple[Comparison, ...]
    steps: tuple[Comparison, ...]
    requests: tuple[Comparison, ...]
    type: Literal["compared"] = "compared"


@dataclass(frozen=True)
class Searched:
    phase: Ours
    culprits: tuple[Culprit, ...]
    type: Literal["searched"] = "searched"


@dataclass(frozen=True)
class Proved:
    phase: Ours
    reverts: dict[TargetId, Revert]  # by culprit
    type: Literal["proved"] = "proved"


@dataclass(frozen=True)
class Verified:
    phase: Ours
    answer: Verification
    type: Literal["verified"] = "verified"


@dataclass(frozen=True)
class Cleared:
    """The ends showed no slowdown, nor any sign of one."""

    phase: Ours
    type: Literal["cleared"] = "cleared"


@dataclass(frozen=True)
class Mended:
    phase: Ours
    answer: Literal["yes", "no", "unsure"]
    newest: Comparison | None
    advice: tuple[Advice, ...] = ()
    type: Literal["mended"] = "mended"


@dataclass(frozen=True)
class Candidates:
    """The settings to try, each with its weight as a suspect."""

    settings: tuple[Words, ...]
    weights: tuple[float, ...]
    type: Literal["candidates"] = "candidates"


@dataclass(frozen=True)
class Tuned:
    phase: Ours
    tried: tuple[Words, ...]
    advice: tuple[Advice, ...] = ()
    type: Literal["tuned"] = "tuned"


@dataclass(frozen=True)
class HeldBack:
    """The slow release was tried with the guilty package at its last good version."""

    phase: Ours
    advice: tuple[Advice, ...] = ()
    type: Literal["held_back"] = "held_back"


@dataclass(frozen=True)
class Descended:
    phase: Ours
    insides: dict[TargetId, Inside]  # by culprit
    type: Literal["descended"] = "descended"


@dataclass(frozen=True)
class Explained:
    """One part of an explanation, with what its files are made of."""

    phase: Ours
    part: Explanation
    stacks: tuple[tuple[str, float, float], ...] = ()  # folded, with ms before and after
    patch: Source | None = None
    smallest: Workload | None = None
    type: Literal["explained"] = "explained"


@dataclass(frozen=True)
class Extended:
    """The job goes on under these limits. It concludes anew, from the launches that it has."""

    max_rounds: int | None
    max_time: float | None
    type: Literal["extended"] = "extended"


@dataclass(frozen=True)
class End:
    type: Literal["end"] = "end"


PhaseResult = (
    Compared
    | Searched
    | Proved
    | Verified
    | Cleared
    | Mended
    | Tuned
    | HeldBack
    | Descended
    | Explained
)
Record = (Start | Workload | Target | Plan | Line | Obtained | Launch | Dropped | Joined) | (
    Blame | RevertTrial | Candidates | Note | PhaseResult | Extended | End
)
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])
R = TypeVar("R", bound=Record)


def encode(records: Iterable[Record]) -> bytes:
    """Half an emoji, which a client may well send, becomes its JSON escape."""
    values = (RECORD.dump_python(record, mode="json") for record in records)
    lines = (json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values)
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")


class Journal:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self.targets: dict[TargetId, Target] = {}
        self.workloads: dict[str | None, Workload] = {}  # by the configuration's name
        self.results: dict[str, PhaseResult] = {}  # of the phases that have launched nothing since
        self._rounds: dict[tuple[Stage, TargetId], dict[int, Launch]] = defaultdict(dict)
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for record in records:
            Journal.append(self, record)

    @property
    def start(self) -> Start:
        return self.of(Start)[0]

    @property
    def plan(self) -> Plan:
        return self.of(Plan)[0]

    @property
    def limits(self) -> tuple[int | None, float | None]:
        """The rounds and the seconds that the user allowed one comparison."""
        latest = self.of(Extended)[-1] if self.of(Extended) else self.start.spec.verdicts
        return latest.max_rounds, latest.max_time

    def of(self, kind: type[R]) -> list[R]:
        return self._by_type[kind]

    def result(self, kind: type[R], phase: str | None = None) -> R | None:
        found = (one for name, one in self.results.items() if phase in (None, name))
        return next((one for one in found if isinstance(one, kind)), None)

    def rounds(self, stage: Stage, target: TargetId) -> dict[int, Launch]:
        return self._rounds[stage, target]

    def workload(self, target: TargetId) -> Workload:
        return self.workloads[self.targets[target].configuration.name]

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._by_type[type(record)].append(record)
        match record:
            case Target():
                self.targets[record.id] = record
            case Workload():
                self.workloads[record.configuration.name] = record
            case Launch():
                self._rounds[record.stage, record.target][record.round] = record
                self.results.pop(record.stage.phase, None)
            case Extended():
                self.results.clear()
                for concluded in (Blame, RevertTrial, End):
                    self.of(concluded).clear()
                self._by_type[Note] = [
                    one for one in self.of(Note) if one.caveat.code not in OPEN_ENDS
                ]
            case _ if isinstance(record, PhaseResult):
                self.results[record.phase] = record

    def append_once(self, record: Record) -> bool:
        """Whether it was new. A resumed job retraces its steps, and meets its own records."""
        if is_new := record not in self.of(type(record)):
            self.append(record)
        return is_new

    def identify(
        self,
        revision: Revision,
        configuration: Configuration,
        copy: int = 0,
        pins: dict[str, str] | None = None,
    ) -> TargetId:
        new = Target(TargetId(len(self.targets) + 1), revision, configuration, pins or {}, copy)
        for known in self.targets.values():
            same = (known.configuration.name, known.copy) == (configuration.name, copy)
            if same and known.artifact_key == new.artifact_key:
                return known.id
        self.append(new)
        return new.id
