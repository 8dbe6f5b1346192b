"""The findings of a job. This is `result.json`, so no name or meaning here may change."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from regbisect.domain.launch import OnsetSource
from regbisect.domain.messages import EFFECTS, Effect
from regbisect.domain.metrics import LOST, is_reported
from regbisect.domain.spec import Kind
from regbisect.domain.target import Gpu, Revision, TargetId
from regbisect.domain.text import Fact, Logged, Name, Ours, Published, Said, Source, Told, Words

Verdict = Literal["worse", "better", "same", "inconclusive"]
Tokens = Literal["prompt_tokens", "output_tokens"]
Fixed = Literal["yes", "no", "unsure"]
KernelCause = Literal["slower", "more_calls", "new"]
DiagnosisCode = (
    Literal["reloads", "prompt_cache_missed", "prompt_truncated", "queueing", "thinking"]
    | Literal["layers_on_cpu", "gpu_unused", "threads", "swapping"]
    | Literal["unloads", "install_differs", "setup_changed"]
    | Literal["cache_lost", "context_shift", "draft_rejected", "preemption"]
)
# A diagnosis that needed no trial was given away by one of these.
Sign = (
    Literal["layers", "asked_layers", "experts", "overrides", "bytes"]
    | Literal["no_layer", "integrated", "discovery", "lost", "no_bytes"]
    | Literal["idle_loads", "short_keep_alive", "asleep", "reloads", "contexts"]
    | Literal["sliding_window", "hybrid", "nothing_reused", "counted_reuse", "timed_reuse"]
    | Literal["growing_reads", "shifts", "cuts", "drafts", "preempted"]
    | Literal["waiting", "full_cache", "deferred", "overlaps", "one_slot", "waits", "silence"]
)
# A diagnosis that could not see one of these clears nothing.
SETUP, LAYERS, REQUESTS, SPEED = ESSENTIALS = (
    "the set-up",
    "where the layers are",
    "your own requests",
    "its speed",
)
Verification = Literal["reproduced", "not_reproduced", "inconclusive"]
Reason = (
    # A change stands.
    Literal["culprit", "change", "aside", "alert", "untestable", "diagnosis", "reproduced"]
    # The sides did other work.
    | Literal["amount", "lost_work"]
    # Nothing got worse.
    | Literal["within_margin", "cleared", "new", "not_reproduced", "quiet_night", "no_cause"]
    # The job is unsure.
    | Literal["noise", "unfinished", "void", "answers", "too_coarse", "undecidable", "suspicion"]
    | Literal["baseline_untestable", "nothing_compared"]
)


Method = Literal["logprobs", "text", "direction"]
PartingKind = Literal["text", "direction", "refusal", "prompt_tokens", "tool_call", "validity"]


@dataclass(frozen=True)
class Parting:
    """Two replies to one request share an opening, and go on as `before` and `after`."""

    request: Name
    kind: PartingKind
    before: Said = ""
    after: Said = ""
    opening: Said = ""


@dataclass(frozen=True)
class Drift:
    """How far two sides' answers lie apart by one method, and how far they may."""

    method: Method
    requests: int
    size: float
    harmless: float  # The baseline moves so far under another batch size and order.
    limit: float


@dataclass(frozen=True)
class Agreement:
    requests: int  # So many were compared.
    differing: int
    drifts: tuple[Drift, ...]
    partings: tuple[Parting, ...]  # Only the first few partings are kept.
    slips: int = 0  # So many differ in one token alone, as the baseline's own replies do.

    @property
    def verdict(self) -> Literal["same", "differ", "unsure"]:
        """A drift beyond its limit that chance could still explain is no agreement."""
        if self.differing:
            return "differ"
        # Rounding parts a few replies, so those say little beside more with log-probabilities.
        exact = sum(drift.requests for drift in self.drifts if drift.method == "logprobs")
        telling = [drift for drift in self.drifts if drift.requests >= exact]
        is_beyond = any(drift.size > drift.limit for drift in telling)
        return "unsure" if is_beyond or not self.requests else "same"


@dataclass(frozen=True)
class Machine:
    system: Told
    architecture: Told
    cpu: Told
    cores: int
    memory_gb: int
    gpus: tuple[Told, ...] = ()


@dataclass(frozen=True)
class OtherWork:
    """The tokens of a typical launch on each side, or the lines that a command prints."""

    kind: Tokens | Literal["result_lines"]
    before: int
    after: int


