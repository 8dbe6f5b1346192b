"""Tells which form a user's file has, and reads the requests in it."""

import re
from pathlib import Path

from regbisect.domain.routes import ROUTES
from regbisect.domain.workload import Scenario
from regbisect.errors import InputError
from regbisect.files import read_text
from regbisect.scenario import limits, pasted, records
from regbisect.scenario.traffic import Sent, Traffic
from regbisect.scenario.values import is_json, values

_RUNNERS = {
    ".py": "python",
    ".js": "node",
    ".mjs": "node",
    ".ts": "npx tsx",
    ".go": "go run",
    ".rb": "ruby",
    ".ipynb": "jupyter execute",
}
_LOG = re.compile(
    r"(?m)^\W*(GIN\]|time=\d|(INFO|DEBUG|WARNING|ERROR)[ :]|srv +\w+:"
    r"|\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:)"
    r"|\"(POST|GET) /\S* HTTP/|ollama\[\d+\]: |^(llama|ggml)_\w+: "
)
_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1|:\d{4,5})/\w|\A\s*#!")
_BODY = re.compile(
    r"""^[ \t>]*`*\[?\{[ \t]*["“]  # an object that begins a line
      | \{[ \t]*\n[\s>]*["“']\w+["”'][ \t]*:  # one that is spread over lines
      | ["“']messages["”'][ \t]*:[ \t]*\[  # a request within a sentence
      | ["“']model["”'][ \t]*:.{0,200}["“'](?:prompt|input)["”'][ \t]*:""",
    re.MULTILINE | re.VERBOSE,
)


def read(path: Path) -> Scenario:
    traffic = Traffic(path)
    if path.is_dir():
        _read_folder(traffic)
    elif runner := _RUNNERS.get(path.suffix.lower()):
        raise traffic.script(1, "this is a program", f"{runner} {path}")
    elif is_json(text := read_text(path, limits.MOST_BYTES)):
        _read_json(traffic, text)
    elif re.search(r"^steps:", text, re.MULTILINE):
        raise InputError(f"{path} looks like a YAML scenario.", "End its name in .yaml.")
    elif not pasted.read(traffic, text):
        _read_prompts(traffic, text)
    return traffic.scenario()


def _read_json(traffic: Traffic, text: str) -> None:
    for line, value in values(traffic.path, text):
        records.read(traffic, line, value, text)


def _read_prompts(traffic: Traffic, text: str) -> None:
    """Only what cannot be anything else is taken for prompts."""
    if found := re.search(r'(?m)^\s*\{.*"avg_ts"', text):
        raise records.llama_bench(traffic, text.count("\n", 0, found.end()) + 1)
    if found := _LOG.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise traffic.script(line, "this is a server's log, which holds no request bodies")
    if found := _ADDRESS.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise traffic.script(line, "this is a script, or a command that cannot be read")
    if re.search(r"(?m)^FROM \S+$", text) and re.search(r"(?m)^(PARAMETER|SYSTEM|TEMPLATE) ", text):
        raise InputError(f"{traffic.path} is a Modelfile.", "Give it to --model.")
    if traffic.path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".har"):
        _read_json(traffic, text)
    if found := _BODY.search(text):
        line = text.count("\n", 0, found.start()) + 1
        hint = (
            "If it is a request, keep only the JSON, without the words and backticks around it."
            " If it is part of a prompt, write each prompt as a JSON string in a .jsonl file."
        )
        raise traffic.refusal(line, "JSON stands among other text", hint)
    if traffic.path.suffix.lower() not in (".txt", ""):
        hint = "Plain prompts go into a .txt file, one to a line. docs/scenarios.md has the forms."
        raise InputError(f"{traffic.path} holds no request.", hint)
    for line, prompt in enumerate(text.split("\n"), 1):
        if prompt.startswith(("# ", "// ")):
            traffic.remarks.add("comment", line)
        elif prompt.strip():
            records.read(traffic, line, prompt.strip(), text)


def _read_folder(traffic: Traffic) -> None:
    """As OLLAMA_DEBUG_LOG_REQUESTS writes it. The route is part of each file's name."""
    folder, files = traffic.path, sorted(traffic.path.glob("*_body.json"))
    limits.check_bytes(folder, sum(file.stat().st_size for file in files))
    for traffic.path in files:
        name = traffic.path.stem
        routes = [route for route in ROUTES if name.endswith(f"{route.replace('/', '_')}_body")]
        for line, body in values(traffic.path, read_text(traffic.path, limits.MOST_BYTES)):
            route = max(routes, key=len, default=None)
            traffic.add(Sent(line, route, records.as_object(traffic, line, body)))
    traffic.path = folder
