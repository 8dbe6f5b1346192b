"""OpenAI-compatible servers, and the translation of server-neutral requests for them."""

import httpx

from regbisect.domain import routes
from regbisect.domain.routes import AT_LOADING, SWITCHES, Body
from regbisect.domain.workload import Request, Store
from regbisect.errors import LaunchFailed
from regbisect.servers.reply import Reply, first_of

_PATHS = {
    "/api/chat": "/v1/chat/completions",
    "/api/generate": "/v1/completions",
    "/api/embed": "/v1/embeddings",
    "/api/embeddings": "/v1/embeddings",
}
# Front ends and Azure leave out the /v1, which only llama.cpp forgives.
_SHORT_PATHS = {"/chat/completions": "/v1/chat/completions", "/responses": "/v1/responses"}
# llama.cpp and vLLM each know one name for the penalty, and ignore the other.
_NAMES = {
    "num_predict": ("max_tokens",),
    "repeat_penalty": ("repeat_penalty", "repetition_penalty"),
}
_NOT_IN_REQUESTS = (*AT_LOADING, *SWITCHES, "use_mlock", "low_vram", "numa")
_SAME_KEYS = ("tools", "logprobs", "top_logprobs")
_TRANSLATED = (
    "messages",
    "prompt",
    "input",
    "system",
    "images",
    "format",
    "raw",
    "stream",
    "think",
    "options",
    "dimensions",
    *_SAME_KEYS,
)


class OpenAI:
    can_unload = False
    port = 8080
    store: Store | None = None

    def __init__(self) -> None:
        self.no_thinking: Body = {"chat_template_kwargs": {"enable_thinking": False}}

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        if path in _PATHS:
            path, body = _translate(path, body)
        path, body = _SHORT_PATHS.get(path, path), body | {"model": model}
        if path in ("/v1/chat/completions", "/v1/completions") and body.get("stream"):
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return path, body

    def unsent(self, path: str, body: Body) -> list[str]:
        if path not in _PATHS:
            return []
        options = routes.options(body)
        lost = [name for name in options if name in _NOT_IN_REQUESTS or path in routes.EMBEDDING]
        return lost + [key for key in body if key not in _TRANSLATED]

    def read(self, reply: Reply, message: Body, arrived: float) -> None:
        """llama.cpp's own routes have no `choices`, and it adds `timings` to all."""
        if reply.path in routes.RESPONSES:
            return _read_response(reply, message, arrived)
        if reply.path in routes.MESSAGES:
            return _read_message(reply, message, arrived)
        vectors = ("data", "embedding", "results")
        reply.note_shape(message, ("choices", "content") if reply.path in routes.TEXT else vectors)
        reply.embedded |= any(map(message.get, vectors)) and reply.path in routes.ROUTES
        choice = (message.get("choices") or [message])[0]
        part = choice.get("delta") or choice.get("message") or choice
        if reply.path in routes.EMBEDDING:
            reply.note_vectors([row.get("embedding") for row in message.get("data") or [message]])
        reply.note_logprobs((choice.get("logprobs") or {}).get("content"))
        reply.note_calls(part.get("tool_calls"))
        answer = first_of(part, "content", "text", "tool_calls")
        thought = first_of(part, "reasoning", "reasoning_content", "thinking")
        reply.note_text(arrived, answer=answer, thought=thought)
        reply.finish = str(choice.get("finish_reason") or "") or reply.finish
        reply.ended |= message.get("stop") is True or bool(reply.finish)  # not all send [DONE]
        usage, timings = message.get("usage") or {}, message.get("timings") or {}
        prompt = message.get("tokens_evaluated") or usage.get("prompt_tokens")
        output = usage.get("completion_tokens") or timings.get("predicted_n")
        reply.note_tokens(prompt, output)
        reply.processed_tokens = int(timings.get("prompt_n") or 0) or reply.processed_tokens
        reply.note_cached(usage)
        if "cache_n" in timings:
            reply.cached_tokens = int(timings["cache_n"])
        elif reply.prompt_tokens and reply.processed_tokens:
            reply.cached_tokens = max(0, reply.prompt_tokens - reply.processed_tokens)
        if timings.get("draft_n"):
            reply.drafts = int(timings.get("draft_n_accepted") or 0), int(timings["draft_n"])
        for name, key in {"prompt": "prompt_ms", "generation": "predicted_ms"}.items():
            if timings.get(key) is not None:
                reply.server_ms[name] = float(timings[key])
        return None

    def load_request(self, first: Request, model: str) -> None:
        return None

    def unload(self, client: httpx.Client, model: str, *, ask: bool = True) -> None:
        """These servers hold their model for life; `can_unload` keeps cold steps away."""

    def claims(self, client: httpx.Client) -> dict[str, float]:
        return {}


