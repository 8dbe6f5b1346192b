"""What the user chose for one job. Each field bears the name of its option."""

from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, Self, get_type_hints

from regbisect.domain.text import Ours, Settings, Shell, Words

Kind = Literal["run", "bisect", "judge", "verify", "investigate", "explain"]
MOST_ROUNDS, MOST_SECONDS = 2000, 1e8
PATH_OPTIONS = ("repo", "server", "scenario", "model")  # stored as absolute where they are files


@dataclass(frozen=True)
class SourceSpec:
    versions: str | None = None
    good: str | None = None
    bad: str | None = None
    since: str | None = None
    source: Ours = "auto"
    repo: str | None = None
    image: str | None = None
    package: str | None = None
    build: Shell | None = None
    build_args: Words = ()
    binary: str | None = None
    dependencies: tuple[str, ...] = ()
    build_timeout: float = 2 * 60 * 60


@dataclass(frozen=True)
class LaunchSpec:
    server: str | None = None
    server_args: Words = ()
    scenario: str | None = None
    model: str | None = None
    command: Shell | None = None
    higher_is_better: bool = False
    env: Settings = field(default_factory=dict)
    timeout: float = 300
    cluster: str | None = None


@dataclass(frozen=True)
class SweepSpec:
    survey: bool = False
    vary: Annotated[dict[str, tuple[str, ...]], "settings"] = field(default_factory=dict)
    configs: dict[str, Words] = field(default_factory=dict)


@dataclass(frozen=True)
class VerdictSpec:
    metrics: tuple[str, ...] = ()
    request: str | None = None
    margin: float = 0.05
    max_rounds: int | None = None
    max_time: float | None = None
    seed: int = 0
    check: bool = False


@dataclass(frozen=True)
class SearchSpec:
    find_fix: bool = False
    revert_proof: bool = True
    paths: tuple[str, ...] = ()
    only: tuple[Ours, ...] = ()


@dataclass(frozen=True)
class ReportSpec:
    prompts: bool = True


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
            return part(**{name: options[name] for name in names})

        _, *parts = get_type_hints(cls).values()
        return cls(kind, *map(fill, parts))

    @property
    def options(self) -> dict[str, Any]:
        _, *parts = asdict(self).values()
        return {name: value for part in parts for name, value in part.items()}
