"""The append-only record of a job, from which everything else is derived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from regbisect.domain.history import Night
from regbisect.domain.launch import Launch, Outcome, Stage, completed
from regbisect.domain.messages import OPEN_ENDS, Code, Message
from regbisect.domain.result import (
    Advice,
    Alert,
    Claim,
    Comparison,
    Culprit,
    Diagnosis,
    Explanation,
    Fixed,
    Inside,
    Installation,
    Kernel,
    Live,
    LoggedSetup,
    LookAlike,
    Machine,
    Ranking,
    Result,
    Revert,
    Suspect,
    Unexplained,
    Verification,
)
from regbisect.domain.settings import Change, Setter, applied
from regbisect.domain.spec import Spec
from regbisect.domain.target import Derivation, Revision, Target, TargetId
from regbisect.domain.text import (
    Fact,
    Logged,
    LogName,
    Name,
    Ours,
    Published,
    Settings,
    Source,
    Told,
    Words,
)
from regbisect.domain.workload import Store, Workload

FORMAT = 4
FILE_NAME = "journal.jsonl"


@dataclass(frozen=True)
class ServerInfo:
    name: Name
    protocol: Ours
    store: Store
    port: int
    pins: dict[Fact, Fact]  # fact → what holds it still
    setters: dict[Fact, Setter] = field(default_factory=dict)  # by fact


@dataclass(frozen=True)
class Start:
    format: int
    version: Ours
    started: Ours
    directory: Name
    spec: Spec
    machine: Machine
    server: ServerInfo
    source: Ours
    environment: Settings = field(default_factory=dict)  # the user's tuning variables
    fingerprints: dict[Ours, Ours] = field(default_factory=dict)  # of what must stay as it was
    earlier: Result | None = None  # A bisection follows this earlier run.
    profile: Annotated[dict[str, Any], "content"] | None = None  # the user's own
    claim: Claim | None = None  # The job starts from this finding of another job.
    inherited: tuple[Workload, ...] = ()  # The other job's work replaces a scenario file.
    builders: int = 1  # how many builds can go on at once
    installation: Installation | None = None
    look_back: Name | None = None  # If the old end is no faster, this release takes its place.
    checks_scenario: bool = True  # A resumed job reads the file again, and refuses a changed one.
    has_look_alikes: bool = False  # Generated text has replaced the user's in all its requests.
    type: Literal["start"] = "start"


@dataclass(frozen=True)
class Plan:
    """The groups of targets that a phase compares. The first of each is its baseline."""

    stage: Stage
    groups: tuple[tuple[TargetId, ...], ...]
    guests: tuple[TargetId, ...] = ()  # The revisions of these play every group's rounds too.
    type: Literal["plan"] = "plan"


@dataclass(frozen=True)
class Line:
    """The names of the revisions, oldest first, along which a phase searches."""

    phase: Ours
    revisions: tuple[Name, ...]
    type: Literal["line"] = "line"


@dataclass(frozen=True)
class Obtained:
    """An artifact serves every target that launches the same files as `target`."""

    target: TargetId
    seconds: float
    built: bool = False
    digest: Published | None = None
    failure: Logged | None = None
    log: LogName | None = None
    packages: dict[Published, Published] = field(default_factory=dict)
    options: Words = ()
    inputs: Ours | None = None  # The user's scripts and libraries have this digest.
    named_files: tuple[Name, ...] = ()  # The `--command` names these files of the artifact.
    lacks_checksum: bool = False
    type: Literal["obtained"] = "obtained"


@dataclass(frozen=True)
class Joined:
    """A machine of a cluster, as it first measured."""

    name: str
    machine: Machine
    host: Ours = ""  # The host's name is kept only as a digest.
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
    candidates: tuple[TargetId, ...]
    metric: Name
    request: Name | None
    alpha: float
    batch: int = 1
    ends: Ours = "ends"  # The step explains the change between the ends of this phase.
    settings: Words = ()
    sides: tuple[TargetId, ...] = ()  # By default the sides are the stage's first two targets.
    type: Literal["blame"] = "blame"

    @property
    def between(self) -> tuple[TargetId, ...]:
        return self.sides or self.stage.between[:2]


@dataclass(frozen=True)
class Suspected:
    """What a search believed on its way, in case it gets no further."""

    phase: Ours
    suspects: tuple[Suspect, ...]
    type: Literal["suspected"] = "suspected"


@dataclass(frozen=True)
class Ranked:
    """The chances go by commit, and are the prior of every later search among those."""

    ranking: Ranking
    suspects: tuple[Suspect, ...]
    chances: dict[Ours, float]
    type: Literal["ranked"] = "ranked"


@dataclass(frozen=True)
class RevertTrial:
    """`stage` is between the new end, the same with the culprit reverted, and the old end."""

    stage: Stage
    blame: Blame
    type: Literal["revert"] = "revert"


@dataclass(frozen=True)
class Note:
    message: Message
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
    answer: Fixed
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
class Advised:
    """All the advice so far, best first, as it was measured on every kind of work."""

    phase: Ours
    advice: tuple[Advice, ...]
    type: Literal["advised"] = "advised"


@dataclass(frozen=True)
class Attributed:
    """Which of the other slowdowns between the ends the culprits account for."""

    phase: Ours
    also: tuple[Comparison, ...]
    unexplained: tuple[Unexplained, ...]
    type: Literal["attributed"] = "attributed"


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
    stacks: tuple[tuple[Published, float, float], ...] = ()  # folded, with ms before and after
    patch: Source | None = None
    smallest: Workload | None = None
    kernels: tuple[Kernel, ...] = ()  # All are drawn, whether they rose or not.
    advises_patch: bool = True
    is_public: bool = False  # The hunks and the patch lie in a public upstream repository.
    type: Literal["explained"] = "explained"

    @classmethod
    def absent(cls, part: str, why: str) -> "Explained":
        return cls(part, Explanation(absent={part: why}))


@dataclass(frozen=True)
class LookedAlike:
    phase: Ours
    look_alike: LookAlike
    type: Literal["looked_alike"] = "looked_alike"


@dataclass(frozen=True)
class Diagnosed:
    phase: Ours
    diagnoses: tuple[Diagnosis, ...]
    ruled_out: tuple[Diagnosis, ...] = ()
    logs: tuple[LoggedSetup, ...] = ()
    unseen: dict[Told, Told] = field(default_factory=dict)
    live: Live | None = None
    type: Literal["diagnosed"] = "diagnosed"


@dataclass(frozen=True)
class Watching:
    """What a step of `watch` needs of its history. `last` is the latest head that worked."""

    base: Name
    last: Name | None
    recent: tuple[Night, ...]
    open_alerts: tuple[Alert, ...]
    alerts_so_far: int
    machine: dict[Ours, Told]
    notes: tuple[Ours, ...] = ()
    type: Literal["watching"] = "watching"


@dataclass(frozen=True)
class Watched:
    phase: Ours
    night: Night
    type: Literal["watched"] = "watched"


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
    | Advised
    | Attributed
    | Descended
    | Explained
    | LookedAlike
    | Diagnosed
    | Watched
)
Record = (
    (Start | Workload | Target | Plan | Line | Obtained | Launch | Dropped | Joined)
    | (Blame | Suspected | Ranked | RevertTrial | Candidates | Watching)
    | (Note | PhaseResult | Extended | End)
)
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])
R = TypeVar("R", bound=Record)


class Journal:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self.targets: dict[TargetId, Target] = {}
        self.workloads: dict[int, Workload] = {}
        self.plans: dict[str, Plan] = {}  # Plans, lines and results all go by phase.
        self.lines: dict[str, Line] = {}
        self.results: dict[str, PhaseResult] = {}  # A phase loses its own when it launches again.
        self._by_name: dict[tuple[str, str | None], list[Target]] = defaultdict(list)
        self._configured: dict[TargetId, Workload] = {}
        self._rounds: dict[tuple[Stage, TargetId], dict[int, Launch]] = defaultdict(dict)
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for record in records:
            Journal.append(self, record)

    @property
    def start(self) -> Start:
        (start,) = self.of(Start)
        return start

    @property
    def plan(self) -> Plan:
        """What the job set out to compare."""
        return self.plans.get("versions") or self.plans["ends"]

    @property
    def finest_plan(self) -> Plan:
        """An investigation goes on from releases to published binaries, and to builds."""
        return self.plans.get("builds") or self.plans.get("binaries") or self.plan

    @property
    def releases(self) -> tuple[str, ...]:
        """The line of the job's search. An investigation may have looked further back since."""
        return (self.lines.get("wider") or self.lines["search"]).revisions

    @property
    def planned(self) -> list[Target]:
        return [self.targets[target] for group in self.plan.groups for target in group]

    @property
    def planned_launches(self) -> list[Launch]:
        return self.launches_in(self.plan.stage)

    def launches_in(self, stage: Stage) -> list[Launch]:
        return [launch for launch in self.of(Launch) if launch.stage == stage]

    def launches_of(self, target: TargetId) -> list[Launch]:
        return [launch for launch in self.of(Launch) if launch.target == target]

    def outcomes(self, stage: Stage, target: TargetId) -> list[Outcome]:
        """Leaves out the launches that failed."""
        return completed(self.rounds(stage, target).values())

    def first_outcome(self, target: TargetId) -> Outcome | None:
        """The outcome of the first planned launch that did not fail."""
        return next(iter(self.outcomes(self.plan.stage, target)), None)

    @property
    def variants(self) -> dict[str | None, Workload]:
        """The workload of each of the user's configurations, once it is known."""
        known = [target for target in self.planned if target.workload in self.workloads]
        return {target.variant: self.workload(target.id) for target in known}

    def kind_of_work(self, target: TargetId) -> str:
        """The scenario's name, unless the user's own variants tell the kinds apart."""
        configuration = self.targets[target].configuration
        if configuration.name and configuration.name != f"scenario={configuration.scenario}":
            return configuration.name
        scenario = self.workload(target).scenario
        return scenario.name if scenario else "command"

    @property
    def limits(self) -> tuple[int | None, float | None]:
        """The rounds and the seconds that the user allowed one comparison."""
        latest = self.of(Extended)[-1] if self.of(Extended) else self.start.spec.verdicts
        return latest.max_rounds, latest.max_time

    @property
    def is_frugal(self) -> bool:
        """Whether the job found its launches dear. One that is extended forgets that."""
        return bool(self.messages("frugal"))

    @property
    def longest_comparison(self) -> tuple[int, float]:
        """The most rounds, and the most seconds, that any one comparison has had."""
        rounds = 0
        seconds: dict[Stage, float] = defaultdict(float)
        for launch in self.of(Launch):
            if launch.stage.kind != "search":
                rounds = max(rounds, launch.round + 1)
                seconds[launch.stage] += launch.seconds
        return rounds, max(seconds.values(), default=0)

    def of(self, kind: type[R]) -> list[R]:
        return self._by_type[kind]

    def messages(self, code: Code) -> list[Message]:
        return [note.message for note in self.of(Note) if note.message.code == code]

    def result(self, kind: type[R], phase: str | None = None) -> R | None:
        for name, result in self.results.items():
            if phase in (None, name) and isinstance(result, kind):
                return result
        return None

    def results_of(self, kind: type[R]) -> list[R]:
        return [result for result in self.results.values() if isinstance(result, kind)]

    def rounds(self, stage: Stage, target: TargetId) -> dict[int, Launch]:
        return self._rounds[stage, target]

    def workload(self, target: TargetId) -> Workload:
        """The stored workload, with the target's configuration filled in."""
        if target not in self._configured:
            own = self.targets[target]
            stored = self.workloads[own.workload]
            self._configured[target] = replace(stored, configuration=own.configuration)
        return self._configured[target]

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._by_type[type(record)].append(record)
        match record:
            case Target():
                self.targets[record.id] = record
                self._by_name[record.name, record.configuration.name].append(record)
            case Workload():
                self.workloads[record.id] = record
                self._configured.clear()
            case Plan():
                self.plans[record.stage.phase] = record
            case Line():
                self.lines.setdefault(record.phase, record)
            case Launch():
                self._rounds[record.stage, record.target][record.round] = record
                self.results.pop(record.stage.phase, None)
            case Extended():
                self._reopen()
            case _ if isinstance(record, PhaseResult):
                self.results[record.phase] = record

    def append_once(self, record: Record) -> bool:
        """Returns whether the record was new. A resumed job meets its own records again."""
        is_new = record not in self.of(type(record))
        if is_new:
            self.append(record)
        return is_new

    def identify(self, target: Target) -> TargetId:
        """The id of the target that has this content, which is recorded if it is new."""
        for known in self._by_name[target.name, target.configuration.name]:
            if known.is_same(target):
                return known.id
        new = replace(target, id=TargetId(len(self.targets) + 1))
        self.append(new)
        return new.id

    def identify_workload(self, workload: Workload) -> int:
        """The id of the workload that a step made with this content. A new one is recorded."""
        planned = {target.workload for target in self.planned}
        for known in self.workloads.values():
            if known.id not in planned and known == replace(workload, id=known.id):
                return known.id
        new = replace(workload, id=max(self.workloads) + 1)
        self.append(new)
        return new.id

    def at(self, revision: Revision, like: TargetId) -> TargetId:
        """The target that differs from this one in its revision alone."""
        return self.identify(replace(self.targets[like], revision=revision, copy=0))

    def derive(self, base: TargetId, how: Derivation, **changes: Any) -> TargetId:
        return self.identify(replace(self.targets[base], copy=0, derived=how, **changes))

    def varied(self, base: TargetId, changes: Sequence[Change]) -> TargetId:
        """The same target, with these changes to its configuration."""
        if not changes:
            return base
        configuration = applied(self.targets[base].configuration, changes)
        # Results go by names, and the user may have given this one to other settings.
        others = [target.configuration for target in self.planned]
        if any(other.name == configuration.name and other != configuration for other in others):
            configuration = replace(configuration, name=f"{configuration.name} (derived)")
        return self.derive(base, "settings", configuration=configuration)

    def _reopen(self) -> None:
        self.results.clear()
        for concluded in (Blame, RevertTrial, End):
            self.of(concluded).clear()
        self._by_type[Note] = [note for note in self.of(Note) if note.message.code not in OPEN_ENDS]
