"""The routes whose replies we understand. A request to any other is only timed."""

import re
from typing import Any

AT_LOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep")
RELOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
NUMBERS = (
    *AT_LOADING,
    *("seed", "num_predict", "top_k", "top_p", "min_p", "typical_p", "temperature"),
    *("repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty"),
)
SWITCHES = ("use_mmap",)
KNOWN = (
    *(*NUMBERS, *SWITCHES, "stop", "mirostat", "mirostat_tau", "mirostat_eta", "tfs_z"),
    *("use_mlock", "low_vram", "numa", "penalize_newline", "ignore_eos", "cache_prompt"),
)
Body = dict[str, Any]
RESPONSES = ("/v1/responses", "/responses")
MESSAGES = ("/v1/messages",)
TEXT = (
    *("/api/chat", "/api/generate", "/v1/chat/completions", "/v1/completions"),
    *("/completion", "/completions", "/chat/completions", "/infill", *RESPONSES, *MESSAGES),
)
EMBEDDING = ("/api/embed", "/api/embeddings", "/v1/embeddings", "/embedding", "/embeddings")
RANKING = ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking", "/v2/rerank")
ROUTES = (*TEXT, *EMBEDDING, *RANKING)
MANAGING = ("/api/pull", "/api/push", "/api/delete", "/api/blobs/")
DEFINING = ("/api/create", "/api/copy")
PAYLOADS = ("messages", "prompt", "input", "content", "query", "input_prefix", "input_suffix")
TEXTS = (*PAYLOADS, "system", "instructions", "text", "documents")
_SETTINGS = (*KNOWN, "stream", "think", "raw", "keep_alive", "truncate", "max_tokens", "n_predict")
_TERMS = ("system", "user", "assistant", "tool", "developer", "text", "input_text", "message")


def is_streamed(path: str, body: Body) -> bool:
    by_default = path in ("/api/chat", "/api/generate")
    return path not in (*EMBEDDING, *RANKING) and bool(body.get("stream", by_default))


def options(body: Body) -> Body:
    """Returns Ollama's options. A request to another route may mean anything by that key."""
    return given if isinstance(given := body.get("options"), dict) else {}


def has_work(body: Body) -> bool:
    return any(map(body.get, PAYLOADS))


def holds_only_texts(value: Any, key: str = "") -> bool:
    """Whether nothing of the user's is left once its texts are replaced. Token ids are no text."""
    if isinstance(value, dict):
        parts = (holds_only_texts(part, name) for name, part in value.items())
        return key in ("", "options", "stream_options", *TEXTS) and all(parts)
    if isinstance(value, list):
        return key in TEXTS and all(holds_only_texts(part, key) for part in value)
    if isinstance(value, str):
        return key in TEXTS or (key in ("role", "type") and value in _TERMS)
    return key in (*_SETTINGS, "max_completion_tokens", "max_output_tokens", "include_usage")


def is_ollamas(path: str) -> bool:
    return path in ROUTES and path.startswith("/api/")


def only_loads(path: str, body: Body) -> bool:
    """Ollama only loads or unloads its model for a request with nothing in it."""
    return is_ollamas(path) and not (has_work(body) or body.get("images"))


def unloads(path: str, body: Body) -> bool:
    """Whether Ollama drops the model once it has answered."""
    is_zero = re.fullmatch(r"(0++(\.0*+)?[a-zµ]*+)++", str(body.get("keep_alive")))
    return is_ollamas(path) and bool(is_zero)


def of_url(url: str) -> str:
    """Whatever names the host is left out, since every request goes to our own server."""
    has_host = not url.startswith(("/", "api/", "v1/"))
    path = re.sub(r"^(\w+://)?[^/]*", "", url) if has_host else url
    return "/" + re.split("[?#]", path)[0].strip("/")


def unquoted(name: str, value: object) -> object:
    """In a scenario, a number in quotes can only mean that number."""
    if name in NUMBERS and isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    if name in SWITCHES and value in ("true", "false"):
        return value == "true"
    return value


def wrong_type(name: str, value: object) -> str | None:
    if name in NUMBERS and (isinstance(value, bool) or not isinstance(value, int | float | None)):
        return f"{name} must be a number, written out and without quotes"
    if name in SWITCHES and not isinstance(value, bool | None):
        return f"{name} must be true or false"
    return None
