"""What a launch replays, and on which model."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Body = dict[str, Any]
EMBEDDING_PATHS = ("/api/embed", "/api/embeddings", "/v1/embeddings")


def is_streamed(path: str, body: Body) -> bool:
    return path not in EMBEDDING_PATHS and bool(body.get("stream", path.startswith("/api/")))


@dataclass(frozen=True)
class Step:
    """One request and its repeats. Server-neutral steps are written in Ollama's terms."""

    label: str
    path: str
    body: Body
    repeat: int = 1
    warmup: int = 0
    concurrency: int = 1
    cold: bool = False
    defeat_cache: bool = False

    @property
    def is_buffered(self) -> bool:
        """It generates text, and gets it all at once."""
        return self.path not in EMBEDDING_PATHS and not is_streamed(self.path, self.body)


@dataclass(frozen=True)
class Scenario:
    name: str
    steps: tuple[Step, ...]
    description: str = ""
    model: str | None = None
    synthetic: str = "synthetic"
    metrics: tuple[str, ...] = ()
    cold_start: bool = False
    builtin: bool = False

    @property
    def size(self) -> int:
        return sum(step.repeat for step in self.steps)

    @property
    def embeds_only(self) -> bool:
        return all(step.path in EMBEDDING_PATHS for step in self.steps)

    @property
    def digest(self) -> str:
        content = json.dumps([[vars(step) for step in self.steps], self.cold_start, self.metrics])
        return hashlib.sha256(content.encode()).hexdigest()


@dataclass(frozen=True)
class Model:
    name: str
    digest: str
    synthetic: bool = False


@dataclass(frozen=True)
class Variant:
    """One setting of everything that `--vary` names."""

    choices: tuple[str, ...] = ()  # as --vary would give each of them
    options: Body = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    model_dir: str | None = None
    scenario: str | None = None

    @property
    def name(self) -> str | None:
        return " ".join(self.choices) or None


@dataclass(frozen=True)
class Workload:
    """What the arms of one variant do. A `--command` has no scenario and no model."""

    variant: Variant
    primary: tuple[str, ...]
    scenario: Scenario | None = None
    model: Model | None = None
    type: Literal["workload"] = "workload"


def varied(scenario: Scenario, variant: Variant) -> list[Step]:
    def vary(step: Step) -> Step:
        if not (variant.options and step.path.startswith("/api/")):
            return step
        options = (step.body.get("options") or {}) | variant.options
        return replace(step, body=step.body | {"options": options})

    return [vary(step) for step in scenario.steps]
