"""A client's habits that slow a server, each with a copy of the requests that is rid of it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from regbisect.domain import routes
from regbisect.domain.result import Break, Diagnosis
from regbisect.domain.routes import RELOADING, Body
from regbisect.domain.workload import KEEP_ALIVE, Request
from regbisect.scenario import prefixes

IDLE = "idle_seconds"
_MOST_BREAKS = 100
_ASKS_FOR_THINKING = ("think", "thinking", "reasoning", "reasoning_effort", "chat_template_kwargs")


class Habit(NamedTuple):
    suspicion: Diagnosis
    without: tuple[Request, ...]


def of(requests: Sequence[Request], *, can_reload: bool) -> list[Habit]:
    """Returns the habits that show without a launch."""
    return [*(reloading(requests) if can_reload else ()), *missing_the_cache(requests)]


def reloading(requests: Sequence[Request]) -> Iterator[Habit]:
    if any(request.cold for request in requests):  # Such a scenario means to time loads.
        return
    working = [request for request in requests if request.path in routes.ROUTES]
    if any(request.unloads for request in working[:-1]):
        yield Habit(Diagnosis("reloads", "keep_alive"), tuple(_kept_loaded(requests)))
    if any(request.expired for request in working):
        longest = max(request.idle for request in requests)
        suspicion = Diagnosis("unloads", KEEP_ALIVE, seen={IDLE: round(longest)})
        yield Habit(suspicion, tuple(map(_without_keep_alive, requests)))
    steady = _steady_options(working)
    if names := dict.fromkeys(name for options in steady.values() for name in options):
        first, *_ = names
        value = next(options[first] for options in steady.values() if first in options)
        suspicion = Diagnosis("reloads", ", ".join(names), values=(f"{first}={value}",))
        yield Habit(suspicion, tuple(_with_options(one, steady[one.model]) for one in requests))


def missing_the_cache(requests: Sequence[Request]) -> Iterator[Habit]:
    """There is one habit for each way in which the prompts part."""
    by_kind = defaultdict(list)
    for parting in prefixes.partings(requests):
        by_kind[parting.kind].append(parting)
    for kind, partings in by_kind.items():
        first = partings[0]
        seen = {"requests": len(partings), "words": len(first.lost)}
        seen["tokens"] = sum(parting.tokens for parting in partings)
        listed = partings[:_MOST_BREAKS]
        breaks = [Break(parting.request, parting.place, parting.tokens) for parting in listed]
        cause = "tools" if kind == "tools" else first.place
        suspicion = Diagnosis(
            "prompt_cache_missed", cause, seen=seen, excerpts=first.excerpts, breaks=tuple(breaks)
        )
        yield Habit(suspicion, _with_steady_openings(requests, partings))


def _with_steady_openings(
    requests: Sequence[Request], partings: Sequence[prefixes.Parting]
) -> tuple[Request, ...]:
    """A history that was cut cannot be put back, since it may no longer fit the context."""
    match partings[0].kind:
        case "words":
            return prefixes.with_changes_last(requests, partings)
        case "switch":
            return _with_value(requests, prefixes.SWITCH, True)
        case "tools":
            offered = (tool for request in requests for tool in request.body.get("tools") or ())
            distinct = {json.dumps(tool, sort_keys=True): tool for tool in offered}
            return _with_value(requests, "tools", list(distinct.values()))
    return ()


def _with_value(requests: Sequence[Request], key: str, value: Any) -> tuple[Request, ...]:
    return tuple(
        replace(request, body=request.body | {key: value}) if key in request.body else request
        for request in requests
    )


def without_thinking(requests: Sequence[Request], switch: Body) -> tuple[Request, ...]:
    """A request that says how much it wants stays as it is. `switch` is for OpenAI's chats."""

    def changed(request: Request) -> Request:
        if not (request.generates and leaves_thinking_open(request)):
            return request
        if request.path.startswith("/api/"):
            return replace(request, body=request.body | {"think": False})
        is_chat = request.path.endswith("chat/completions")
        return replace(request, body=request.body | switch) if is_chat else request

    return tuple(map(changed, requests))


def leaves_thinking_open(request: Request) -> bool:
    return all(request.body.get(key) is None for key in _ASKS_FOR_THINKING)


def _kept_loaded(requests: Sequence[Request]) -> Iterator[Request]:
    for request in requests:
        if not request.unloads:
            yield request
        elif request.is_timed:
            yield replace(request, body=request.body | {"keep_alive": -1})


def _without_keep_alive(request: Request) -> Request:
    """The server's own keep-alive then applies. An unload that was asked for stays."""
    if request.unloads:
        return request
    body = {key: value for key, value in request.body.items() if key != "keep_alive"}
    return replace(request, body=body)


def _steady_options(requests: Sequence[Request]) -> dict[str | None, Body]:
    """Picks one value for each option that changes for a model. The largest context fits all."""
    values: dict[tuple[str | None, str], list[Any]] = defaultdict(list)
    for request in requests:
        for name in RELOADING:
            values[request.model, name].append(routes.options(request.body).get(name))
    steady: dict[str | None, Body] = defaultdict(dict)
    for (model, name), sent in values.items():
        if any(value != sent[0] for value in sent):
            given = [value for value in sent if value is not None]
            steady[model][name] = max(given) if name == "num_ctx" else given[0]
    return steady


def _with_options(request: Request, options: Body) -> Request:
    if not (options and request.takes_options):
        return request
    return replace(request, body=request.body | {"options": routes.options(request.body) | options})
