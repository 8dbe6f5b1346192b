"""From a name, a file or a folder to the requests that every target gets."""

from dataclasses import replace
from pathlib import Path

from regbisect.domain.workload import Scenario
from regbisect.errors import InputError, did_you_mean
from regbisect.files import bundled
from regbisect.scenario import document, saved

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
    "cold-load": "loading the model",
}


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
    return saved.read(path)
