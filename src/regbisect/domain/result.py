"""The findings of a job. This is `result.json`, so no name or meaning here may change."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from regbisect.domain.metrics import LOST
from regbisect.domain.spec import Kind
from regbisect.domain.target import TargetId
from regbisect.domain.text import Logged, Ours, Source, Words

Verdict = Literal["worse", "better", "same", "inconclusive"]
Verification = Literal["reproduced", "not_reproduced", "inconclusive"]


@dataclass(frozen=True)
class Machine:
    system: str
    architecture: str
    cpu: str
    cores: int
    memory_gb: int
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """`interval` bounds `ratio`, or `difference` where there is no ratio."""

    baseline: str
    target: str
    metric: Ours
    primary: bool
    variant: str | None
    unit: Ours
    baseline_value: float | None
    target_value: float | None
    ratio: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    difference: float | None
    rounds: int
    more_rounds: int | None
    margin: float
    higher_is_better: bool
    request: str | None = None
    baseline_variant: str | None = None
    baseline_timeouts: int = 0
    target_timeouts: int = 0
    below_resolution: bool = False
    baseline_id: TargetId | None = None
    target_id: TargetId | None = None
    intermittent: bool = False  # the change is that of the rounds in which one side stalled
    baseline_stalls: int = 0
    target_stalls: int = 0
    less_work: bool = False  # the target looks faster, but it lost replies or handled fewer tokens
    backends: tuple[str, str] | None = None  # those that the two sides loaded, if they differ

    @property
    def size(self) -> float:
        """On the scale that the statistics use."""
        return abs(math.log(self.ratio) if self.ratio else self.difference or 0)

    @property
    def sides(self) -> tuple[TargetId, TargetId]:
        assert self.baseline_id and self.target_id  # only the rows of an earlier job lack them
        return self.baseline_id, self.target_id

    @property
    def changed(self) -> bool:
        return self.verdict in ("worse", "better")


@dataclass(frozen=True)
class Revert:
    recovered: float
    comparison: Comparison


@dataclass(frozen=True)
class Inside:
    """Where in a dependency's history the change lies. Without `target`, only a range is known."""

    name: str
    target: str | None
    previous: str
    last: str  # of the range
    comparison: Comparison | None = None
    subject: str | None = None
    url: str | None = None
    together: tuple[str, ...] = ()  # the packages without whose change it was not enough


@dataclass(frozen=True)
class Culprit:
    target: str | None
    previous: str
    candidates: tuple[str, ...]
    ratio: float | None
    confirmed: bool
    revert: Revert | None
    share: float | None
    comparison: Comparison
    settings: Words = ()  # if it is a difference between two configurations
    inside: Inside | None = None


@dataclass(frozen=True)
class UntestableTarget:
    target: str
    reason: Logged
    variant: str | None = None


@dataclass(frozen=True)
class WarningInfo:
    code: Ours
    message: str
    target: str | None = None


@dataclass(frozen=True)
class TargetInfo:
    label: str
    commit: str | None = None
    subject: str | None = None
    date: str | None = None
    url: str | None = None
    files: tuple[str, ...] = ()
    digest: str | None = None
    packages: dict[str, Ours] = field(default_factory=dict)
    build_options: Words = ()


@dataclass(frozen=True)
class Setup:
    """What one target was seen to do in one variant. Figures are medians over its launches."""

    target: str
    variant: str | None
    launches: int
    values: dict[str, float]
    facts: dict[str, str]
    gauges: dict[str, float]


@dataclass(frozen=True)
class Breakdown:
    """Phase → milliseconds, for the request that suffered most."""

    request: str
    baseline: str
    target: str
    baseline_ms: dict[str, float]
    target_ms: dict[str, float]


@dataclass(frozen=True)
class WorkloadInfo:
    variant: str | None
    scenario: str
    requests: int
    model: str
    model_digest: str
    synthetic: bool
    other_models: dict[str, str] = field(default_factory=dict)  # name → digest


@dataclass(frozen=True)
class Advice:
    action: Literal["upgrade", "set", "pin", "stay", "report"]
    target: str
    settings: Words = ()
    recovered: float | None = None
    comparison: Comparison | None = None  # an upgrade against the baseline, or a setting's gain
    costs: tuple[Comparison, ...] = ()  # what it was measured to make worse
    logged: bool | None = None  # whether the server's log shows that the setting took effect
    packages: dict[str, str] = field(default_factory=dict)  # to install beside it, by version


@dataclass(frozen=True)
class Investigation:
    """The answers so far. One that is None was not reached."""

    is_clear: bool = False  # nothing got slower, as far as the rounds can tell
    releases: tuple[Culprit, ...] | None = None
    not_offered: tuple[str, ...] = ()
    newest: Comparison | None = None  # against the baseline
    mended: Literal["yes", "no", "unsure"] | None = None
    tried: tuple[Words, ...] | None = None  # the settings


@dataclass(frozen=True)
class Function:
    """Processor time in one launch, with that of what it calls."""

    name: str
    before_ms: float
    after_ms: float


@dataclass(frozen=True)
class Hunk:
    file: str
    line: int  # in the culprit's version
    text: Source


@dataclass(frozen=True)
class Explanation:
    functions: tuple[Function, ...] = ()  # the largest rise first
    explained: float | None = None  # their share of the slowdown
    on_processor: float | None = None  # the share that any work on the processor explains
    hunks: tuple[Hunk, ...] = ()
    hunks_in_all: int = 0
    hunks_alone: Comparison | None = None
    undone: Comparison | None = None  # the new end without those hunks, against itself
    patch: str | None = None  # a file in the results folder, as is `scenario`
    scenario: str | None = None
    requests: int | None = None
    smallest: Comparison | None = None
    absent: dict[str, str] = field(default_factory=dict)  # part → why it has no answer


@dataclass(frozen=True)
class Claim:
    """Another job's leading finding, and where it was measured."""

    comparison: Comparison
    machine: Machine
    source: str
    model: str | None
    facts: dict[str, str]  # how the second side set itself up
    end: str | None = None  # the commit at the new end of its search
    model_digest: str = ""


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
    not_measured: dict[str, Ours]
    targets: dict[str, TargetInfo]
    setups: tuple[Setup, ...]
    workloads: tuple[WorkloadInfo, ...]
    server: str
    source: Ours
    machine: Machine
    environment: Annotated[dict[str, str], "settings"]
    started: str
    measuring_seconds: float
    obtaining_seconds: float
    version: str
    command: tuple[str, ...]
    earlier: "Result | None" = None
    seconds_a_round: float | None = None
    sought: Literal["worse", "better"] = "worse"
    configs: dict[str, Words] = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # to the user's requests, and what was passed over
    claim: Claim | None = None
    verified: Verification | None = None
    advice: tuple[Advice, ...] = ()
    investigation: Investigation | None = None
    explanation: Explanation | None = None
    machines: dict[str, Machine] = field(default_factory=dict)  # of a cluster, that measured

    @property
    def is_on_other_model(self) -> bool:
        """Than the claim. Where both have a digest, their names do not count."""
        if not (self.claim and self.claim.model and self.workloads):
            return False
        own, theirs = self.workloads[-1], self.claim.model_digest
        return (
            own.model_digest != theirs
            if own.model_digest and theirs
            else own.model != self.claim.model
        )

    @property
    def deciding(self) -> list[Comparison]:
        """With `--request`, that request's rows stand in for the whole scenario's."""
        rows = [row for row in self.comparisons if row.primary]
        return rows if any(row.metric != LOST for row in rows) else [*self.requests, *rows]
