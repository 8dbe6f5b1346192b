"""Reads `--vary` and `--survey`."""

import itertools
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from regbisect import scenario
from regbisect.domain.settings import Settings
from regbisect.domain.workload import Variant
from regbisect.errors import InputError, did_you_mean

_MOST = 200
_EXAMPLE = "Write --vary num_batch=64,512, env.NAME=0,1, model_dir=/a,/b or scenario=a,b."
# Servers ignore an option that they don't know, so a misspelt one would vary nothing.
_OPTIONS = (
    *("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "num_keep", "seed"),
    *("num_predict", "top_k", "top_p", "min_p", "typical_p", "temperature", "repeat_last_n"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)


def variants(settings: Settings) -> list[Variant]:
    survey = [f"scenario={','.join(scenario.SURVEY)}"] if settings.survey else []
    axes = [_axis(each) for each in (*survey, *settings.vary)]
    if len({axis[0][0] for axis in axes}) < len(axes):
        raise InputError("--vary names one thing twice.", "Give all its values in one list.")
    if math.prod(map(len, axes)) > _MOST:
        raise InputError(f"--vary makes more than {_MOST} combinations.", "Name fewer values.")
    found = []
    for combination in itertools.product(*axes):
        variant = Variant(tuple(f"{name}={value}" for name, value in combination))
        for name, value in combination:
            variant = _with(variant, name, value)
        found.append(variant)
    return found


def _axis(text: str) -> list[tuple[str, str]]:
    name, _, listed = (part.strip() for part in text.partition("="))
    values = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    if not (name and values):
        raise InputError(f"Cannot read --vary {text}.", _EXAMPLE)
    return [(name, value) for value in values]


def _with(variant: Variant, name: str, value: str) -> Variant:
    if name == "scenario":
        return replace(variant, scenario=value)
    if name == "model_dir":
        if not (folder := Path(value).expanduser()).is_dir():
            raise InputError(f"There is no folder {value}.", "The model is copied into it.")
        return replace(variant, model_dir=str(folder.absolute()))
    if name.startswith("env.") or name.isupper():
        return replace(variant, env=variant.env | {name.removeprefix("env."): value})
    if name not in _OPTIONS and not name.startswith("option."):
        hint = did_you_mean(name, (*_OPTIONS, "model_dir", "scenario"))
        raise InputError(f"--vary does not know {name}.", f"{hint} option.{name} sends it anyway.")
    return replace(variant, options=variant.options | {name.removeprefix("option."): _typed(value)})


def _typed(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value
