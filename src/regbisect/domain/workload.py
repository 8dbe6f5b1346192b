"""What a launch replays, and on which model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from regbisect.domain import metrics, routes, typed_in
from regbisect.domain.metrics import ANSWERS, Direction, Metric, Wait, command_metric, server_metric
from regbisect.domain.routes import Body
from regbisect.domain.target import Configuration
from regbisect.domain.text import Name, Ours

RemarkKind = (
    Literal["seeded", "unseeded", "pinned", "yielded", "guessed_route", "data_set", "prompts"]
    | Literal["status", "managing", "loading", "failed", "not_a_request", "not_read", "comment"]
    | Literal["headers", "query", "moved_file", "timed_call", "long_pause", "waits_for_all"]
    | Literal["unknown_option", "misplaced", "cut", "default_model", "one_model", "opening"]
    | Literal["unsent", "translated", "usage", "as_flags", "secret_keys", "cut_off"]
    | Literal["unclear", "left_out", "masked", "not_json", "unwritten", "earlier_reply"]
    | Literal["trace", "idle"]
)
Store = Literal["ollama", "file", "own"]  # A server gets its model in one of these ways.
KEEP_ALIVE = "OLLAMA_KEEP_ALIVE"
USUAL_KEEP_ALIVE = 300  # Ollama keeps an idle model for so many seconds.


@dataclass(frozen=True)
class Remark:
    kind: RemarkKind
    lines: tuple[int, ...] = ()
    names: tuple[Name, ...] = ()


class Remarks:
    """Gathers the lines and the names of remarks, into one remark for each kind."""

    def __init__(self) -> None:
        self._found: dict[RemarkKind, tuple[set[int], dict[str, None]]] = {}

    def add(self, kind: RemarkKind, line: int = 0, *names: str) -> None:
        lines, known = self._found.setdefault(kind, (set(), {}))
        if line:
            lines.add(line)
        known |= dict.fromkeys(names)

    def all(self) -> tuple[Remark, ...]:
        return tuple(
            Remark(kind, tuple(sorted(lines)), tuple(names))
            for kind, (lines, names) in self._found.items()
        )


@dataclass(frozen=True)
class Request:
    """One request and its repeats. Every protocol takes the /api routes, or translates them.

    A request waits `pause` seconds after all before it have finished. With `overlap`, the pause
    counts from when the one before it began.
    """

    label: Name
    path: Name
    body: Annotated[Body, "content"]
    repeat: int = 1
    warmup: int = 0
    concurrency: int = 1
    cold: bool = False
    defeat_cache: bool = False
    method: Ours = "POST"
    model: Name | None = None  # None stands for the workload's own model.
    rate: float | None = None  # So many requests arrive in a second.
    pause: float = 0
    overlap: bool = False
    idle: float = 0  # A long pause truly lasted so many seconds, even if `pause` is shorter.
    expired: bool = False  # The model's keep-alive ran out before this request.
    names_model: bool = True
    pinned: tuple[Ours, ...] = field(default=(), compare=False)  # the options that we chose
    line: int = field(default=0, compare=False)

    @property
    def does_work(self) -> bool:
        """Whether a route that we understand is asked for more than loading its model."""
        return self.path in routes.ROUTES and not routes.only_loads(self.path, self.body)

    @property
    def generates(self) -> bool:
        return self.path in routes.TEXT and self.does_work

    @property
    def is_buffered(self) -> bool:
        """Whether the request generates text, and gets it all at once."""
        return self.generates and not routes.is_streamed(self.path, self.body)

    @property
    def takes_options(self) -> bool:
        return routes.is_ollamas(self.path)

    @property
    def unloads(self) -> bool:
        return routes.unloads(self.path, self.body)

    @property
    def is_timed(self) -> bool:
        """The reply to a bare unload comes before its work is done."""
        return not (self.unloads and routes.only_loads(self.path, self.body))

    def stripped(self) -> "Request":
        """Keeps nothing of the body but whether it streams."""
        return replace(self, body={"stream": not self.is_buffered})

    def sent_body(self, number: int) -> Body:
        """Servers reuse the longest prefix that they know, so a new opening defeats the cache."""
        return _opened(self.body, f"{str(number)[::-1]}. ") if self.defeat_cache else self.body


def _opened(value: Any, opening: str) -> Any:
    """Puts the opening before the first text, or before each text of a batch."""
    if isinstance(value, str):
        return opening + value
    if isinstance(value, dict):
        for key in ("system", "instructions", *routes.PAYLOADS, "text"):
            if key in value and (opened := _opened(value[key], opening)) != value[key]:
                return value | {key: opened}
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return [opening + item for item in value]
        for at, item in enumerate(value):
            if (opened := _opened(item, opening)) != item:
                return [*value[:at], opened, *value[at + 1 :]]
    return value


def loaded_for(requests: Sequence[Request]) -> Request | None:
    """The request whose model is loaded first. If they leave it unloaded, they start cold too."""
    understood = [request for request in requests if request.path in routes.ROUTES]
    own = [request for request in understood if request.model == understood[0].model]
    return None if not own or own[0].unloads or own[-1].unloads else own[0]


def with_expiries(requests: Iterable[Request], keep_alive: str | None) -> Iterator[Request]:
    """Marks each request before which Ollama would have unloaded its idle model.

    `keep_alive` is the server's. A request's own holds for as long as its model stays loaded.
    """
    usual = _kept_for(keep_alive, USUAL_KEEP_ALIVE)
    kept_for: dict[str | None, float] = {}
    last_used: dict[str | None, float] = {}
    clock = 0.0
    for request in requests:
        clock += request.idle
        model, expired = request.model, False
        if request.path in routes.ROUTES:
            limit = kept_for.get(model, usual)
            # A keep-alive of zero unloads without any pause, so no pause is to blame.
            expired = 0 < limit < clock - last_used.get(model, clock)
            asked = request.body.get("keep_alive") if request.takes_options else None
            kept_for[model] = _kept_for(asked, usual if expired or not limit else limit)
            last_used[model] = clock
        yield request if request.expired == expired else replace(request, expired=expired)


def _kept_for(keep_alive: object, otherwise: float) -> float:
    """Returns seconds. Ollama takes any negative time for ever."""
    text = str(keep_alive).strip("\"' ")
    try:
        seconds = typed_in.duration(text.removeprefix("-"))
    except ValueError:
        return otherwise
    return math.inf if text.startswith("-") else seconds


def same_name(model: str | None) -> str:
    return (model or "").lower().removesuffix(":latest")


@dataclass(frozen=True)
class Scenario:
    name: Name
    requests: tuple[Request, ...]
    description: Name = ""
    model: Name | None = None
    synthetic: Ours = "synthetic"
    metrics: tuple[Ours, ...] = ()
    cold_start: bool = False
    builtin: bool = False
    slo: dict[Ours, float] = field(default_factory=dict)  # metric → milliseconds
    remarks: tuple[Remark, ...] = ()

    @classmethod
    def of(
        cls,
        name: str,
        requests: Sequence[Request],
        model: str | None,
        remarks: Remarks,
        *,
        by_default: bool = False,
    ) -> "Scenario":
        """The scenario's model is the one given, the user's default, or the first to generate."""
        named = [one for one in requests if one.model]
        if named and not (model or by_default):
            model = next((one for one in named if one.generates), named[0]).model
            has_several = len({same_name(one.model) for one in named}) > 1
            for request in requests:
                if has_several and request.names_model and not request.model:
                    remarks.add("default_model", request.line, str(model))
        own = tuple(
            replace(one, model=None) if same_name(one.model) == same_name(model) else one
            for one in requests
        )
        return cls(name, own, model=model, remarks=remarks.all())._fitted()

    def on_one_model(self) -> "Scenario":
        if not self.other_models:
            return self
        requests = tuple(replace(request, model=None) for request in self.requests)
        told = Remark("one_model", (), (*filter(None, [self.model]), *self.other_models))
        return replace(self, requests=requests, remarks=(*self.remarks, told))._fitted()

    def _fitted(self) -> "Scenario":
        return replace(self, synthetic="synthetic-embedding" if self.embeds_only else "synthetic")

    @property
    def is_stripped(self) -> bool:
        """Whether the requests' bodies were removed, for a report without prompts."""
        return all(request.body.keys() == {"stream"} for request in self.requests)

    @property
    def other_models(self) -> list[str]:
        return [*dict.fromkeys(request.model for request in self.requests if request.model)]

    @property
    def size(self) -> int:
        return sum(request.repeat for request in self.requests if request.is_timed)

    @property
    def embeds_only(self) -> bool:
        """Whether the workload's own model only embeds or ranks."""
        working = [one for one in self.requests if one.does_work and not one.model]
        return bool(working) and not any(one.generates for one in working)

    @property
    def repeatable(self) -> set[str]:
        """The metrics that a second pass within a launch would measure as the first does."""
        uneven = (one.cold or one.unloads or one.model or one.pause for one in self.requests)
        if self.cold_start or any(uneven):
            return set()
        # Otherwise a second pass meets a filled prompt cache, and misses the first request's costs.
        fresh = all(request.defeat_cache and request.warmup for request in self.requests)
        starts = {"ttft", "time_to_answer", "latency", "prefill_tps"} if fresh else set()
        return {"decode_tps", "itl", *starts}

    def does_the_same(self, other: "Scenario") -> bool:
        parts = attrgetter("requests", "cold_start", "metrics", "slo")
        return parts(self) == parts(other)


