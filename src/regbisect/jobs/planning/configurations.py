"""Reads `--config`, `--vary` and `--survey`, and crosses them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from regbisect.artifacts.sources import SOURCES
from regbisect.domain.messages import Message
from regbisect.domain.routes import NUMBERS, SWITCHES
from regbisect.domain.settings import typed
from regbisect.domain.spec import SourceSpec, Spec, SweepSpec
from regbisect.domain.target import PARTS, Configuration
from regbisect.errors import InputError, did_you_mean
from regbisect.scenario import DEEP, SURVEY
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile

_MOST = 200
_PLACES = ("model_dir", *PARTS)


def of(spec: Spec) -> list[Configuration]:
    """A survey's deep work could take minutes in a launch of its own, so it needs shared ones."""
    setups = expand(spec.sweep, Path.cwd())
    if spec.sweep.survey and not spec.shares_launches:
        return [setup for setup in setups if setup.scenario not in DEEP]
    return setups


def expand(sweep: SweepSpec, directory: Path) -> list[Configuration]:
    if math.prod(map(len, _varied(sweep).values())) * max(1, len(sweep.configs)) > _MOST:
        raise InputError(f"That makes more than {_MOST} combinations.", "Name fewer values.")
    crossed = []
    for config, words in sweep.configs.items():
        settings, flags = _split(words)
        setup = Configuration(config, config, flags=flags)
        for name, value in settings:
            setup = _with(setup, name, value, directory)
        crossed.append(setup)
    crossed = crossed or [Configuration()]
    for name, values in _varied(sweep).items():
        crossed = [
            replace(
                _with(base, name, value, directory),
                name=f"{base.name or ''} {name}={value}".lstrip(),
                varied=base.varied | {name: value},
            )
            for base in crossed
            for value in values
        ]
    return crossed


def check(sweep: SweepSpec, profile: Profile) -> None:
    own = [setting for words in sweep.configs.values() for setting in _split(words)[0]]
    fixed = {name.split(".")[-1] for name, _ in own} | ({"scenario"} if sweep.survey else set())
    for name in sweep.vary:
        if name.split(".")[-1] in fixed:
            raise InputError(f"--vary sets {name} a second time.", "Set it in one place.")
    for name, value in own:
        _check_setting(name, value, profile)
    for name, values in _varied(sweep).items():
        for value in values:
            _check_setting(name, value, profile)


def first_server(sweep: SweepSpec) -> str | None:
    """Where every configuration names a server, the first becomes the job's own."""
    servers = [setup.server for setup in expand(sweep, Path.cwd())]
    return servers[0] if all(servers) else None


def names_servers(sweep: SweepSpec) -> bool:
    return any(setup.server for setup in expand(sweep, Path.cwd()))


def sources_for(setup: Configuration, spec: SourceSpec) -> SourceSpec:
    if setup.version:
        spec = replace(spec, versions=setup.version, since=None)
    if not (spec.versions or spec.since):
        hint = "Give it version=, or give --versions."
        raise InputError(f"The configuration {setup.name} has no version.", hint)
    if setup.source and setup.source != "git":
        spec = replace(spec, repo=None, build=None, build_args=())
    return replace(spec, source=setup.source or spec.source)


def dropped(sweep: SweepSpec) -> Iterator[Message]:
    for name, kept in _varied(sweep).items():
        if len(kept) < len(sweep.vary.get(name, ())):
            yield Message("value_dropped", (name,))


def _varied(sweep: SweepSpec) -> dict[str, list[str]]:
    listed = ({"scenario": tuple(SURVEY)} if sweep.survey else {}) | sweep.vary
    return {name: [*dict.fromkeys(filter(None, values))] for name, values in listed.items()}


def _split(words: Sequence[str]) -> tuple[list[tuple[str, str]], tuple[str, ...]]:
    """Returns the leading settings, and the flags after them."""
    settings = [word.partition("=") for word in takewhile(lambda word: word[:1] != "-", words)]
    for name, equals, _ in settings:
        if not (name and equals):
            raise InputError(
                f"--config cannot read {name or equals}: it is neither NAME=VALUE nor a flag.",
                "Write it like --config 'fast=OLLAMA_NUM_PARALLEL=2 num_ctx=8192 --flag value'.",
            )
    return [(name, value) for name, _, value in settings], tuple(words[len(settings) :])


def _is_variable(name: str) -> bool:
    return name.startswith("env.") or name.isupper()


def _with(base: Configuration, name: str, value: str, directory: Path) -> Configuration:
    if name == "server" and value not in profiles.built_in() and (directory / value).is_file():
        value = str(directory / value)
    if name in PARTS:
        part: dict[str, Any] = {PARTS[name]: value}
        return replace(base, **part)
    if name == "model_dir":
        return replace(base, model_dir=str(directory / Path(value).expanduser()))
    if _is_variable(name):
        return replace(base, env=base.env | {name.removeprefix("env."): value})
    return replace(base, options=base.options | {name.removeprefix("option."): typed(value)})


def _check_setting(name: str, value: str, profile: Profile) -> None:
    known = (*NUMBERS, *SWITCHES, *_PLACES, *profile.options)
    if not (name in known or _is_variable(name) or name.startswith("option.")):
        hint = did_you_mean(name, known)
        raise InputError(f"There is no option {name}.", f"{hint} option.{name} sends it anyway.")
    if name == "option.model":
        hint = "Write model= in its place, which loads another file on each side."
        raise InputError("option.model would compare one model with itself.", hint)
    if name in PARTS and not value:
        raise InputError(f"{name}= names nothing.", "Give it a value, or leave it out.")
    if name == "from" and value not in ("auto", *SOURCES):
        raise InputError(f"There is no source {value}.", did_you_mean(value, SOURCES))
    if name == "server":
        profiles.load(value)
    if name == "model_dir" and not Path(value).expanduser().is_dir():
        raise InputError(f"There is no folder {value}.", "The model is copied into it.")
    if name in SWITCHES and not isinstance(typed(value), bool):
        raise InputError(f"{name} cannot be {value}.", "Write true or false.")
    if name in NUMBERS and type(typed(value)) not in (int, float):
        raise InputError(f"{name} cannot be {value}.", "Write each number out, as in 2048,4096.")
