"""From a name, a file or a folder to the requests that every target gets."""

import re
from dataclasses import replace
from pathlib import Path

from regbisect.domain.routes import ROUTES
from regbisect.domain.workload import Scenario
from regbisect.errors import InputError, did_you_mean
from regbisect.files import bundled, read_text
from regbisect.scenario import document, limits, pasted, records, values
from regbisect.scenario.traffic import Sent, Traffic

DEFAULT = "default"
# Each kind of work has the name by which a user knows it. Ordinary chat comes first.
SURVEY = {
    DEFAULT: "ordinary chat",
    "long-prompt": "long prompts",
    "long-decode": "long replies",
    "repeated-prefix": "questions on one long text",
    "structured-output": "JSON replies",
    "tools": "tool calls",
    "embeddings": "embeddings",
    "concurrency": "several requests at once",
    "agent": "an agent's session",
    "deep-decode": "replies deep in a context",
    "cold-load": "loads from disk",
}
DEEP = ("agent", "deep-decode")  # An investigation fits their opening to the machine.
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


def built_in() -> list[str]:
    return sorted(path.stem for path in bundled("scenarios").glob("*.yaml"))


def for_answers(*, embeds: bool) -> Scenario:
    return load("answers-embedding" if embeds else "answers")


def load(name: str, *, brief: bool = False) -> Scenario:
    """The longer built-in scenarios have a brief form, for a launch that serves them all."""
    if name in built_in():
        shorter = bundled("scenarios") / f"brief/{name}.yaml"
        has_shorter = brief and shorter.exists()
        scenario = document.read(shorter if has_shorter else bundled("scenarios") / f"{name}.yaml")
        return replace(scenario, name=name, builtin=True)
    path = Path(name).expanduser()
    if not path.exists():
        nearby = [str(file) for file in path.parent.glob("*") if file.is_file()]
        hint = did_you_mean(name, built_in() + (nearby if path.suffix else []))
        raise InputError(f"There is no scenario or file {name}.", hint)
    if path.suffix.lower() in (".yaml", ".yml"):
        return document.read(path)
    traffic = Traffic(path)
    if path.is_dir():
        _read_folder(traffic)
    elif runner := _RUNNERS.get(path.suffix.lower()):
        raise traffic.script(1, "this is a program", f"{runner} {path}")
    elif values.is_json(path, text := read_text(path, limits.MOST_BYTES)):
        _read_json(traffic, text)
    elif re.search(r"^steps:", text, re.MULTILINE):
        raise InputError(f"{path} looks like a YAML scenario.", "End its name in .yaml.")
    elif not pasted.read(traffic, text):
        _read_prompts(traffic, text)
    return traffic.scenario()


def _read_json(traffic: Traffic, text: str) -> None:
    for line, value in values.values(traffic.path, text):
        records.read(traffic, line, value, text)


def _read_prompts(traffic: Traffic, text: str) -> None:
    """Only what cannot be anything else is taken for prompts."""

    def line_at(place: int) -> int:
        return text.count("\n", 0, place) + 1

    if found := re.search(r'(?m)^\s*\{.*"avg_ts"', text):
        raise records.llama_bench(traffic, line_at(found.end()))
    if found := _LOG.search(text):
        cause = "this is a server's log, which holds no request bodies"
        raise traffic.script(line_at(found.end()), cause)
    if found := _ADDRESS.search(text):
        cause = "this is a script, or a command that cannot be read"
        raise traffic.script(line_at(found.end()), cause)
    if re.search(r"(?m)^FROM \S+$", text) and re.search(r"(?m)^(PARAMETER|SYSTEM|TEMPLATE) ", text):
        raise InputError(f"{traffic.path} is a Modelfile.", "Give it to --model.")
    if traffic.path.suffix.lower() in values.SUFFIXES:
        _read_json(traffic, text)  # The parser names the mistake.
    if found := _BODY.search(text):
        hint = (
            "If it is a request, keep only the JSON, without the words and backticks around it."
            " If it is part of a prompt, write each prompt as a JSON string in a .jsonl file."
        )
        raise traffic.refusal(line_at(found.start()), "JSON stands among other text", hint)
    if traffic.path.suffix.lower() not in (".txt", ""):
        hint = "Plain prompts go into a .txt file, one to a line. docs/scenarios.md has the forms."
        raise InputError(f"{traffic.path} holds no request.", hint)
    for line, prompt in enumerate(text.split("\n"), 1):
        if prompt.startswith(("# ", "// ")):
            traffic.remarks.add("comment", line)
        elif prompt.strip():
            records.read(traffic, line, prompt.strip(), text)


def _read_folder(traffic: Traffic) -> None:
    """Reads what OLLAMA_DEBUG_LOG_REQUESTS writes. The route is part of each file's name."""
    folder, files = traffic.path, sorted(traffic.path.glob("*_body.json"))
    limits.check_bytes(folder, sum(file.stat().st_size for file in files))
    for file in files:
        traffic.path = file  # A refusal names the file, and not the folder.
        fitting = [one for one in ROUTES if file.stem.endswith(f"{one.replace('/', '_')}_body")]
        route = max(fitting, key=len, default=None)
        for line, body in values.values(file, read_text(file, limits.MOST_BYTES)):
            traffic.add(Sent(line, route, records.as_object(traffic, line, body)))
    traffic.path = folder