@dataclass(frozen=True)
class Model:
    name: Name
    digest: Ours
    synthetic: bool = False


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    alias: str  # Requests call the model by this name.
    files: dict[str, Path] = field(default_factory=dict)
    weights: str | None = None  # The weights are this file, unless the server fetches by name.
    options: tuple[str, ...] = ()  # The model sets these options for itself.
    aliases: dict[str, str] = field(default_factory=dict)  # The other models have these aliases.


@dataclass(frozen=True)
class Workload:
    """What a target does. A `--command` has no scenario and no model.

    A journal stores it once for all configurations, and fills in that of the target that asks.
    """

    configuration: Configuration
    primary: tuple[Name, ...]
    scenario: Scenario | None = None
    model: Model | None = None
    higher_is_better: bool = False  # The user said so of the keys whose names do not say.
    others: tuple[Model, ...] = ()  # Single requests name these models.
    chosen: tuple[Name, ...] = ()  # The user set these options elsewhere, so we pin none of them.
    remarks: tuple[Remark, ...] = ()  # The scenario has further remarks of its own.
    counts_characters: bool = False  # The sides of its job may tokenise differently.
    answers_like_last: bool = False  # A search for a fix holds answers against the new end's.
    is_control: bool = False  # This launch has harmless changes, to show what those do to answers.
    keep_alive: Name | None = None  # The user's server has this OLLAMA_KEEP_ALIVE.
    better: dict[Name, Direction] = field(default_factory=dict)  # The user set these keys.
    id: int = 0
    type: Literal["workload"] = "workload"

    def metric(self, name: str) -> Metric:
        known = server_metric(name) if self.scenario else None
        if known:
            return known
        if name == metrics.WALL_TIME and name in self.primary:
            return metrics.COMMAND_TIME
        usual = "higher" if self.higher_is_better else "lower"
        direction = self.better.get(name) or metrics.direction_of(name) or usual
        return command_metric(name, direction == "higher")

    @property
    def sends_to_several(self) -> bool:
        """Whether the user's requests name several models, which a `--model` would replace."""
        return bool(self.others and self.scenario and not self.scenario.builtin)

    @property
    def asks_for_answers(self) -> bool:
        """Whether the requests are sent for their answers, and are not timed."""
        return self.scenario is not None and ANSWERS in self.primary

    @property
    def sets_threads(self) -> bool:
        return any("num_thread" in routes.options(request.body) for request in self.requests)

    def stripped(self) -> "Workload":
        if not self.scenario or self.scenario.builtin:
            return self
        requests = tuple(map(Request.stripped, self.scenario.requests))
        return replace(self, scenario=replace(self.scenario, requests=requests))

    def counts(self, timed_out: Wait | None) -> bool:
        """Whether such a timeout is evidence on a primary metric."""
        return any(timed_out in self.metric(name).timeouts for name in self.primary or ("value",))

    @cached_property
    def requests(self) -> list[Request]:
        """The scenario's requests, with this configuration's options where those have a place."""
        configured = map(self._configured, self.scenario.requests if self.scenario else ())
        return [*with_expiries(configured, self.configuration.env.get(KEEP_ALIVE, self.keep_alive))]

    def _configured(self, request: Request) -> Request:
        yielded = set(self.chosen) & set(request.pinned)
        if request.takes_options and (yielded or self.configuration.options):
            own = routes.options(request.body).items()
            kept = {name: value for name, value in own if name not in yielded}
            options = kept | self.configuration.options
            request = replace(request, body=request.body | {"options": options})
        return request
