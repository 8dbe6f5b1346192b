"""The requests that a user's file holds, and what becomes of each: replayed, told or refused."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from regbisect.domain import routes
from regbisect.domain.routes import Body
from regbisect.domain.text import duration
from regbisect.domain.workload import RemarkKind, Remarks, Request, Scenario, same_name
from regbisect.errors import InputError, did_you_mean
from regbisect.scenario import limits
from regbisect.scenario.values import EXAMPLE

LONGEST_PAUSE = 10  # A recorded pause is shortened to this many seconds.
_OPENAI_ONLY = {
    *("max_tokens", "max_completion_tokens", "response_format", "stream_options", "tool_choice"),
    *("temperature", "seed", "stop", "top_p", "frequency_penalty", "presence_penalty", "n"),
    *("logit_bias", "reasoning_effort", "chat_template_kwargs"),
}
_OLLAMA_ONLY = {"options", "keep_alive", "format", "think", "raw", "images", "template", "context"}
_RESPONSES_ONLY = {"max_output_tokens", "instructions", "reasoning", "tools", "temperature", "text"}


@dataclass(frozen=True)
class Sent:
    """A request as the file has it. `start` and `end` are in seconds, on any clock."""

    line: int
    url: str | None
    body: Body
    method: str = "POST"
    pause: float = 0
    overlap: bool = False
    idle: float = 0
    start: float | None = None
    end: float | None = None


@dataclass
class Traffic:
    path: Path
    remarks: Remarks = field(default_factory=Remarks)
    generated_words: int = 0
    _requests: list[tuple[Request, Sent]] = field(default_factory=list)

    def refusal(self, line: int, cause: str, next_step: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}.", next_step)

    def script(self, line: int, cause: str, command: str = "COMMAND") -> InputError:
        """Refuses what depends on running code, and says how to record it."""
        hint = (
            "Nothing in a scenario is run. Capture it: regbisect record recorded.jsonl --"
            f" {command}"
        )
        return self.refusal(line, cause, hint)

    def add(self, sent: Sent) -> None:
        if len(self._requests) >= limits.MOST_REQUESTS:
            cause = f"{self.path} holds more than {limits.MOST_REQUESTS:,} requests."
            raise InputError(cause, "Shorten it.")
        line, body = sent.line, sent.body
        self._check_types(line, body)
        route = routes.of_url(sent.url) if sent.url else self._guessed_route(line, body)
        self._check_route(sent, route)
        if "?" in (sent.url or ""):
            self.remarks.add("query", line)
        request = Request(
            label="",
            path=route,
            body={key: value for key, value in body.items() if key != "model"},
            method=sent.method,
            model=str(body["model"]) if body.get("model") else None,
            pause=sent.pause,
            overlap=sent.overlap,
            idle=sent.idle or _if_long(sent.pause, overlap=sent.overlap),
            names_model=route in routes.ROUTES or "model" in body,
            line=line,
        )
        self._requests.append((request, sent))

    def scenario(self) -> Scenario:
        every = [request for request, _ in self._requests]
        reasons, kept, carried = _passed_over(every, may_idle=self._may_idle()), [], None
        for (request, sent), reason in zip(self._requests, reasons, strict=True):
            if carried:  # the wait before a request that is left out still holds
                pause, overlap = carried.pause + request.pause, carried.overlap and request.overlap
                idle = carried.idle + request.idle
                request = replace(request, pause=pause, overlap=overlap, idle=idle)
            carried = request if reason else None
            if reason:
                self.remarks.add(reason, request.line, request.path)
            else:
                kept.append((request, sent))
        requests = [
            replace(self._seeded(request), label=f"{number}. {request.path.rsplit('/', 1)[-1]}")
            for number, request in enumerate(self._timed(kept), 1)
        ]
        limits.check_requests(self.path, requests)
        for request in requests:
            note_options(request, self.remarks)
            if request.idle:
                self.remarks.add("idle", request.line, duration(request.idle))
        return Scenario.of(self.path.name, requests, None, self.remarks)

    def _may_idle(self) -> bool:
        starts = sorted(sent.start for _, sent in self._requests if sent.start is not None)
        has_gap = any(later - earlier > LONGEST_PAUSE for earlier, later in pairwise(starts))
        return has_gap or any(request.idle for request, _ in self._requests)

    def _timed(self, kept: Sequence[tuple[Request, Sent]]) -> Iterator[Request]:
        """A recorded request that began before the others had ended overlaps them."""
        starts = [sent.start for _, sent in kept if sent.start is not None]
        if not starts:
            yield from (request for request, _ in kept)
            return
        if untimed := next((sent for _, sent in kept if sent.start is None), None):
            cause = "only some requests have a start"
            raise self.refusal(untimed.line, cause, "Give it to all or none.")
        began = busy_until = min(starts)
        in_order = sorted(zip(starts, kept, strict=True), key=lambda pair: pair[0])
        for start, (request, sent) in in_order:
            overlap = start < busy_until
            pause = start - (began if overlap else busy_until)
            if idle := _if_long(pause, overlap=overlap):
                self.remarks.add("long_pause", sent.line)
                pause = LONGEST_PAUSE
            yield replace(request, pause=round(pause, 4), overlap=overlap, idle=idle)
            began, busy_until = start, max(busy_until, sent.end or start)

    def _seeded(self, request: Request) -> Request:
        """Without a seed every launch would generate other text, of another length."""
        body, is_native = request.body, request.path.startswith("/api/")
        own = (body.get("options") or {}) if is_native else body
        if not request.generates or "seed" in own:
            return request
        if request.path in (*routes.RESPONSES, *routes.MESSAGES):
            self.remarks.add("unseeded", request.line, request.path)
            return request
        self.remarks.add("seeded", request.line)
        seeded = {"seed": 1} | own
        return replace(
            request, body=body | {"options": seeded} if is_native else seeded, pinned=("seed",)
        )

    def _guessed_route(self, line: int, body: Body) -> str:
        if not routes.has_work(body) or ("query" in body and "documents" not in body):
            self._check_work(line, body)
        route = _likely_route(body)
        self.remarks.add("guessed_route", line, route)
        return route

    def _check_work(self, line: int, body: Body) -> None:
        """Only a request that has nothing but a model and its settings loads it."""
        known = {"model", "name", "stream", "system", "messages", "prompt", "input", *_OLLAMA_ONLY}
        strange = [key for key in body if body[key] and key not in known]
        names_a_model = body.get("model") or body.get("name")
        if strange or not (names_a_model or body.get("images") or "keep_alive" in body):
            hints = (did_you_mean(key, routes.PAYLOADS[:3]) for key in strange)
            hint = next((hint for hint in hints if hint.startswith("Did")), EXAMPLE)
            raise self.refusal(line, "the request has no messages, prompt or input", hint)

    def _check_route(self, sent: Sent, route: str) -> None:
        line, body = sent.line, sent.body
        if route in routes.DEFINING:
            hint = "Run that command yourself, remove it here, and name the new model with --model."
            raise self.refusal(line, f"{route} makes a model, which a replay cannot do", hint)
        if not (route.isascii() and route.isprintable()) or " " in route:
            raise self.refusal(line, "the path has a character that no URL may hold", "Correct it.")
        if route not in routes.ROUTES:
            if routes.has_work(body) and route.startswith(routes.MANAGING):
                raise self.refusal(
                    line, f"cannot replay {route}", did_you_mean(route, routes.ROUTES)
                )
            similar = difflib.get_close_matches(route, routes.ROUTES, 1, 0.9)
            if meant := similar or routes_within(route):
                hint = f"Did you mean {meant[0]}? Only a raw step in YAML sends it as it stands."
                raise self.refusal(line, f"cannot replay {route}", hint)
        elif sent.method == "OPTIONS":  # A browser sends this before its request.
            return
        elif sent.method != "POST":
            cause = f"this is a {sent.method} request, and {route} takes a POST with a body"
            raise self.refusal(line, cause, "If the command goes on below, end its line with \\.")
        elif not routes.has_work(body):
            self._check_work(line, body)
        elif route.endswith("chat") and "messages" not in body:
            raise self.refusal(line, f"{route} needs messages", "For a prompt, use /api/generate.")

    def _check_types(self, line: int, body: Body) -> None:
        given, messages = body.get("options") or {}, body.get("messages") or []
        if not isinstance(given, dict):
            raise self.refusal(line, "options must be a JSON object", "Correct that line.")
        for name, value in given.items():
            if cause := routes.wrong_type(name, value):
                raise self.refusal(line, cause, "Correct that line.")
        if not (isinstance(messages, list) and all(isinstance(one, dict) for one in messages)):
            example = 'Write [{"role": "user", "content": "…"}].'
            raise self.refusal(line, "messages must be a list of objects", example)


def routes_within(path: str) -> list[str]:
    """A front end serves the routes below a prefix of its own."""
    return [route for route in routes.ROUTES if path.endswith(route) and route.count("/") > 1]


def note_options(request: Request, remarks: Remarks) -> None:
    """Notes what is sent as the user wrote it, though the server is likely to ignore it."""
    if request.path not in routes.ROUTES:
        remarks.add("timed_call", request.line, request.path)
    elif request.path.startswith("/api/"):
        for name in request.body.get("options") or ():
            if name not in routes.KNOWN:
                remarks.add("unknown_option", request.line, name)
        for name in (key for key in request.body if key in (*routes.KNOWN, "max_tokens")):
            remarks.add("misplaced", request.line, name)


def _if_long(pause: float, *, overlap: bool) -> float:
    return round(pause, 4) if pause > LONGEST_PAUSE and not overlap else 0


def _passed_over(requests: Sequence[Request], *, may_idle: bool) -> Iterator[RemarkKind | None]:
    """Why each is left out, if it is."""
    working = [one for one in requests if one.path in routes.ROUTES and routes.has_work(one.body)]
    models = {same_name(one.model) for one in requests if one.model}
    is_warm = len(models) < 2 and not any(one.unloads for one in requests)
    usual: list[object] = [None, {}, *(one.body.get("options") for one in working[:1])]
    only_looks = all(one.method != "POST" for one in requests)
    for request in requests:
        is_look = request.method in ("GET", "HEAD", "OPTIONS")
        if request.path.startswith(routes.MANAGING) or not (is_look or request.method == "POST"):
            yield "managing"
        elif is_look and not (request.method == "GET" and only_looks):
            yield "status"
        elif routes.only_loads(request.path, request.body) and is_warm and working:
            # A load's `keep_alive` decides whether the model outlasts a later pause.
            has_effect = may_idle and "keep_alive" in request.body
            yield "loading" if request.body.get("options") in usual and not has_effect else None
        else:
            yield None


def _likely_route(body: Body) -> str:
    keys, messages = body.keys(), body.get("messages") or ()
    if "documents" in keys:
        return "/v1/rerank"
    if {"input_prefix", "input_suffix"} & keys:
        return "/infill"
    if "input" in keys:
        given = body["input"]
        has_turns = isinstance(given, list) and any(isinstance(one, dict) for one in given)
        if has_turns or body.get("stream") or _RESPONSES_ONLY & keys:
            return "/v1/responses"
        return "/v1/embeddings" if "encoding_format" in keys else "/api/embed"
    if "content" in keys and not {"prompt", "messages"} & keys:
        return "/embedding"
    if "n_predict" in keys and not messages:
        return "/completion"
    if messages and ("system" in keys or "stop_sequences" in keys) and "max_tokens" in keys:
        return "/v1/messages"
    has_parts = any(isinstance(message.get("content"), list) for message in messages)
    if has_parts or (_OPENAI_ONLY & keys and not _OLLAMA_ONLY & keys):
        return "/v1/chat/completions" if messages else "/v1/completions"
    return "/api/chat" if "messages" in keys else "/api/generate"
