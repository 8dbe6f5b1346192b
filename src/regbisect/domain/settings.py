"""Everything that the user chose for one job."""

from dataclasses import dataclass, field
from typing import Literal

from regbisect.domain.metrics import METRICS, Metric, Phase, command_metric

Kind = Literal["run", "bisect", "judge"]
PATH_SETTINGS = ("repo", "server", "scenario", "model")  # stored as absolute where they are files


@dataclass(frozen=True)
class Budget:
    """When one comparison gives up."""

    rounds: int
    seconds: float


RUN_BUDGET = Budget(rounds=30, seconds=20 * 60)
BISECT_BUDGET = Budget(rounds=120, seconds=60 * 60)


@dataclass(frozen=True)
class Settings:
    kind: Kind
    versions: str | None = None
    good: str | None = None
    bad: str | None = None
    find_fix: bool = False
    revert_proof: bool = True
    paths: tuple[str, ...] = ()
    source: str = "auto"
    repo: str | None = None
    image: str | None = None
    server: str | None = None
    scenario: str | None = None
    survey: bool = False
    model: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    vary: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    request: str | None = None
    build: str | None = None
    binary: str | None = None
    command: str | None = None
    higher_is_better: bool = False
    seed: int = 0
    margin: float = 0.05
    max_rounds: int | None = None
    max_time: float | None = None
    timeout: float = 300
    build_timeout: float = 2 * 60 * 60
    check: bool = False
    prompts: bool = True  # whether the reports may hold them

    @property
    def budget(self) -> Budget:
        default = RUN_BUDGET if self.kind == "run" else BISECT_BUDGET
        return Budget(self.max_rounds or default.rounds, self.max_time or default.seconds)

    def metric(self, name: str) -> Metric:
        return command_metric(name, self.higher_is_better) if self.command else METRICS[name]

    def counts(self, timed_out: Phase | None, primary: tuple[str, ...]) -> bool:
        """Whether a timeout in this phase is evidence on one of these metrics."""
        return any(timed_out in self.metric(name).timeouts for name in primary or ("value",))