@dataclass(frozen=True)
class Comparison:
    """`interval` bounds `ratio`, or `difference` where there is no ratio."""

    baseline: Name
    target: Name
    metric: Name
    primary: bool  # This metric decides the verdict.
    variant: Name | None  # This names the target's configuration.
    unit: Ours
    baseline_value: float | None
    target_value: float | None
    ratio: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    difference: float | None
    rounds: int
    more_rounds: int | None  # About so many more would decide it.
    margin: float  # This is a share, or in `unit` where there is no ratio.
    higher_is_better: bool
    request: Name | None = None  # The row is about this request alone.
    baseline_variant: Name | None = None
    baseline_timeouts: int = 0
    target_timeouts: int = 0
    below_resolution: bool = False  # The measurement is too coarse to decide it.
    baseline_id: TargetId | None = None  # This and the next are ids in the journal.
    target_id: TargetId | None = None
    intermittent: bool = False  # The change is that of the rounds in which one side stalled.
    baseline_stalls: int = 0  # In so many rounds it was far worse than the other side.
    target_stalls: int = 0
    less_work: bool = False  # Lost replies or fewer tokens may be all that made the change.
    backends: tuple[Fact, Fact] | None = None  # those that the two sides loaded, if they differ
    answers: Agreement | None = None
    other_work: OtherWork | None = None  # Other work leaves the row without a verdict.
    is_void: bool = False  # Loads that were to come from disk were warm.

    @property
    def harm(self) -> float:
        """The estimated change as a multiple of the margin. An improvement is negative."""
        if self.ratio is None and self.difference is None:  # One side timed out.
            return math.inf if self.target_value is None else -math.inf
        if self.ratio:
            size = math.log(self.ratio) / math.log1p(self.margin)
        else:
            size = (self.difference or 0) / self.margin
        return -size if self.higher_is_better else size

    @property
    def may_stall(self) -> bool:
        return self.target_stalls > self.baseline_stalls

    @property
    def size(self) -> float:
        """The size of the change, on the scale that the statistics use."""
        return abs(math.log(self.ratio) if self.ratio else self.difference or 0)

    @property
    def sides(self) -> tuple[TargetId, TargetId]:
        assert self.baseline_id and self.target_id  # Only the rows of an earlier job lack them.
        return self.baseline_id, self.target_id

    @property
    def changed(self) -> bool:
        return self.verdict in ("worse", "better")


@dataclass(frozen=True)
class UntestableTarget:
    target: Name
    reason: Logged
    variant: Name | None = None


@dataclass(frozen=True)
class Conclusion:
    """The one outcome of a job. The headline, the advice and the exit code only read it."""

    outcome: Literal["worse", "better", "other_work", "other_answers", "same", "unsure"]
    reason: Reason
    comparison: Comparison | None = None  # The outcome rests on this row.
    warning: Ours | None = None  # The warning with this code voids the verdict.
    untestable: UntestableTarget | None = None

    @property
    def change(self) -> Comparison | None:
        """The change that the job found, if it stands."""
        stands = self.outcome in ("worse", "better", "other_answers")
        return self.comparison if stands else None


@dataclass(frozen=True)
class LookAlike:
    """Whether generated text in the shape of the user's requests shows their change too."""

    answer: Verification
    comparison: Comparison | None


@dataclass(frozen=True)
class Revert:
    recovered: float  # The revert undoes this share of the change.
    comparison: Comparison


@dataclass(frozen=True)
class Inside:
    """Where in a dependency's history the change lies. Without `target`, only a range is known."""

    name: Published
    target: Published | None
    previous: Published
    last: Published  # The range ends here.
    comparison: Comparison | None = None
    subject: Published | None = None
    url: Published | None = None
    together: tuple[Published, ...] = ()  # The change was not enough without these packages.
    is_stock: bool = False  # The dependency's own builds were measured, without the project.


@dataclass(frozen=True)
class Culprit:
    target: Name | None
    previous: Name
    candidates: tuple[Name, ...]
    ratio: float | None
    confirmed: bool
    revert: Revert | None
    share: float | None  # The culprit makes this share of the change's logarithm.
    comparison: Comparison
    settings: Words = ()  # Two configurations differ in these, if the culprit is no revision.
    inside: Inside | None = None


@dataclass(frozen=True)
class WarningInfo:
    code: Ours
    message: Told
    target: Name | None = None
    effect: Effect = "notes"

    @property
    def is_grave(self) -> bool:
        return EFFECTS.index(self.effect) >= EFFECTS.index("weakens")


