"""Ways to make a scenario smaller."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from regbisect.domain import routes
from regbisect.domain.journal import Journal
from regbisect.domain.routes import PAYLOADS, TEXTS
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Request

Requests = tuple[Request, ...]
_NEEDED = (*PAYLOADS, "documents", "stream", "max_tokens", "n_predict", "num_predict", "options")
# A cut keeps one of these stretches of each text. The last two close in on a word in the middle.
_KEPT = ((0, 1 / 2), (1 / 2, 1), (0, 3 / 4), (1 / 4, 1))
_SHORTEST = 40


def replaying(journal: Journal, base: TargetId, requests: Requests) -> TargetId:
    """Derives a target that replays other requests."""
    stored = journal.workloads[journal.targets[base].workload]
    assert stored.scenario
    scenario = replace(stored.scenario, requests=requests, remarks=())
    workload = replace(stored, scenario=scenario, remarks=())
    return journal.derive(base, "requests", workload=journal.identify_workload(workload))


def smaller(requests: Requests) -> Iterator[tuple[object, Requests]]:
    """The largest cuts first. Each has a kind, which is not tried again once it fails."""
    if (half := len(requests) // 2) > 0:
        yield "second half", requests[:half]
        yield "first half", requests[half:]
    for at, one in enumerate(requests[:4]):
        for kind, request in _smaller(one):
            if request != one:
                yield (at, kind), (*requests[:at], request, *requests[at + 1 :])


def _smaller(request: Request) -> Iterator[tuple[object, Request]]:
    body, half = request.body, (request.repeat + 1) // 2
    single = replace(request, repeat=1, warmup=0, concurrency=1, rate=None)
    yield "once", replace(single, pause=0, overlap=False, defeat_cache=False)
    yield "fewer", replace(request, repeat=max(half, request.concurrency))
    extras = [key for key in (*body, *routes.options(body)) if key not in _NEEDED]
    for dropped in [extras, *([key] for key in extras)] if extras else ():
        kept = _without(body, dropped)
        if "options" in body:
            kept["options"] = _without(body["options"], dropped)
        yield tuple(dropped), replace(request, body=kept)
    if len(messages := body.get("messages") or ()) > 1:
        later_half = messages[len(messages) // 2 :]
        yield "half the turns", replace(request, body=body | {"messages": later_half})
        yield "a turn", replace(request, body=body | {"messages": messages[2:] or messages})
    for stretch in _KEPT:
        yield stretch, replace(request, body=_with_texts(body, partial(_part_of, stretch)))


def _without(values: dict[str, Any], dropped: list[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in dropped}


def _part_of(kept: tuple[float, float], text: str) -> str:
    """Cuts between words, where there are any."""
    if len(text) < _SHORTEST:
        return text
    start, end = (round(share * len(text)) for share in kept)
    part = text[start:end]
    if end < len(text):
        part = part.rsplit(" ", 1)[0]
    return part.split(" ", 1)[-1] if start else part


def _with_texts(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict) and key in ("", *TEXTS):
        return {name: _with_texts(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change, key) for item in value]
    return change(value) if isinstance(value, str) and key in TEXTS else value
