"""Sends a few small requests to the user's running server."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

from regbisect.domain.launch import Timing
from regbisect.domain.routes import Body
from regbisect.domain.workload import Request
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.execute import figures
from regbisect.execute.replay import Exchange
from regbisect.scenario.prose import prose
from regbisect.servers.client import Response
from regbisect.servers.protocols import ServerProtocol
from regbisect.servers.reply import error_text, reply_to

_PATIENCE = 30  # One probe may take so many seconds.
_BUDGET = 8  # After so many seconds, no further probe begins.
_PAIRS = 3
_SHORT, _LONG, _LONGER = 6, 120, 1500  # A prompt has so many words.
_STORY = "\nTell a long story with these words. Once upon a time"
_STORY_TOKENS, _FEW = 32, 4
_SMALLEST_CONTEXT = 1024  # A smaller one could cut a long probe, which its log would then tell.
_ROUTE = "/api/generate"

Pair = tuple[Timing, Timing]  # The second prompt goes on from the first.


@dataclass(frozen=True)
class Door:
    """Where the probes go. `path` takes the place of the protocol's route."""

    client: httpx.Client
    protocol: ServerProtocol
    model: str
    options: Body = field(default_factory=dict)
    path: str | None = None
    is_raw: bool = False


@dataclass
class Probed:
    short: list[Timing] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    longer: Pair | None = None  # A longer pair is sent only if the others reused nothing.
    silence: float = 0  # The server gave no answer at all in so many seconds.
    failure: str = ""

    @property
    def timings(self) -> list[Timing]:
        pairs = [*self.pairs, *filter(None, [self.longer])]
        return [*self.short, *(timing for pair in pairs for timing in pair)]


def probe(door: Door, context: int, seems_uncached: Callable[[Probed], bool]) -> Probed:
    """Some models cache only in blocks of many tokens, so a longer prompt must confirm a miss."""
    probed, deadline = Probed(), time.perf_counter() + _BUDGET
    try:
        probed.short.append(_short(door))
        for _ in range(_PAIRS):
            if len(probed.short) < 2 or time.perf_counter() < deadline:
                probed.short.append(_short(door))
            if time.perf_counter() < deadline and not 0 < context < _SMALLEST_CONTEXT:
                probed.pairs.append(_pair(door, _LONG))
        if probed.pairs and seems_uncached(probed):
            first, _ = probed.pairs[-1]
            scale = _LONGER / _LONG
            fits = not context or scale * (first.prompt_tokens or _LONG) < context
            if fits and scale * first.values["latency"] / 1000 < _BUDGET:
                probed.longer = _pair(door, _LONGER)
    except TimedOut:
        probed.silence = 0 if probed.short else _PATIENCE
    except LaunchFailed as error:
        probed.failure = error.cause
    return probed


def _short(door: Door) -> Timing:
    return _send(door, _words(_SHORT) + _STORY, _STORY_TOKENS)


def _pair(door: Door, words: int) -> Pair:
    opening = _words(words)
    return _send(door, opening, _FEW), _send(door, f"{opening} {_words(_SHORT)}", _FEW)


def _words(count: int) -> str:
    """The words are new each time, so that no earlier probe has left them in a cache."""
    return prose(count, 1, uuid.uuid4().hex)


def _send(door: Door, prompt: str, tokens: int) -> Timing:
    options = door.options | {"num_predict": tokens, "temperature": 0.8, "top_k": 40, "top_p": 0.9}
    asked = {"prompt": prompt, "options": options} | ({"raw": True} if door.is_raw else {})
    if door.protocol.store != "ollama":
        del options["top_k"]  # A strict server refuses what OpenAI's API lacks.
    path, body = door.protocol.request(_ROUTE, asked, door.model)
    response = _stream(door.client, door.path or path, body)
    if response.status != httpx.codes.OK:
        raise LaunchFailed(f"HTTP {response.status}: {error_text(response.content)}")
    reply = reply_to(path, body, response, door.protocol.read)
    return figures.timing(Exchange(Request("probe", path, body), reply, {}), None, reply.sent)


def _stream(client: httpx.Client, path: str, body: Body) -> Response:
    response = Response(sent=time.perf_counter())
    try:
        with client.stream("POST", path, json=body, timeout=_PATIENCE) as stream:
            response.status = stream.status_code
            response.content_type = stream.headers.get("content-type", "")
            for chunk in stream.iter_bytes():
                response.chunks.append((time.perf_counter(), chunk))
                if time.perf_counter() - response.sent > _PATIENCE:
                    raise TimedOut("the reply was too slow")
    except httpx.TimeoutException:
        raise TimedOut("the server sent nothing") from None
    except httpx.HTTPError as error:
        raise LaunchFailed(f"the connection broke: {type(error).__name__}") from None
    response.chunks = response.chunks or [(time.perf_counter(), b"")]
    return response