@dataclass(frozen=True)
class TargetInfo:
    label: Name
    commit: Ours | None = None
    subject: Name | None = None
    date: Ours | None = None
    url: Published | None = None
    files: tuple[Name, ...] = ()
    digest: Published | None = None
    packages: dict[Published, Published] = field(default_factory=dict)
    build_options: Words = ()

    @classmethod
    def of(cls, revision: Revision) -> "TargetInfo":
        return cls(revision.label, revision.commit, revision.subject, revision.date, revision.url)


@dataclass(frozen=True)
class Setup:
    """What one target was seen to do in one variant. Figures are medians over its launches."""

    target: Name
    variant: Name | None
    launches: int
    values: dict[Name, float]
    facts: dict[Fact, Fact]
    gauges: dict[Ours, float]


@dataclass(frozen=True)
class Breakdown:
    """Phase → milliseconds, for the request that suffered most."""

    request: Name
    baseline: Name
    target: Name
    baseline_ms: dict[Ours, float]
    target_ms: dict[Ours, float]


@dataclass(frozen=True)
class WorkloadInfo:
    variant: Name | None
    scenario: Name
    requests: int
    model: Name
    model_digest: Ours
    synthetic: bool
    other_models: dict[Name, Ours] = field(default_factory=dict)  # name → digest


@dataclass(frozen=True)
class Side:
    """One of the things compared, where they differ in more than a version or settings."""

    variant: Name | None
    server: Name
    target: Name
    source: Ours
    scenario: Name
    model: Name
    model_digest: Ours  # Weights that are one file have this SHA-256.
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Advice:
    """`checked`, `unchecked` and `fails` are kinds of work."""

    action: Literal["upgrade", "set", "pin", "stay", "patch", "report", "reinstall"]
    target: Name
    settings: Words = ()  # `without NAME` takes one of the user's away.
    recovered: float | None = None  # The advice brings back this share of the loss.
    comparison: Comparison | None = None  # an upgrade against the baseline, or else its gain
    costs: tuple[Comparison, ...] = ()  # what it was measured to make worse
    logged: bool | None = None  # whether the server's log shows that the setting took effect
    packages: dict[Published, Published] = field(default_factory=dict)  # to install beside it
    commands: tuple[str, ...] = ()  # `commands` and `undo` are written from the other fields.
    undo: tuple[str, ...] = ()
    checked: tuple[Name, ...] = ()
    unchecked: tuple[Name, ...] = ()
    fails: tuple[Name, ...] = ()
    shrinks: dict[Fact, tuple[Fact, Fact]] = field(default_factory=dict)  # such as the context
    answers: Verdict | None = None  # `worse` means that they differ from the present ones.
    keeps: tuple[Comparison, ...] = ()  # Going back does not avoid these earlier, smaller steps.
    cannot_load: dict[str, str] = field(default_factory=dict)  # Each model needs that release.
    lacks_fixes: tuple[Ours, ...] = ()  # These releases closed known security holes.

    @property
    def has_costs(self) -> bool:
        return bool(self.costs or self.fails or self.shrinks)


@dataclass(frozen=True)
class Break:
    """A prompt first parts from the one before it here, ahead of about so many shared tokens."""

    request: Name
    place: Fact
    tokens: int


@dataclass(frozen=True)
class Diagnosis:
    """Why some traffic is slow. Unless its remedy was `measured`, it is a suspicion."""

    code: DiagnosisCode
    cause: Fact  # The cause is an option, a setting or a part of the request.
    measured: bool = False
    ratio: float | None = None  # The traffic is so many times as slow as with the remedy.
    seen: dict[Ours, int] = field(default_factory=dict)  # These counts gave it away.
    values: tuple[Fact, ...] = ()  # The cause had the first, and then the second.
    excerpts: tuple[Said, ...] = ()  # Two prompts part with these words.
    comparison: Comparison | None = None  # The remedy is its baseline.
    remedy: Advice | None = None  # A setting or a fresh copy was tried, if this is given.
    variant: Name | None = None
    message: Told = ""
    found_in: Literal["launch", "log", "live"] = "launch"
    sign: Sign | None = None
    when: Fact = ""  # The log shows it last at this time, by the server's clock.
    breaks: tuple[Break, ...] = ()

    @property
    def slows(self) -> bool:
        """Whether its remedy was shown to help."""
        return self.measured and self.comparison is not None and self.comparison.verdict == "worse"


@dataclass(frozen=True)
class Alert:
    """What a step of `watch` has to tell. `target` is None unless one revision is to blame."""

    number: int
    kind: Literal["step", "creep", "machine"]
    metric: Name
    target: Name | None
    ratio: float | None
    previous: TargetInfo | None = None  # The change lies after this revision, up to `last`.
    last: TargetInfo | None = None
    comparison: Comparison | None = None
    changes: dict[Ours, tuple[Told, Told]] = field(default_factory=dict)  # The machine changed so.


