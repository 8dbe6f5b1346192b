"""A reply as it came off the wire: JSON lines, server-sent events, or one JSON body."""

import json
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from regbisect.domain.routes import ROUTES, Body, is_streamed
from regbisect.errors import LaunchFailed
from regbisect.servers.client import Chunk, Response

_MOST_VECTORS, _MOST_DIMENSIONS = 4, 384


@dataclass(slots=True)
class Reply:
    """Times are by `time.perf_counter`. The server's protocol fills in what was said."""

    path: str
    sent: float
    finished: float
    first_text: float | None = None
    last_text: float | None = None
    first_answer: float | None = None  # text that is not thinking
    gaps: "array[float]" = field(default_factory=lambda: array("f"))  # between its chunks of text
    prompt_tokens: int | None = None
    processed_tokens: int | None = None  # the prompt's tokens, as the server's timer counts them
    counts_cached: bool = False  # `processed_tokens` includes cached ones, which the timer omits.
    cached_tokens: int | None = None  # the prompt's tokens that were reused
    drafts: tuple[int, int] | None = None  # tokens accepted, and tokens drafted
    output_tokens: int | None = None
    finish: str | None = None
    thinking: bool = False
    pieces: list[str] = field(default_factory=list)  # the chunks of text
    sizes: list[int] = field(default_factory=list)  # the length of each message with output
    first_messages: int = 0  # how many of those messages arrived at `first_text`
    first_pieces: int = 0  # how many pieces those first messages hold
    thoughts: int = 0  # how many pieces were thinking
    logprobs: dict[int, dict[str, float]] = field(default_factory=dict)  # by offset and token
    calls: dict[object, list[str]] = field(default_factory=dict)  # names and arguments
    vectors: list["array[float]"] = field(default_factory=list)
    server_ms: dict[str, float] = field(default_factory=dict)
    ended: bool = False
    shaped: bool = False  # Some message had the shape that its route promises.
    embedded: bool = False  # The reply holds vectors or ranks.
    misshapen: str | None = None  # the reply's start, if no message had that shape

    def note_shape(self, message: Body, promised: Sequence[str]) -> None:
        """On a route that we do not know, anything but a bare complaint will do."""
        if self.path in ROUTES:
            self.shaped |= any(key in message for key in promised)
        else:
            self.shaped |= not (message and message.keys() <= {"detail", "message"})

    def note_logprobs(self, tokens: Any) -> None:
        """Call this before `note_text` for the same tokens, since offsets count from the text."""
        offset = sum(map(len, self.pieces)) if tokens else 0
        for token in tokens or ():
            likeliest = reversed(token.get("top_logprobs") or ())
            if choices := {choice["token"]: float(choice["logprob"]) for choice in likeliest}:
                self.logprobs[offset] = choices
            offset += len(token["token"])

    def note_calls(self, calls: Any) -> None:
        """OpenAI streams each call in parts, which share its index."""
        for call in calls or ():
            function = call.get("function") or {}
            arguments = function.get("arguments") or ""
            known = self.calls.setdefault(call.get("index", len(self.calls)), ["", ""])
            known[0] += function.get("name") or ""
            known[1] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def note_vectors(self, vectors: Sequence[Any]) -> None:
        """The start of a vector shows its direction well enough."""
        for vector in vectors[:_MOST_VECTORS]:
            if isinstance(vector, list) and vector and isinstance(vector[0], int | float):
                self.vectors.append(array("f", vector[:_MOST_DIMENSIONS]))

    def note_tokens(self, prompt: int | None, output: int | None) -> None:
        self.prompt_tokens = int(prompt or 0) or self.prompt_tokens
        self.output_tokens = int(output or 0) or self.output_tokens

    def note_cached(self, usage: Body) -> None:
        """Servers that do not count them give a zero, which therefore proves nothing."""
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        cached = details.get("cached_tokens") or usage.get("cache_read_input_tokens")
        self.cached_tokens = int(cached) if cached else self.cached_tokens

    def note_text(self, arrived: float, *, answer: object, thought: object) -> None:
        self.pieces += [text for text in (thought, answer) if text and isinstance(text, str)]
        self.thoughts += bool(thought) and isinstance(thought, str)
        if answer:
            self.first_answer = self.first_answer or arrived
        if answer or thought:
            if self.last_text and arrived > self.last_text:
                self.gaps.append(arrived - self.last_text)
            self.first_text, self.last_text = self.first_text or arrived, arrived
            self.thinking |= bool(thought)
            self.sizes.append(sum(len(str(part)) for part in (thought, answer) if part))
            if arrived == self.first_text:
                self.first_messages, self.first_pieces = len(self.sizes), len(self.pieces)


Reader = Callable[[Reply, Body, float], None]


def reply_to(path: str, body: Body, response: Response, read: Reader) -> Reply:
    """Raises unless the reply ended properly: errors also arrive under HTTP 200."""
    reply = Reply(path, response.sent, response.chunks[-1][0])
    is_events = "event-stream" in response.content_type  # asked for or not
    streamed = is_streamed(path, body) or is_events
    lines = _lines(response.chunks) if streamed else [(reply.finished, response.content)]
    for arrived, line in lines:
        payload = line.removeprefix(b"data:").strip()
        if payload == b"[DONE]":
            reply.ended = True
        elif payload and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            try:
                read(reply, _parse(payload), arrived)
            except (AttributeError, TypeError, ValueError, LookupError, RecursionError):
                if path not in ROUTES:  # An unknown route promises no shape.
                    return reply
                excerpt = payload[:120].decode(errors="replace")
                raise LaunchFailed(f"the server sent garbage: {excerpt!r}") from None
            reply.ended |= not streamed
    if path in ROUTES and not reply.ended:
        raise LaunchFailed("the reply stopped without its closing message")
    if not reply.shaped and (path in ROUTES or response.content):
        reply.misshapen = repr(response.content[:120].decode(errors="replace").strip())
    return reply


def first_of(message: Body, *keys: str) -> object:
    return next(filter(None, map(message.get, keys)), None)


def error_text(body: bytes) -> str:
    try:
        error = json.loads(body)["error"]
        return str(error.get("message", error) if isinstance(error, dict) else error)[:300]
    except (ValueError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip()


def _lines(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    """Split on the newline byte alone: text may hold U+2028 and the like."""
    pending: list[bytes] = []
    for arrived, data in chunks:
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield arrived, b"".join([*pending, end])
            pending = []
        pending.append(rest)
    yield chunks[-1][0], b"".join(pending)


def _parse(payload: bytes) -> Body:
    parsed = json.loads(payload.decode(errors="replace"))
    message: Body = {"data": parsed} if isinstance(parsed, list) else parsed  # llama.cpp's own
    if message.get("error"):
        raise LaunchFailed(f"the server reported an error: {error_text(payload)}")
    return message
