"""The kinds of record that a journal holds."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from regbisect.domain.history import Night
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.messages import Message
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
from regbisect.domain.settings import Setter
from regbisect.domain.spec import Spec
from regbisect.domain.target import Target, TargetId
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