@dataclass(frozen=True)
class LoggedSetup:
    """What a user's log says of one version of their server."""

    file: Name
    facts: dict[Fact, Fact]


@dataclass(frozen=True)
class Live:
    """What a few probes measured on the running server. They are no sample of any comparison."""

    model: Name | None = None
    values: dict[Ours, float] = field(default_factory=dict)
    probes: int = 0
    gpu_share: float | None = None  # So much of the model is on a GPU, as the server says.
    cached_tokens: int | None = None  # The server reused an opening of about this length.


@dataclass(frozen=True)
class Unexplained:
    """A slowdown between the ends, for which no culprit accounts."""

    metric: Name
    variant: Name | None


@dataclass(frozen=True)
class Suspect:
    """A target that a ranking or an unfinished search suspects. Nothing has confirmed it."""

    target: Name
    chance: float
    reasons: tuple[Told, ...] = ()
    subject: Name | None = None
    url: Published | None = None


@dataclass(frozen=True)
class Ranking:
    """The suspects come from the commits between these two sides."""

    previous: Name
    target: Name
    commits: int
    unread: int  # GitHub's limit left so many with only their subjects.
    has_profile: bool
    has_branched: bool  # The old side has commits that the new one lacks.


@dataclass(frozen=True)
class Compose:
    project: str
    service: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class Container:
    """The user's own, as far as the advice needs it. It is never shared."""

    engine: Literal["docker", "podman"]
    name: str
    image: str
    compose: Compose | None = None
    options: tuple[str, ...] = ()  # `docker run` copies the container with these and `command`.
    command: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()  # The container has joined these networks too.
    restart: str = "no"
    is_replaceable: bool = True  # `docker run` can make another container like this one.


@dataclass(frozen=True)
class Installation:
    """The user's own server. `way` names how it was installed, and `url` where it runs."""

    way: Ours | None = None
    version: Name | None = None
    previous: Name | None = None  # The user ran this version before the last update.
    updated: Ours | None = None
    gpu: Gpu | None = None
    url: str | None = None
    loaded: tuple[Name, ...] = ()
    prefix: str | None = None  # The server lies in this environment, which is not the shell's.
    store: str | None = None  # Its models lie here, and only its running process says so.
    unit: Name | None = None  # The server runs as this service of systemd.
    container: Container | None = None
    needs: dict[str, str] = field(default_factory=dict)  # Each model needs at least that release.
    set_by_app: tuple[Ours, ...] = ()  # The app's own settings override these variables.
    has_cuda_12: bool = False  # The driver is too old for builds that need CUDA 13.


@dataclass(frozen=True)
class Investigation:
    """The answers so far. One that is None was not reached."""

    is_clear: bool = False  # Nothing got slower, as far as the rounds can tell.
    releases: tuple[Culprit, ...] | None = None
    not_offered: tuple[str, ...] = ()  # The source lacks these releases within the gap.
    newest: Comparison | None = None  # The newest release is held against the baseline.
    mended: Fixed | None = None  # This says whether a newer release has the fix.
    tried: tuple[Words, ...] | None = None  # The job tried these settings.


@dataclass(frozen=True)
class Function:
    """Processor time in one launch, with that of what it calls."""

    name: Published
    before_ms: float
    after_ms: float
    called_by: Published | None = None  # The package calls a dependency's function from here.


@dataclass(frozen=True)
class Kernel:
    """Device time in one traced launch."""

    name: Published
    before_ms: float
    after_ms: float
    before_calls: int
    after_calls: int
    cause: KernelCause
    includes: tuple[Published, ...] = ()  # The kernel is these, renamed or fused.


@dataclass(frozen=True)
class DeviceTime:
    """How the requests' time divides on the fast side and on the slow one."""

    tracer: Ours
    rounds: int
    is_on_cpu: bool  # The build has no device, so its operators stand in for kernels.
    busy_ms: tuple[float, float]
    idle_ms: tuple[float, float]
    is_idle_longer: bool
    fell_back: tuple[Kernel, ...] = ()


@dataclass(frozen=True)
class Hunk:
    file: Name
    line: int  # The line is counted in the culprit's version.
    text: Source


