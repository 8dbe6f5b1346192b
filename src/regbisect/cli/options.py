"""The options that `run`, `bisect` and `judge` share. One that is not given is None or empty."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from regbisect.artifacts.sources import SOURCES
from regbisect.domain.spec import MOST_ROUNDS, MOST_SECONDS, PATH_OPTIONS
from regbisect.domain.text import words

F = TypeVar("F", bound=Callable[..., Any])
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"


def seconds(text: str) -> float:
    parts = re.findall(rf"{_NUMBER} *(min|[smh]?) *", text.strip().lower())
    total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if (
        "".join(map("".join, parts)) != text.lower().replace(" ", "")
        or (len(parts) > 1 and not all(unit for _, unit in parts))
        or not 0 < total < MOST_SECONDS
    ):
        raise ValueError(f"{text} is not a time. Write it like 90s, 20m or 1h30m.")
    return total


def share(text: str) -> float:
    """5%, 5 and 0.05 all mean five percent."""
    match = re.fullmatch(rf"{_NUMBER} *(%?)", text.strip())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{text} is not a margin. Write it like 5%.")
    number = float(match[1])
    return number / 100 if match[2] or number >= 1 else number


def day(text: str) -> str:
    from datetime import date

    if not (match := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", text.strip())):
        raise ValueError(f"{text} is not a date. Write it like 2026-03-01.")
    if (given := date(int(match[1]), int(match[2]), int(match[3] or 1))) > date.today():
        raise ValueError(f"{text} lies in the future.")
    return str(given)


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"\w+", name)):
        raise ValueError(f"{name} is not NAME=VALUE.")
    return name, value


def varied(text: str) -> tuple[str, tuple[str, ...]]:
    name, _, listed = text.partition("=")
    if not (name.strip() and listed.strip(", ")):
        raise ValueError(f"{text} lists no value. Write num_batch=64,512 or env.NAME=0,1.")
    return name.strip(), tuple(map(str.strip, listed.split(",")))


def config(text: str) -> tuple[str, tuple[str, ...]]:
    name, equals, rest = text.partition("=")
    if not equals or not re.fullmatch(r"\w[\w .+-]*", name.strip()):
        raise ValueError(f"{text} is not NAME=WORDS. Write it like 'four=-np 4'.")
    return name.strip(), words(rest)


option = click.option
_SOURCES = click.Choice(["auto", *(name for name in SOURCES if name != "local")])
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "versions": option(
        "--versions", metavar="A..B|A,B,C", help="Releases, revisions or local binaries."
    ),
    "version": option("--versions", metavar="VERSION|FILE", help="One release or local binary."),
    "since": option(
        "--since",
        type=day,
        metavar="DATE",
        help="From the release that was the newest on that day.",
    ),
    "good": option("--good", metavar="REV", help="The old end."),
    "bad": option("--bad", metavar="REV", help="The new end."),
    "no-revert-proof": option(
        "--no-revert-proof", is_flag=True, help="Don't build the culprit's revert."
    ),
    "path": option(
        "--path", "paths", metavar="PATH", multiple=True, help="Suspect commits here first."
    ),
    "dependency": option(
        "--dependency",
        "dependencies",
        metavar="[NAME=]PATH",
        multiple=True,
        help="A clone of a pinned dependency, to search its history.",
    ),
    "cluster": option(
        "--cluster",
        metavar="ADDRESS",
        help="Build and measure on the workers of this Dask scheduler.",
    ),
    "repo": option(
        "--repo", metavar="PATH|URL", help="Build the versions from this git repository."
    ),
    "from": option("--from", "source", type=_SOURCES, help="Where versions come from (auto)."),
    "package": option("--package", metavar="NAME", help="The Python package, for --from pypi."),
    "image": option("--image", metavar="NAME", help="The image repository, for --from docker."),
    "vary": option(
        "--vary", type=varied, metavar="NAME=A,B", multiple=True, help="An option or env.NAME."
    ),
    "config": option(
        "--config",
        "configs",
        type=config,
        metavar="'NAME=WORDS'",
        multiple=True,
        help="A set-up to compare: VARIABLE=x option=y, then server flags.",
    ),
    "server": option(
        "--server",
        metavar="NAME|FILE",
        help="ollama (default), llama.cpp, vllm, transformers or a profile.",
    ),
    "server-args": option(
        "--server-args", type=words, metavar="'FLAGS'", help="Added to the start command."
    ),
    "scenario": option(
        "--scenario", metavar="NAME|FILE", help="What to replay. See `regbisect scenarios`."
    ),
    "model": option(
        "--model", metavar="NAME|FILE", help="Default: your newest model, or `synthetic`."
    ),
    "metric": option(
        "--metric", "metrics", metavar="NAME", multiple=True, help="A metric that decides."
    ),
    "request": option("--request", metavar="LABEL", help="Judge this request alone."),
    "env": option(
        "--env", type=variable, metavar="NAME=VALUE", multiple=True, help="For the server."
    ),
    "build": option("--build", metavar="CMD", help="Build a commit with this, not by detection."),
    "build-args": option(
        "--build-args",
        type=words,
        metavar="'FLAGS'",
        help="For the recipe, such as -DGGML_CUDA=ON.",
    ),
    "binary": option("--binary", metavar="PATH", help="The server that a build leaves."),
    "command": option(
        "--command", metavar="CMD", help="Measure the number that this prints, not a server."
    ),
    "higher-is-better": option(
        "--higher-is-better", is_flag=True, help="For the numbers of --command."
    ),
    "margin": option(
        "--margin", type=share, metavar="P", help="The smallest change that matters (5%)."
    ),
    "max-rounds": option(
        "--max-rounds", type=click.IntRange(1, MOST_ROUNDS), metavar="N", help="For one comparison."
    ),
    "max-time": option(
        "--max-time", type=seconds, metavar="T", help="For one comparison, such as 20m."
    ),
    "timeout": option(
        "--timeout", type=seconds, metavar="T", help="For start-up and each request (5m)."
    ),
    "build-timeout": option(
        "--build-timeout", type=seconds, metavar="T", help="For one build (2h)."
    ),
    "seed": option("--seed", type=int, metavar="N", help="Fixes the order of launches."),
    "out": option("--out", type=click.Path(), metavar="DIR", help="The results folder."),
    "check": option(
        "--check", is_flag=True, help="Exit 1 if worse or untestable, 3 if inconclusive."
    ),
    "no-prompts": option(
        "--no-prompts", is_flag=True, help="Leave your own prompts out of the reports."
    ),
    "json": option("--json", "as_json", is_flag=True, help="Print result.json alone on stdout."),
}
_MEASURING = (
    "server server-args scenario model metric request env build build-args binary command"
    " higher-is-better margin max-rounds max-time timeout build-timeout seed cluster"
)


def named(names: str) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for name in reversed(names.split()):
            function = _OPTIONS[name](function)
        return function

    return apply


measuring: Callable[[Any], Any] = named(_MEASURING)
job: Callable[[Any], Any] = named(
    f"versions since repo from package image vary config {_MEASURING} out check no-prompts json"
)
one_server: Callable[[Any], Any] = named(
    "version from image package server server-args model env timeout"
)


def given(options: dict[str, Any], *, repo_beside_source: bool = False) -> dict[str, Any]:
    """What the user chose, under the names that a `Spec` has."""
    from pathlib import Path

    from regbisect import scenario
    from regbisect.servers import profile

    chosen = {
        name: value
        for name, value in options.items()
        if not (value is None or value is False or value == ())
    }
    for name in ("prompts", "revert_proof"):
        if chosen.pop(f"no_{name}", False):
            chosen[name] = False
    for name in {"env", "vary", "configs"} & chosen.keys():
        pairs, chosen[name] = chosen[name], dict(chosen[name])
        if name != "env" and len(pairs) > len(chosen[name]):
            raise click.UsageError(f"--{name.rstrip('s')} names one thing twice.")
    if "dependencies" in chosen:
        named = (text.rpartition("=") for text in chosen["dependencies"])
        chosen["dependencies"] = tuple(
            name + equals + (place if ":/" in place else str(Path(place).expanduser().absolute()))
            for name, equals, place in named
        )
    if "metrics" in chosen:
        chosen["metrics"] = tuple(
            name.strip() for listed in chosen["metrics"] for name in listed.split(",")
        )
    built_in = {
        "scenario": scenario.built_in(),
        "server": profile.built_in(),
        "model": ["synthetic"],
    }
    for name in set(PATH_OPTIONS) & chosen.keys():
        path = Path(chosen[name]).expanduser()
        if chosen[name] not in built_in.get(name, ()) and (
            path.is_file() if name == "model" else path.exists()
        ):
            chosen[name] = str(path.resolve() if name == "repo" else path.absolute())
    if "since" in chosen and ("good" in chosen or re.search(r",|\.\.", chosen.get("versions", ""))):
        raise click.UsageError(
            "--since is the old end, so name at most one version, as the new end."
        )
    builds = "repo" in chosen and not repo_beside_source
    if builds and chosen.get("source", "git") not in ("auto", "git", "docker"):
        raise click.UsageError(
            f"--repo builds from source, so leave out --from {chosen['source']}."
        )
    if "package" in chosen and (
        builds or chosen.setdefault("source", "pypi") not in ("auto", "pypi")
    ):
        raise click.UsageError("--package goes with --from pypi.")
    if "build_args" in chosen and "build" in chosen:
        raise click.UsageError("--build replaces the recipe, so put --build-args into it.")
    if "image" in chosen and chosen.get("source", "auto") not in ("auto", "docker"):
        raise click.UsageError("--image goes with --from docker.")
    if "survey" in chosen and "scenario" in chosen:
        raise click.UsageError("--survey brings its own scenarios, so leave out --scenario.")
    return {"seed": int.from_bytes(os.urandom(2))} | chosen
