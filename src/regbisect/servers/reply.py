"""Reads a reply from timed chunks: Ollama's NDJSON, OpenAI's events, or one JSON body."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from regbisect.errors import LaunchFailed

Chunk = tuple[float, bytes]
Message = dict[str, Any]
_OLLAMA_TIMERS = {
    "load": "load_duration",
    "prompt": "prompt_eval_duration",
    "generation": "eval_duration",
}
_THINKING = ("thinking", "reasoning", "reasoning_content")
_TEXT = ("content", "response", "text", "tool_calls", *_THINKING)


@dataclass
class Transcript:
    first_text: float | None = None
    last_text: float | None = None
    prompt_tokens: int | None = None
    processed_tokens: int | None = None  # of the prompt, as the server's timer counts them
    output_tokens: int | None = None
    finish: str | None = None
    thinking: bool = False
    server_ms: dict[str, float] = field(default_factory=dict)
    ended: bool = False


def read_reply(chunks: Sequence[Chunk], *, streamed: bool) -> Transcript:
    """Raises unless the reply ended properly: errors also arrive under HTTP 200."""
    transcript = Transcript()
    whole = [(chunks[-1][0], b"".join(data for _, data in chunks))] if chunks else []
    for arrived, line in _lines(chunks) if streamed else whole:
        payload = line.removeprefix(b"data:").strip()
        if payload == b"[DONE]":
            transcript.ended = True
        elif payload and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            try:
                _absorb(transcript, _parse(payload), arrived)
            except (AttributeError, TypeError, ValueError, KeyError, RecursionError):
                excerpt = payload[:120].decode(errors="replace")
                raise LaunchFailed(f"the server sent garbage: {excerpt!r}") from None
            transcript.ended |= not streamed
    if not transcript.ended:
        raise LaunchFailed("the reply stopped without its closing message")
    return transcript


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
    if chunks:
        yield chunks[-1][0], b"".join(pending)


def _parse(payload: bytes) -> Message:
    parsed = json.loads(payload.decode(errors="replace"))
    message: Message = {} if isinstance(parsed, list) else parsed  # llama.cpp's own embeddings
    if message.get("error"):
        raise LaunchFailed(f"the server reported an error: {error_text(payload)}")
    return message


def _absorb(transcript: Transcript, message: Message, arrived: float) -> None:
    choice = (message.get("choices") or [message])[0]
    part = choice.get("delta") or choice.get("message") or choice
    if any(part.get(key) for key in _TEXT):
        transcript.first_text = transcript.first_text or arrived
        transcript.last_text = arrived
        transcript.thinking |= any(part.get(key) for key in _THINKING)
    if reason := choice.get("finish_reason") or message.get("done_reason"):
        transcript.finish = str(reason)
    transcript.ended |= message.get("done") is True or message.get("stop") is True

    usage, timings = message.get("usage") or {}, message.get("timings") or {}
    prompt = _first(message, "prompt_eval_count", "tokens_evaluated") or _first(
        usage, "prompt_tokens"
    )
    output = _first(message, "eval_count") or _first(usage, "completion_tokens")
    transcript.prompt_tokens = prompt or transcript.prompt_tokens
    transcript.output_tokens = output or _first(timings, "predicted_n") or transcript.output_tokens
    transcript.processed_tokens = (
        _first(timings, "prompt_n")
        or _first(message, "prompt_eval_count")
        or transcript.processed_tokens
    )
    for phase, key in _OLLAMA_TIMERS.items():
        if key in message:
            transcript.server_ms[phase] = round(message[key] / 1e6, 3)
    for phase, key in {"prompt": "prompt_ms", "generation": "predicted_ms"}.items():
        if timings.get(key) is not None:
            transcript.server_ms[phase] = float(timings[key])


def _first(message: Message, *keys: str) -> int | None:
    return next((int(message[key]) for key in keys if message.get(key)), None)
