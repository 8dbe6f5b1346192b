"""OpenAI-compatible servers, and the translation of server-neutral requests for them."""

import base64

import httpx

from regbisect.domain.workload import EMBEDDING_PATHS, Body, Request, Store
from regbisect.servers.reply import Reply, count_of

_PATHS = {
    "/api/chat": "/v1/chat/completions",
    "/api/generate": "/v1/completions",
    "/api/embed": "/v1/embeddings",
    "/api/embeddings": "/v1/embeddings",
}
_SAME_NAME = (
    *("seed", "temperature", "top_p", "top_k", "min_p", "stop", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "cache_prompt"),
)
_OPTIONS = {"num_predict": "max_tokens"} | {name: name for name in _SAME_NAME}


class OpenAI:
    can_unload = False
    port = 8080
    store: Store | None = None

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        if path in _PATHS:
            path, body = _translate(path, body)
        body = body | {"model": model}
        if path.startswith("/v1/") and body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        return path, body

    def read(self, reply: Reply, message: Body, arrived: float) -> None:
        """llama.cpp's own routes have no `choices`, and it adds `timings` to all."""
        reply.note_shape(
            message, ("data",) if reply.path in EMBEDDING_PATHS else ("choices", "content")
        )
        reply.embedded |= bool(message.get("data"))
        choice = (message.get("choices") or [message])[0]
        part = choice.get("delta") or choice.get("message") or choice
        answer = any(map(part.get, ("content", "text", "tool_calls")))
        thought = any(map(part.get, ("reasoning", "reasoning_content", "thinking")))
        reply.note_text(arrived, answer=answer, thought=thought)
        reply.finish = str(choice.get("finish_reason") or "") or reply.finish
        reply.ended |= message.get("stop") is True or bool(reply.finish)  # not all send [DONE]
        usage, timings = message.get("usage") or {}, message.get("timings") or {}
        prompt = message.get("tokens_evaluated") or usage.get("prompt_tokens")
        output = usage.get("completion_tokens") or timings.get("predicted_n")
        reply.prompt_tokens = count_of(prompt) or reply.prompt_tokens
        reply.output_tokens = count_of(output) or reply.output_tokens
        reply.processed_tokens = count_of(timings.get("prompt_n")) or reply.processed_tokens
        for name, key in {"prompt": "prompt_ms", "generation": "predicted_ms"}.items():
            if timings.get(key) is not None:
                reply.server_ms[name] = float(timings[key])

    def load_request(self, first: Request, model: str) -> None:
        return None

    def unload(self, client: httpx.Client, model: str) -> None:
        """These servers hold their model for life; `can_unload` keeps cold steps away."""

    def claims(self, client: httpx.Client) -> dict[str, float]:
        return {}


def _translate(path: str, body: Body) -> tuple[str, Body]:
    if _PATHS[path] == "/v1/embeddings":
        return _PATHS[path], {"input": body.get("input", body.get("prompt"))}
    options = body.get("options") or {}
    translated = {_OPTIONS[name]: value for name, value in options.items() if name in _OPTIONS}
    translated["stream"] = body.get("stream", True)
    if path == "/api/generate" and body.get("raw"):
        return _PATHS[path], translated | {"prompt": body.get("prompt", "")}
    # Ollama applies the chat template to a generation too.
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    user = {"role": "user", "content": body.get("prompt", ""), "images": body.get("images")}
    translated["messages"] = [
        _message(message) for message in body.get("messages") or [*system, user]
    ]
    if body.get("tools"):
        translated["tools"] = body["tools"]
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
    kind = "png" if base64.b64decode(image[:8] + "==").startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{image}"
