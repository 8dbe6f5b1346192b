"""What the user chose for one job. Each field bears the name of its option."""

from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, Self, get_args, get_type_hints

from regbisect.domain.metrics import ANSWERS, Direction
from regbisect.domain.text import Name, Ours, Settings, Shell, Words

Kind = Literal["run", "bisect", "judge", "verify", "investigate", "explain", "diagnose", "watch"]
# Shared files are "private" without requests, replies and source. "strict" hides names too.
Privacy = Literal["open", "private", "strict"]
PRIVACIES: tuple[Privacy, ...] = get_args(Privacy)
MOST_ROUNDS, MOST_SECONDS = 2000, 1e8


@dataclass(frozen=True)
class SourceSpec:
    versions: Name | None = None
    good: Name | None = None
    bad: Name | None = None
    since: Ours | None = None
    branch: Name | None = None
    source: Ours = "auto"
    repo: Name | None = None
    image: Name | None = None
    package: Name | None = None
    build: Shell | None = None
    build_args: Words = ()
    binary: Name | None = None
    dependencies: tuple[Name, ...] = ()
    build_timeout: float = 2 * 60 * 60
    toolchain: bool = False


@dataclass(frozen=True)
class LaunchSpec:
    server: Name | None = None
    server_args: Words = ()
    scenario: Name | None = None
    model: Name | None = None
    command: Shell | None = None
    higher_is_better: bool = False
    better: dict[Name, Direction] = field(default_factory=dict)  # The keys are the command's own.
    beside_server: bool = False
    unload: bool = False
    live: bool = False
    url: str | None = None
    env: Settings = field(default_factory=dict)
    timeout: float = 300
    cluster: str | None = None
    logs: tuple[Name, ...] = ()
    history: Name | None = None


@dataclass(frozen=True)
class SweepSpec:
    survey: bool = False
    vary: Annotated[dict[str, tuple[str, ...]], "settings"] = field(default_factory=dict)
    configs: dict[Name, Words] = field(default_factory=dict)


@dataclass(frozen=True)
class VerdictSpec:
    metrics: tuple[Name, ...] = ()
    request: Name | None = None
    margin: float = 0.05
    max_rounds: int | None = None
    max_time: float | None = None
    seed: int = 0
    check: bool = False
    answers: bool = False


@dataclass(frozen=True)
class SearchSpec:
    find_fix: bool = False
    revert_proof: bool = True
    builds: bool = True
    paths: tuple[Name, ...] = ()
    only: tuple[Ours, ...] = ()

    @property
    def sought(self) -> Literal["better", "worse"]:
        return "better" if self.find_fix else "worse"


@dataclass(frozen=True)
class ReportSpec:
    prompts: bool = True  # `--no-prompts` turns it off.
    with_prompts: bool = False

    @property
    def privacy(self) -> Privacy:
        if not self.prompts:
            return "strict"
        return "open" if self.with_prompts else "private"


@dataclass(frozen=True)
class Spec:
    kind: Kind
    sources: SourceSpec
    launch: LaunchSpec
    sweep: SweepSpec
    verdicts: VerdictSpec
    search: SearchSpec
    report: ReportSpec

    @classmethod
    def of(cls, kind: Kind, /, **options: Any) -> Self:
        def fill(part: Any) -> Any:
            names = options.keys() & {key.name for key in fields(part)}
            return part(**{name: options.pop(name) for name in names})

        _, *parts = get_type_hints(cls).values()
        spec = cls(kind, *map(fill, parts))
        if options:
            raise TypeError(f"A job has no option {', '.join(options)}.")
        return spec

    @property
    def shares_launches(self) -> bool:
        """Whether one launch serves all the kinds of work that it can."""
        return self.kind == "investigate" and self.sweep.survey

    @property
    def timed_metrics(self) -> tuple[str, ...]:
        """Beside other metrics, the answers get launches of their own."""
        metrics = self.verdicts.metrics
        if self.launch.command:
            return metrics
        return tuple(name for name in metrics if name != ANSWERS) or metrics

    @property
    def adds_answers(self) -> bool:
        return self.verdicts.answers or self.timed_metrics != self.verdicts.metrics

    @property
    def reads_only_logs(self) -> bool:
        names_more = self.launch.scenario or self.sources.versions or self.launch.model
        return bool(self.launch.logs) and not names_more

    @property
    def options(self) -> dict[str, Any]:
        _, *parts = asdict(self).values()
        return {name: value for part in parts for name, value in part.items()}
