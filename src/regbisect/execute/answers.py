"""Asks for answers that can be compared, and keeps what a reply said."""

import json
from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256

from regbisect.domain import routes
from regbisect.domain.launch import Answer
from regbisect.domain.routes import Body
from regbisect.domain.workload import Request
from regbisect.servers.reply import Reply

MOST_REQUESTS = 32
_MOST_TOKENS, _MOST_FOR_JSON = 32, 256
_CHOICES = {"logprobs": True, "top_logprobs": 5}
_LIMITS = ("max_completion_tokens", "max_output_tokens", "n_predict", "max_tokens")


def distinct(requests: Iterable[Request]) -> list[Request]:
    by_key: dict[str, Request] = {}
    for request in requests:
        if request.path in (*routes.TEXT, *routes.EMBEDDING) and routes.has_work(request.body):
            by_key.setdefault(_key(request), request)
        if len(by_key) == MOST_REQUESTS:
            break
    return list(by_key.values())


def ways_to_ask(request: Request) -> list[Request]:
    """Greedy forms of the request. The second is for a server that refuses log-probabilities."""
    request = replace(request, defeat_cache=False)
    if not request.generates:
        return [request]
    body = request.body | {"stream": True}
    most = _MOST_FOR_JSON if body.get("tools") or _wants_json(body) else _MOST_TOKENS
    if request.takes_options:
        options = routes.options(body)
        limit = {"num_predict": _capped(options.get("num_predict"), most)}
        body["options"] = options | limit | {"temperature": 0, "repeat_penalty": 1}
    else:
        usual = "max_output_tokens" if request.path in routes.RESPONSES else "max_tokens"
        key = next((key for key in _LIMITS if key in body), usual)
        body |= {key: _capped(body.get(key), most), "temperature": 0}
    plain = replace(request, body=body)
    has_choices = request.takes_options or request.path.endswith("chat/completions")
    return [replace(request, body=body | _CHOICES), plain] if has_choices else [plain]


def answer(request: Request, reply: Reply, most_pieces: int = _MOST_FOR_JSON) -> Answer:
    text = "".join(reply.pieces[reply.thoughts :])
    return Answer(
        request.label,
        _key(request),
        tuple(piece[:500] for piece in reply.pieces[:most_pieces]),
        {at: choices for at, choices in reply.logprobs.items() if at < len("".join(reply.pieces))},
        tuple(tuple(float(f"{value:.4g}") for value in vector) for vector in reply.vectors),
        tuple(name for name, _ in reply.calls.values()),
        _validity(request.body, reply, text),
        reply.prompt_tokens,
    )


def refused(request: Request, cause: str) -> Answer:
    return Answer(request.label, _key(request), refusal=cause)


def _key(request: Request) -> str:
    """Options are left out, since two configurations may differ in them."""
    body = {key: value for key, value in request.body.items() if key != "options"}
    return sha256(json.dumps([request.path, body]).encode()).hexdigest()[:12]


def _capped(given: object, most: int) -> int:
    return min(given, most) if isinstance(given, int) and given > 0 else most


def _wants_json(body: Body) -> bool:
    shape = body.get("response_format")
    return bool(body.get("format")) or (isinstance(shape, dict) and shape.get("type") != "text")


def _validity(body: Body, reply: Reply, text: str) -> bool | None:
    if reply.finish == "length":
        return None
    if reply.calls:
        return all(_is_json(arguments or "{}") for _, arguments in reply.calls.values())
    return _is_json(text) if _wants_json(body) else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
