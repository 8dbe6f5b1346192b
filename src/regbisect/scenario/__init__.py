"""From a name, a file or a folder to the requests that every target gets."""

from dataclasses import replace
from pathlib import Path

from regbisect.domain.workload import Scenario
from regbisect.errors import InputError, did_you_mean
from regbisect.files import bundled
from regbisect.scenario import document, saved

DEFAULT = "default"
SURVEY = (
    *(DEFAULT, "long-prompt", "long-decode", "repeated-prefix"),
    *("structured-output", "tools", "embeddings", "concurrency", "cold-load"),
)


def built_in() -> list[str]:
    return sorted(path.stem for path in bundled("scenarios").glob("*.yaml"))


def load(name: str) -> Scenario:
    if name in built_in():
        scenario = document.read(bundled("scenarios") / f"{name}.yaml")
        return replace(scenario, name=name, builtin=True)
    path = Path(name).expanduser()
    if not path.exists():
        nearby = [str(file) for file in path.parent.glob("*") if file.is_file()]
        hint = did_you_mean(name, built_in() + (nearby if path.suffix else []))
        raise InputError(f"There is no scenario or file {name}.", hint)
    if path.suffix.lower() in (".yaml", ".yml"):
        return document.read(path)
    return saved.read(path)
