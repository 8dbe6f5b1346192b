"""Ways to make a scenario smaller."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from regbisect.domain import routes
from regbisect.domain.routes import PAYLOADS
from regbisect.domain.workload import Request
from regbisect.scenario.prose import prose

Requests = tuple[Request, ...]
_TEXTS = (*PAYLOADS, "system", "instructions", "text", "documents")
_NEEDED = (*PAYLOADS, "documents", "stream", "max_tokens", "n_predict", "num_predict", "options")
_PLAIN = ("role", "type")


def generated(requests: Requests) -> Requests:
    """With filler of as many lines and words in place of each text."""

    def filler(text: str) -> str:
        return "\n".join(
            prose(len(line.split()), 1, f"{len(text)}/{at}") if line.split() else ""
            for at, line in enumerate(text.split("\n"))
        )

    return tuple(replace(one, body=_with_texts(one.body, filler)) for one in requests)


def holds_only_texts(value: Any, key: str = "") -> bool:
    """Whether `generated` leaves none of the user's words."""
    if isinstance(value, dict):
        return key in ("", "options", *_TEXTS) and all(
            holds_only_texts(item, name) for name, item in value.items()
        )
    if isinstance(value, list):
        return all(holds_only_texts(item, key) for item in value)
    return not isinstance(value, str) or key in (*_TEXTS, *_PLAIN)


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
    yield (
        "once",
        replace(
            request,
            repeat=1,
            warmup=0,
            concurrency=1,
            rate=None,
            pause=0,
            overlap=False,
            defeat_cache=False,
        ),
    )
    yield "fewer", replace(request, repeat=max(half, request.concurrency))
    extras = [key for key in (*body, *routes.options(body)) if key not in _NEEDED]
    for dropped in [extras, *([key] for key in extras)] if extras else ():
        kept = {key: value for key, value in body.items() if key not in dropped}
        kept |= (
            {
                "options": {
                    key: value for key, value in body["options"].items() if key not in dropped
                }
            }
            if "options" in body
            else {}
        )
        yield tuple(dropped), replace(request, body=kept)
    if len(messages := body.get("messages") or ()) > 1:
        yield (
            "half the turns",
            replace(request, body=body | {"messages": messages[len(messages) // 2 :]}),
        )
        yield "a turn", replace(request, body=body | {"messages": messages[2:] or messages})
    yield "shorter", replace(request, body=_with_texts(body, _halved))


def _halved(text: str) -> str:
    return text if len(text) < 40 else text[: len(text) // 2].rsplit(" ", 1)[0]


def _with_texts(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict) and key in ("", *_TEXTS):
        return {name: _with_texts(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change, key) for item in value]
    return change(value) if isinstance(value, str) and key in _TEXTS else value