def _translate(path: str, body: Body) -> tuple[str, Body]:
    if _PATHS[path] == "/v1/embeddings":
        size = {"dimensions": body["dimensions"]} if "dimensions" in body else {}
        return _PATHS[path], {"input": body.get("input", body.get("prompt"))} | size
    translated = {
        new: value
        for name, value in routes.options(body).items()
        for new in _NAMES.get(name, [name])
        if name not in _NOT_IN_REQUESTS and not (name == "num_predict" and value in (-1, -2))
    }
    translated["stream"] = body.get("stream", True)
    if path == "/api/generate" and body.get("raw"):
        return _PATHS[path], translated | {"prompt": body.get("prompt", "")}
    # Ollama applies the chat template to a generation too.
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    user = {"role": "user", "content": body.get("prompt", ""), "images": body.get("images")}
    translated["messages"] = [
        _message(message) for message in body.get("messages") or [*system, user]
    ]
    translated |= {key: body[key] for key in _SAME_KEYS if body.get(key)}
    if isinstance(think := body.get("think"), bool):
        translated["chat_template_kwargs"] = {"enable_thinking": think}
    elif think:
        translated["reasoning_effort"] = think
    if schema := body.get("format"):
        translated["response_format"] = (
            {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
            if isinstance(schema, dict)
            else {"type": "json_object"}
        )
    return "/v1/chat/completions", translated


def _message(message: Body) -> Body:
    translated = {key: value for key, value in message.items() if key != "images"}
    if images := message.get("images"):
        parts = [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in images]
        translated["content"] = [{"type": "text", "text": message.get("content", "")}, *parts]
    return translated


def _data_url(image: str) -> str:
    kind = {"iVBO": "png", "UklG": "webp", "R0lG": "gif"}.get(image[:4], "jpeg")  # in base64
    return f"data:image/{kind};base64,{image}"


def _read_response(reply: Reply, message: Body, arrived: float) -> None:
    kind, whole = str(message.get("type")), message.get("response") or message
    reply.note_shape(whole, ("output", "delta"))
    if kind in ("error", "response.failed") or whole.get("status") == "failed":
        cause = whole.get("error") or whole.get("message")
        raise LaunchFailed(f"the server reported an error: {str(cause)[:300]}")
    if kind.endswith(".delta") and message.get("delta"):
        text, thinks = message["delta"], "reasoning" in kind
        reply.note_text(arrived, answer=not thinks and text, thought=thinks and text)
    if whole.get("status") in ("completed", "incomplete") or kind == "response.completed":
        reply.ended = True
        reply.finish = (whole.get("incomplete_details") or {}).get("reason") or "stop"
    if not reply.first_text and (reply.ended or whole is message):
        for item in whole.get("output") or ():
            parts = [*(item.get("content") or ()), *(item.get("summary") or ())]
            said = any(part.get("text") for part in parts) or item.get("name")
            thinks = item.get("type") == "reasoning"
            reply.note_text(arrived, answer=said and not thinks, thought=said and thinks)
    _read_usage(reply, whole)


def _read_message(reply: Reply, message: Body, arrived: float) -> None:
    whole, delta = message.get("message") or message, message.get("delta") or {}
    reply.note_shape(whole, ("content", "delta"))
    for part in (delta, message.get("content_block") or {}, *(whole.get("content") or ())):
        answer = first_of(part, "text", "partial_json", "name")
        reply.note_text(arrived, answer=answer, thought=part.get("thinking"))
    reply.finish = delta.get("stop_reason") or whole.get("stop_reason") or reply.finish
    reply.ended |= message.get("type") == "message_stop"
    _read_usage(reply, whole)


def _read_usage(reply: Reply, whole: Body) -> None:
    usage = whole.get("usage") or {}
    prompt = (usage.get("input_tokens") or 0) + (usage.get("cache_read_input_tokens") or 0)
    reply.note_tokens(prompt, usage.get("output_tokens"))
    reply.note_cached(usage)