@dataclass(frozen=True)
class Explanation:
    functions: tuple[Function, ...] = ()  # the largest rise first
    explained: float | None = None  # The functions explain this share of the slowdown.
    on_processor: float | None = None  # the share that any work on the processor explains
    hunks: tuple[Hunk, ...] = ()
    hunks_in_all: int = 0
    hunks_alone: Comparison | None = None
    undone: Comparison | None = None  # the new end without those hunks, against itself
    patch: Ours | None = None  # a file in the results folder, as is `scenario`
    scenario: Ours | None = None
    requests: int | None = None  # The smallest scenario has so many.
    smallest: Comparison | None = None
    absent: dict[Ours, Logged] = field(default_factory=dict)  # part → why it has no answer
    kernels: tuple[Kernel, ...] = ()  # the largest rise first
    device: DeviceTime | None = None


@dataclass(frozen=True)
class Claim:
    """Another job's leading finding, and where it was measured."""

    comparison: Comparison
    machine: Machine
    source: Ours
    model: Name | None
    facts: dict[Fact, Fact]  # how the second side set itself up
    end: Ours | None = None  # the commit at the new end of its search
    model_digest: Ours = ""


@dataclass(frozen=True)
class Result:
    format: int
    kind: Kind
    launches: int
    builds: int
    comparisons: tuple[Comparison, ...]
    culprits: tuple[Culprit, ...]
    untestable: tuple[UntestableTarget, ...]
    warnings: tuple[WarningInfo, ...]
    complete: bool
    steps: tuple[Comparison, ...]
    requests: tuple[Comparison, ...]
    breakdown: Breakdown | None
    not_measured: dict[Name, Told]
    targets: dict[Name, TargetInfo]
    setups: tuple[Setup, ...]
    workloads: tuple[WorkloadInfo, ...]
    server: Name
    source: Ours
    machine: Machine
    environment: Annotated[dict[str, str], "settings"]
    started: Ours
    measuring_seconds: float
    obtaining_seconds: float
    version: Ours
    command: tuple[str, ...]
    earlier: "Result | None" = None  # This is the result of the run that a bisection followed.
    seconds_a_round: float | None = None
    sought: Literal["worse", "better"] = "worse"  # This is `better` with --find-fix.
    configs: dict[Name, Words] = field(default_factory=dict)  # Each --config has these words.
    changes: tuple[Told, ...] = ()  # The job changed or passed over these of the user's requests.
    claim: Claim | None = None
    verified: Verification | None = None
    advice: tuple[Advice, ...] = ()
    investigation: Investigation | None = None
    explanation: Explanation | None = None
    machines: dict[str, Machine] = field(default_factory=dict)  # A cluster measured on these.
    also: tuple[Comparison, ...] = ()  # The culprits made these steps in other metrics or work.
    unexplained: tuple[Unexplained, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    ranking: Ranking | None = None
    installation: Installation | None = None
    onset_sources: tuple[OnsetSource, ...] = ()
    sides: tuple[Side, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    ruled_out: tuple[Diagnosis, ...] = ()  # A remedy was tried for each, and gained little.
    logs: tuple[LoggedSetup, ...] = ()
    alerts: tuple[Alert, ...] = ()
    grown: tuple[Alert, ...] = ()  # These creeps were told before, and have gone on.
    conclusion: Conclusion = Conclusion("unsure", "unfinished")
    look_alike: LookAlike | None = None
    live: Live | None = None
    unseen: dict[Told, Told] = field(default_factory=dict)  # A diagnosis missed each, and why.

    @property
    def is_on_other_model(self) -> bool:
        """Whether this job used another model than the report that it verifies.

        Where both have a digest, their names do not count.
        """
        if not (self.claim and self.claim.model and self.workloads):
            return False
        own, theirs = self.workloads[-1], self.claim.model_digest
        if own.model_digest and theirs:
            return own.model_digest != theirs
        return own.model != self.claim.model

    def guilty_package(self, culprit: Culprit) -> Inside | None:
        """A Python dependency whose change is enough, so that the release around it is not."""
        inside = culprit.inside if self.source == "pypi" else None
        return inside if inside and inside.comparison and not inside.together else None

    @property
    def lead(self) -> Comparison | None:
        return self.conclusion.change

    @property
    def worse_aside(self) -> list[Comparison]:
        """The rows that are worse by our own clock, in a metric that does not decide this job."""
        others = [row for row in self.comparisons if not row.primary and row.verdict == "worse"]
        return [row for row in others if not (row.unit and is_reported(row.metric))]

    @property
    def deciding(self) -> list[Comparison]:
        """With `--request`, that request's rows stand in for the whole scenario's."""
        rows = [row for row in self.comparisons if row.primary]
        return rows if any(row.metric != LOST for row in rows) else [*self.requests, *rows]
