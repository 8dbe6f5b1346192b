"""Puts options on commands. An option that is not given is None, False or empty."""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from regbisect.artifacts.sources import SOURCES
from regbisect.domain import typed_in
from regbisect.domain.options import OPTIONS, Option
from regbisect.domain.spec import Privacy

F = TypeVar("F", bound=Callable[..., Any])
_CHOICES = {
    "source": ["auto", *(name for name in SOURCES if name != "local")],
    "only": ["functions", "kernels", "hunks", "requests"],
}
_ONCE = ("model", "server", "scenario")


def _once(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        hint = f"To compare two, write --vary {option.name}=A,B."
        raise click.UsageError(f"{option.opts[0]} is given twice. {hint}")
    return next(iter(values), None)


def _for_click(option: Option) -> Callable[[Any], Any]:
    flag = f"--{option.flag}"
    if not option.metavar:
        name = f"no_{option.name}" if option.flag.startswith("no-") else option.name
        return click.option(flag, name, is_flag=True, help=option.help)
    if option.name in _ONCE:
        return click.option(
            flag, metavar=option.metavar, multiple=True, callback=_once, help=option.help
        )
    choices = _CHOICES.get(option.name)
    return click.option(
        flag,
        option.name,
        type=click.Choice(choices) if choices else option.parse,
        metavar=None if choices else option.metavar,
        multiple=option.multiple,
        help=option.help,
    )


_ONE_VERSION = replace(
    OPTIONS["versions"], metavar="VERSION|FILE", help="One release or local binary."
)
_BY_FLAG: dict[str, Callable[[Any], Any]] = {
    **{option.flag: _for_click(option) for option in OPTIONS.values()},
    "version": _for_click(_ONE_VERSION),
    # The options below hold for one call, and are no part of a job.
    "deadline": click.option(
        "--deadline",
        type=typed_in.seconds,
        metavar="T",
        expose_value=False,
        callback=lambda context, _, seconds: context.meta.update(deadline=seconds),
        help="Stop the whole job after this long, and report what is known.",
    ),
    "trust": click.option(
        "--trust", is_flag=True, help="Run the commands and settings that someone else stored."
    ),
    "out": click.option("--out", type=click.Path(), metavar="DIR", help="The results folder."),
    "json": click.option(
        "--json", "as_json", is_flag=True, help="Print result.json alone on stdout."
    ),
}
_MEASURING = (
    "server server-args scenario model metric request env build build-args binary command"
    " higher-is-better better url unload beside-server"
    " margin max-rounds max-time timeout build-timeout toolchain seed cluster"
)


def named(flags: str) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for flag in reversed(flags.split()):
            function = _BY_FLAG[flag](function)
        return function

    return apply


measuring: Callable[[Any], Any] = named(_MEASURING)
job: Callable[[Any], Any] = named(
    f"versions since repo from package image vary config {_MEASURING}"
    " deadline out answers check with-prompts no-prompts json"
)
one_server: Callable[[Any], Any] = named(
    "version from image package server server-args model env timeout"
)


def path(name: str | None) -> Path | None:
    return Path(name).expanduser() if name else None


def privacy(options: dict[str, Any]) -> Privacy | None:
    if options.get("with_prompts") and options.get("no_prompts"):
        raise click.UsageError("Give --with-prompts or --no-prompts, and not both.")
    if options.get("no_prompts"):
        return "strict"
    return "open" if options.get("with_prompts") else None


def given(options: dict[str, Any], *, repo_beside_source: bool = False) -> dict[str, Any]:
    """Returns what the user chose, under the names that a `Spec` has."""
    chosen = {
        name: value
        for name, value in options.items()
        if not (value is None or value is False or value == ())
    }
    privacy(chosen)  # This call refuses the two switches together.
    for name in ("prompts", "revert_proof", "builds"):
        if chosen.pop(f"no_{name}", False):
            chosen[name] = False
    for name in {"env", "vary", "configs", "better"} & chosen.keys():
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
    for name, value in chosen.items():
        if name in OPTIONS and OPTIONS[name].is_path:
            chosen[name] = _absolute(name, value)
    builds = "repo" in chosen and not repo_beside_source
    if "package" in chosen and not builds:
        chosen.setdefault("source", "pypi")
    _refuse_conflicts(chosen, builds=builds)
    return {"seed": random.getrandbits(16)} | chosen


def _absolute(option: str, value: str) -> str:
    """A value stays as it is if it names something built in, or nothing on this disk."""
    from regbisect import scenario
    from regbisect.servers import profile

    built_in = {
        "scenario": scenario.built_in(),
        "server": profile.built_in(),
        "model": ["synthetic"],
    }
    file = Path(value).expanduser()
    exists = file.is_file() if option == "model" else file.exists()
    if value in built_in.get(option, ()) or not exists:
        return value
    return str(file.resolve() if option == "repo" else file.absolute())


def _refuse_conflicts(chosen: dict[str, Any], *, builds: bool) -> None:
    source = chosen.get("source", "auto")
    if "since" in chosen and ("good" in chosen or re.search(r",|\.\.", chosen.get("versions", ""))):
        raise click.UsageError(
            "--since is the old end, so name at most one version, as the new end."
        )
    if builds and source not in ("auto", "git", "docker"):
        raise click.UsageError(f"--repo builds from source, so leave out --from {source}.")
    if "package" in chosen and (builds or source not in ("auto", "pypi")):
        raise click.UsageError("--package goes with --from pypi.")
    if "build_args" in chosen and "build" in chosen:
        raise click.UsageError("--build replaces the recipe, so put --build-args into it.")
    if "image" in chosen and source not in ("auto", "docker"):
        raise click.UsageError("--image goes with --from docker.")
    if "survey" in chosen and "scenario" in chosen:
        raise click.UsageError("--survey brings its own scenarios, so leave out --scenario.")
