"""One JSON value of a user's file: a request, a browser's HAR archive, or a row of a data set."""

import math
import re
from datetime import datetime
from typing import Any

from regbisect.domain import routes
from regbisect.domain.routes import Body
from regbisect.errors import InputError, did_you_mean
from regbisect.scenario import limits
from regbisect.scenario.prose import prose
from regbisect.scenario.traffic import Sent, Traffic, routes_within
from regbisect.scenario.values import EXAMPLE, values

TOKENS = 32  # A data set or a plain prompt sets no limit of its own on a reply.
_WORDS_A_TOKEN = 0.75
_BLOCK_WORDS = round(512 * _WORDS_A_TOKEN)  # A trace names each 512 tokens of a prompt.
_KEYS = (
    "path",
    "body",
    "method",
    "headers",
    "url",
    "custom_id",
    "start",
    "end",
    "pause",
    "idle",
    "overlap",
)
_ASSISTANTS = ("gpt", "chatgpt", "bard", "bing", "model")
_ROLES = {"human": "user"} | dict.fromkeys(_ASSISTANTS, "assistant")
_OF_TOOLS = ("tool", "function", "function_call", "function_response", "observation")
_SPEAKERS = ("system", "developer", "user", "assistant", *_OF_TOOLS, *_ROLES)


def read(traffic: Traffic, line: int, value: Any, text: str) -> None:
    if isinstance(value, str):
        traffic.remarks.add("prompts")
        return _chat(traffic, line, [{"role": "user", "content": value}])
    row = as_object(traffic, line, value)
    try:
        if "path" in row or "body" in row:
            _request(traffic, line, row)
        elif "log" in row and "entries" in row["log"]:
            _archive(traffic, row["log"]["entries"], text)
        elif isinstance(turns := row.get("conversations", row.get("conversation")), list):
            _conversation(traffic, line, row, turns)
        elif {"input_length", "output_length"} <= row.keys():
            _traced(traffic, line, row)
        elif {"avg_ts", "n_prompt"} <= row.keys():
            raise llama_bench(traffic, line)
        elif _is_guidellm(row):
            hint = "A YAML scenario says the same with `generate: {words: N}` and `concurrency`."
            raise traffic.refusal(line, "this is a GuideLLM scenario, which holds no request", hint)
        elif "role" in row:
            hint = 'Put the messages of a chat into {"messages": […]}.'
            raise traffic.refusal(line, "this is one message, not a request", hint)
        elif _is_alpaca(row):
            _alpaca(traffic, line, row)
        else:
            traffic.add(Sent(line, None, row))
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        is_missing = isinstance(error, KeyError)
        cause = f"the key {error} is missing" if is_missing else "a value has the wrong type"
        raise traffic.refusal(line, cause, "docs/scenarios.md shows the forms.") from None
    return None


def as_object(traffic: Traffic, line: int, value: Any) -> Body:
    if not isinstance(value, dict):
        raise traffic.refusal(line, "expected a JSON object", EXAMPLE)
    return value


def llama_bench(traffic: Traffic, line: int) -> InputError:
    hint = "To bisect on such figures, give --command 'llama-bench -o jsonl …' and --repo."
    return traffic.refusal(line, "this is llama-bench's output, which holds no request", hint)


def _is_guidellm(row: Body) -> bool:
    spec = row.get("spec", row)
    return isinstance(spec, dict) and {"profile", "data"} <= spec.keys()


def _traced(traffic: Traffic, line: int, row: Body) -> None:
    """A row of a trace in Mooncake's form. Blocks with one id get one text, as a cache needs."""
    traffic.remarks.add("trace")
    words = math.ceil(row["input_length"] * _WORDS_A_TOKEN)
    traffic.generated_words += words
    if traffic.generated_words > limits.MOST_WORDS:
        cause = f"the trace needs more than {limits.MOST_WORDS:,} generated words"
        raise traffic.refusal(line, cause, "Keep only its first lines.")
    shared, blocks = row.get("hash_ids") or [], []
    for number, start in enumerate(range(0, words, _BLOCK_WORDS)):
        seed = f"block {shared[number]}" if number < len(shared) else f"line {line}/{number}"
        blocks.append(prose(min(_BLOCK_WORDS, words - start), 1, seed))
    body = {"prompt": " ".join(blocks), "options": {"num_predict": int(row["output_length"])}}
    began = row["timestamp"] / 1000 if "timestamp" in row else None
    # A trace's requests arrive at their times, whether or not the earlier ones have finished.
    traffic.add(Sent(line, "/api/generate", body, start=began, end=math.inf))


