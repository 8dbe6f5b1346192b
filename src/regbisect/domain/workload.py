"""What a launch replays, and on which model."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from regbisect.domain.metrics import METRICS, Metric, Wait, command_metric
from regbisect.domain.target import Configuration
from regbisect.domain.text import Ours

Body = dict[str, Any]
Store = Literal["ollama", "file", "own"]  # how a server gets its model
EMBEDDING_PATHS = ("/api/embed", "/api/embeddings", "/v1/embeddings")
ROUTES = (
    *("/api/chat", "/api/generate", "/v1/chat/completions", "/v1/completions"),
    *("/completion", "/completions", "/chat/completions", *EMBEDDING_PATHS),
)


def is_streamed(path: str, body: Body) -> bool:
    return path not in EMBEDDING_PATHS and bool(body.get("stream", path.startswith("/api/")))


@dataclass(frozen=True)
class Request:
    """One request and its repeats. Every protocol takes the /api routes, or translates them."""

    label: str
    path: Ours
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
    requests: tuple[Request, ...]
    description: str = ""
    model: str | None = None
    synthetic: Ours = "synthetic"
    metrics: tuple[Ours, ...] = ()
    cold_start: bool = False
    builtin: bool = False

    @property
    def size(self) -> int:
        return sum(request.repeat for request in self.requests)

    @property
    def embeds_only(self) -> bool:
        return all(request.path in EMBEDDING_PATHS for request in self.requests)

    @property
    def repeatable(self) -> set[str]:
        """The metrics that a second pass within a launch would measure as the first does."""
        if self.cold_start or any(request.cold for request in self.requests):
            return set()
        # Otherwise a second pass meets a filled prompt cache, and misses the first request's costs.
        fresh = all(request.defeat_cache and request.warmup for request in self.requests)
        return {"decode_tps", "ttft", "latency", "prefill_tps"} if fresh else {"decode_tps"}

    @property
    def digest(self) -> str:
        content = json.dumps([[*map(vars, self.requests)], self.cold_start, self.metrics])
        return hashlib.sha256(content.encode()).hexdigest()


@dataclass(frozen=True)
class Model:
    name: str
    digest: str
    synthetic: bool = False


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    alias: str  # what requests call it
    files: dict[str, Path] = field(default_factory=dict)
    weights: str | None = None  # among the files; None where the server fetches by name


@dataclass(frozen=True)
class Workload:
    """What the targets of one configuration do. A `--command` has no scenario and no model."""

    configuration: Configuration
    primary: tuple[Ours, ...]
    scenario: Scenario | None = None
    model: Model | None = None
    higher_is_better: bool = False  # for a command's numbers
    type: Literal["workload"] = "workload"

    def metric(self, name: str) -> Metric:
        return METRICS[name] if self.scenario else command_metric(name, self.higher_is_better)

    def counts(self, timed_out: Wait | None) -> bool:
        """Whether such a timeout is evidence on a primary metric."""
        return any(timed_out in self.metric(name).timeouts for name in self.primary or ("value",))


def configured(scenario: Scenario, options: Body) -> list[Request]:
    """A configuration's options go into the requests that have a place for them."""

    def configure(request: Request) -> Request:
        if not (options and request.path.startswith("/api/")):
            return request
        merged = (request.body.get("options") or {}) | options
        return replace(request, body=request.body | {"options": merged})

    return [*map(configure, scenario.requests)]
