"""Requests as people already have them: JSON in any arrangement, curl commands, a log folder."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from regbisect.domain.workload import EMBEDDING_PATHS, ROUTES, Body, Request, Scenario
from regbisect.errors import InputError, did_you_mean
from regbisect.files import read_text
from regbisect.files.yaml import DEEPEST
from regbisect.scenario import curl, limits

_BLANK = re.compile(r"(?:[\s\ufeff]|#.*|//.*|```.*)*+")
_OPENAI_ONLY = {"max_tokens", "max_completion_tokens", "response_format", "stream_options"}
_EXAMPLE = 'A request is {"path": "/api/generate", "body": {"prompt": "…"}}, or its body alone.'
Saved = tuple[str, Body]


def read(path: Path) -> Scenario:
    requests = list(filter(None, _in_folder(path) if path.is_dir() else _in_file(path)))
    steps = tuple(
        Request(f"{number}. {route.rsplit('/', 1)[-1]}", route, _seeded(route, body))
        for number, (route, body) in enumerate(requests, 1)
    )
    limits.check_requests(path, steps)
    models = sorted({str(body["model"]) for _, body in requests if body.get("model")})
    embeds = all(route in EMBEDDING_PATHS for route, _ in requests)
    return Scenario(
        name=path.name,
        requests=steps,
        model=models[0] if len(models) == 1 else None,
        synthetic="synthetic-embedding" if embeds else "synthetic",
    )


def _in_file(path: Path) -> Iterator[Saved | None]:
    text = read_text(path, limits.MOST_BYTES)
    if not text.startswith(("{", "["), _skip(text, 0)) and (commands := curl.parse(path, text)):
        for command in commands:
            where = f"{path}, line {command.line}"
            for _, body in _values(path, command.data, command.line):
                yield _request(where, {"path": command.path, "body": body})
    elif re.search(r"^steps:", text, re.MULTILINE):
        raise InputError(f"{path} looks like a YAML scenario.", "End its name in .yaml.")
    else:
        for number, (line, value) in enumerate(_values(path, text)):
            if number > limits.MOST_REQUESTS:
                cause = f"{path} holds more than {limits.MOST_REQUESTS:,} requests."
                raise InputError(cause, "Shorten it.")
            yield _request(f"{path}, line {line}", value)


def _in_folder(folder: Path) -> Iterator[Saved | None]:
    """As OLLAMA_DEBUG_LOG_REQUESTS writes it. The route is part of each file's name."""
    files = sorted(folder.glob("*_body.json"))
    limits.check_bytes(folder, sum(file.stat().st_size for file in files))
    for file in files:
        routes = [
            route for route in ROUTES if file.stem.endswith(f"{route.replace('/', '_')}_body")
        ]
        for line, body in _values(file, read_text(file, limits.MOST_BYTES)):
            request = {"path": max(routes, key=len), "body": body} if routes else body
            yield _request(f"{file}, line {line}", request)


def _skip(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _values(path: Path, text: str, line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each value with its line, whether they stand one after another or in an array."""
    decoder = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)
    at = _skip(text, 0)
    in_array = text.startswith("[", at)
    at, counted = _skip(text, at + in_array), 0
    while at < len(text) or in_array:
        line, counted = line + text.count("\n", counted, at), at
        if in_array and text.startswith("]", at):
            in_array, at = False, _skip(text, at + 1)
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # Where a line is left open, the parser only notices on the next one.
            stop = min(error.pos, len(text[: error.pos].rstrip()))
            line += text.count("\n", at, stop)
            cause = f"{path}, line {line}: not valid JSON ({error.msg.removesuffix(' at')})."
            raise InputError(cause, _EXAMPLE) from None
        except (ValueError, RecursionError) as error:
            problem = "nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{path}, line {line}: {problem}.", "Correct that line.") from None
        yield line, value
        at = _skip(text, end)
        at = _skip(text, at + text.startswith(",", at))


def _request(where: str, value: Any) -> Saved | None:
    """None for one that only loads, unloads or pulls a model."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object.", _EXAMPLE)
    if _is_deeper(value, DEEPEST):
        raise InputError(f"{where}: nested deeper than {DEEPEST} levels.", "Flatten it.")
    body: Any = value
    if "path" in value or "body" in value:
        if unknown := sorted(value.keys() - {"path", "body", "method", "headers", "url"}):
            hint = did_you_mean(unknown[0], ["path", "body"])
            raise InputError(f"{where}: unknown key {unknown[0]}.", hint)
        body = value.get("body")
        if not isinstance(body, dict):
            raise InputError(f"{where}: body must be a JSON object.", _EXAMPLE)
    if not _has_work(where, body):
        return None
    _check_types(where, body)
    named = value.get("path") or value.get("url")
    route = curl.route_of(str(named)) if named else _guess_route(body)
    if route not in ROUTES:
        raise InputError(f"{where}: cannot replay {route}.", did_you_mean(route, ROUTES))
    if route.endswith("chat") and "messages" not in body:
        raise InputError(f"{where}: {route} needs messages.", "For a prompt, use /api/generate.")
    return route, body


def _has_work(where: str, body: Body) -> bool:
    payloads = ("messages", "prompt", "input")
    if any(body.get(key) for key in payloads):
        return True
    hints = [did_you_mean(key, payloads) for key in body.keys() - payloads if body[key]]
    hint = next((hint for hint in hints if hint.startswith("Did")), None)
    if hint or not (body.get("model") or body.get("name")):
        cause = f"{where}: the request has no messages, prompt or input."
        raise InputError(cause, hint or _EXAMPLE)
    return False


def _check_types(where: str, body: Body) -> None:
    options = body.get("options") or {}
    if not isinstance(options, dict):
        raise InputError(f"{where}: options must be a JSON object.", "Correct that line.")
    for name, value in options.items():
        if isinstance(value, str) and name.startswith(("num_", "top_", "seed", "temperature")):
            raise InputError(f"{where}: {name} must be a number.", "Write it without quotes.")
    messages = body.get("messages") or []
    if not (isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
        example = 'Write [{"role": "user", "content": "…"}].'
        raise InputError(f"{where}: messages must be a list of objects.", example)


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def _guess_route(body: Body) -> str:
    if "input" in body:
        return "/api/embed"
    if "n_predict" in body:
        return "/completion"
    if "messages" not in body:
        return "/v1/completions" if _OPENAI_ONLY & body.keys() else "/api/generate"
    has_parts = any(isinstance(message.get("content"), list) for message in body["messages"])
    return "/v1/chat/completions" if has_parts or _OPENAI_ONLY & body.keys() else "/api/chat"


def _seeded(route: str, body: Body) -> Body:
    """Without a seed every launch would generate other text, of another length."""
    body = {key: value for key, value in body.items() if key not in ("model", "keep_alive")}
    if route in EMBEDDING_PATHS:
        return body
    if route.startswith("/api/"):
        return body | {"options": {"seed": 1} | (body.get("options") or {})}
    return {"seed": 1} | body