def _is_alpaca(row: Body) -> bool:
    if {"output", "response"} & row.keys():
        return bool({"instruction", "input"} & row.keys())
    return "instruction" in row and not {"prompt", "messages", "documents"} & row.keys()


def _alpaca(traffic: Traffic, line: int, row: Body) -> None:
    traffic.remarks.add("data_set", 0, "Alpaca")
    if "instruction" not in row and row.keys() - {"id", "input", "output", "response"}:
        raise KeyError("instruction")
    asked = "\n\n".join(filter(None, map(row.get, ("instruction", "input", "context"))))
    messages = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    for question, answer in row.get("history") or ():
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer})
    _chat(traffic, line, [*messages, {"role": "user", "content": asked}])


def _request(traffic: Traffic, line: int, row: Body) -> None:
    """Reads a row in our own form, or a line of an OpenAI batch file."""
    if unknown := sorted(row.keys() - _KEYS):
        raise traffic.refusal(line, f"unknown key {unknown[0]}", did_you_mean(unknown[0], _KEYS))
    method, url = row.get("method", "POST").upper(), row.get("path") or row.get("url")
    if not isinstance(body := row.get("body", None if method == "POST" else {}), dict):
        raise traffic.refusal(line, "body must be a JSON object", EXAMPLE)
    if row.get("headers"):
        traffic.remarks.add("headers", line)
    times = {key: float(row[key]) for key in ("pause", "idle", "start", "end") if key in row}
    if not all(0 <= time < math.inf for time in times.values()):
        raise traffic.refusal(line, "a time is a number of seconds, from 0 up", "Correct it.")
    if (overlap := row.get("overlap")) not in (True, False, None):
        raise traffic.refusal(line, "overlap must be true or false", "Write it without quotes.")
    traffic.add(Sent(line, url and str(url), body, method, overlap=bool(overlap), **times))


def _archive(traffic: Traffic, entries: list[Body], text: str) -> None:
    """A page makes many requests. Only those to an inference route concern the server."""
    line, counted, marks = 1, 0, re.finditer(r'"request"\s*:\s*\{', text)
    for entry in entries:
        if mark := next(marks, None):
            line, counted = line + text.count("\n", counted, mark.start()), mark.start()
        request, status = entry["request"], (entry.get("response") or {}).get("status") or 200
        path = routes.of_url(request["url"])
        known = [path] if path in routes.ROUTES else routes_within(path)
        if request["method"].upper() != "POST" or not known:
            traffic.remarks.add("not_a_request", line, path)
        elif status >= 400:
            traffic.remarks.add("failed", line, path)
        else:
            if (route := max(known, key=len)) != path:
                traffic.remarks.add("guessed_route", line, route)
            if not (data := (request.get("postData") or {}).get("text")):
                raise traffic.refusal(
                    line, "the archive lacks this request's body", "Save it with content."
                )
            began = entry.get("startedDateTime")
            start = datetime.fromisoformat(began).timestamp() if began else None
            end = start and start + max(0, entry.get("time") or 0) / 1000
            for _, body in values(traffic.path, data, line):
                traffic.add(Sent(line, route, as_object(traffic, line, body), start=start, end=end))
            if request.get("headers"):
                traffic.remarks.add("headers", line)


def _conversation(traffic: Traffic, line: int, row: Body, turns: list[Body]) -> None:
    traffic.remarks.add("data_set", 0, "ShareGPT")
    for key in filter(row.get, ("tools", "image", "images")):
        traffic.remarks.add("left_out", line, key)
    messages = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    for turn in turns:
        who = turn["from" if "from" in turn else "role"].strip().lower()
        if who not in _SPEAKERS:
            raise traffic.refusal(line, f"unknown speaker {who}", did_you_mean(who, _SPEAKERS))
        role = _ROLES.get(who, who)
        messages.append({"role": role, "content": turn["value" if "from" in turn else "content"]})
    while messages and messages[-1]["role"] != "user":
        messages.pop()
    if messages:
        _chat(traffic, line, messages)
    else:
        traffic.remarks.add("not_a_request", line)


def _chat(traffic: Traffic, line: int, messages: list[Body]) -> None:
    body = {"messages": messages, "options": {"num_predict": TOKENS}}
    traffic.add(Sent(line, "/api/chat", body))
