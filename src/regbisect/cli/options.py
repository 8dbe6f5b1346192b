"""The options that `run`, `bisect` and `judge` share. One that is not given is None or empty."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"


def seconds(text: str) -> float:
    parts = re.findall(rf"{_NUMBER} *(min|[smh]?) *", text.strip().lower())
    total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text.lower().replace(" ", "") or not 0 < total < 1e8:
        raise ValueError(f"{text} is not a time. Write it like 90s, 20m or 1h30m.")
    return total


def share(text: str) -> float:
    """5%, 5 and 0.05 all mean five percent."""
    match = re.fullmatch(rf"{_NUMBER} *(%?)", text.strip())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{text} is not a margin. Write it like 5%.")
    number = float(match[1])
    return number / 100 if match[2] or number >= 1 else number


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"\w+", name)):
        raise ValueError(f"{name} is not NAME=VALUE.")
    return name, value


def _all_of(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


option = click.option
_SOURCES = click.Choice(["auto", "docker", "release", "conda", "git"])
no_prompts = option("--no-prompts", is_flag=True, help="Leave your own prompts out of the reports.")
as_json = option("--json", "as_json", is_flag=True, help="Print result.json alone on stdout.")

measuring: Callable[[Any], Any] = _all_of(
    option("--server", metavar="NAME|FILE", help="ollama (default), llama.cpp, vllm or a profile."),
    option("--scenario", metavar="NAME|FILE", help="What to replay. See `regbisect scenarios`."),
    option("--model", metavar="NAME|FILE", help="Default: your newest model, or `synthetic`."),
    option("--metric", "metrics", metavar="NAME", multiple=True, help="A metric that decides."),
    option("--request", metavar="LABEL", help="Judge this request alone."),
    option("--env", type=variable, metavar="NAME=VALUE", multiple=True, help="For the server."),
    option("--build", metavar="CMD", help="Build a commit with this, not by detection."),
    option("--binary", metavar="PATH", help="The server that a build leaves."),
    option("--command", metavar="CMD", help="Measure the number that this prints, not a server."),
    option("--higher-is-better", is_flag=True, help="For the numbers of --command."),
    option("--margin", type=share, metavar="P", help="The smallest change that matters (5%)."),
    option("--max-rounds", type=click.IntRange(1, 2000), metavar="N", help="For one comparison."),
    option("--max-time", type=seconds, metavar="T", help="For one comparison, such as 20m."),
    option("--timeout", type=seconds, metavar="T", help="For start-up and each request (5m)."),
    option("--build-timeout", type=seconds, metavar="T", help="For one build (2h)."),
    option("--seed", type=int, metavar="N", help="Fixes the order of launches."),
)
job: Callable[[Any], Any] = _all_of(
    option("--versions", metavar="A..B|A,B,C", help="Releases, revisions or local binaries."),
    option("--repo", metavar="PATH|URL", help="Build the versions from this git repository."),
    option("--from", "source", type=_SOURCES, help="Where versions come from (auto)."),
    option("--image", metavar="NAME", help="The image repository, for --from docker."),
    option("--vary", metavar="NAME=A,B", multiple=True, help="An option, env.NAME or model_dir."),
    measuring,
    option("--out", type=click.Path(), metavar="DIR", help="The results folder."),
    option("--check", is_flag=True, help="Exit 1 if worse or untestable, 3 if inconclusive."),
    no_prompts,
    as_json,
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """What the user chose, under the names of the settings."""
    from pathlib import Path

    from regbisect import scenario
    from regbisect.domain.settings import PATH_SETTINGS
    from regbisect.servers import profile

    chosen = {
        name: value
        for name, value in options.items()
        if not (value is None or value is False or value == ())
    }
    for name in ("prompts", "revert_proof"):
        if chosen.pop(f"no_{name}", False):
            chosen[name] = False
    if "env" in chosen:
        chosen["env"] = dict(chosen["env"])
    if "metrics" in chosen:
        chosen["metrics"] = tuple(
            name.strip() for each in chosen["metrics"] for name in each.split(",")
        )
    built_in = {
        "scenario": scenario.built_in(),
        "server": profile.built_in(),
        "model": ["synthetic"],
    }
    for name in PATH_SETTINGS & chosen.keys():
        path = Path(chosen[name]).expanduser()
        if chosen[name] not in built_in.get(name, ()) and path.exists():
            chosen[name] = str(path.resolve() if name == "repo" else path.absolute())
    if "repo" in chosen and chosen.get("source") in ("conda", "release"):
        raise click.UsageError(
            f"--repo builds from source, so leave out --from {chosen['source']}."
        )
    if "image" in chosen and chosen.get("source") in ("conda", "release", "git"):
        raise click.UsageError("--image goes with --from docker.")
    if "survey" in chosen and "scenario" in chosen:
        raise click.UsageError("--survey brings its own scenarios, so leave out --scenario.")
    return {"seed": int.from_bytes(os.urandom(2))} | chosen
