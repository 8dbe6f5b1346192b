"""Takes home paths, names and tokens out of what is meant to be shared."""

import getpass
import json
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from regbisect.domain.journal import Journal
from regbisect.domain.metrics import METRICS
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import REMOVED, is_secret_name, mask_words
from regbisect.domain.workload import Scenario, Workload
from regbisect.scenario import built_in

_HOME = re.compile(
    r"(?i)(?:(?<![\w.])/(?:var/)?(?:home|Users)/[^/\\\s\"':,]+|\b[A-Z]:[\\/]+Users[\\/]+[^/\\\n\"':,]+)"
)
_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|AIza|npm_|pypi-)[\w-]{16,}"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?<=://)[^/@\s]+(?=@)"
    r"|(?<=\b[Bb]earer )[\w.~+/=-]{8,}"
    r"|(?<=ssh-ed25519 )[\w+/=]{20,}"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=([\w-]{3,60})("?[=:] ?["']?|(?<=key) )([^\s"'&,\]\\]{6,}))"""
)
_BODY_TERMS = ("role", "type", "images")
# Accounts and hosts of these names identify nobody, and the words are all over the logs.
_IMPERSONAL = {
    *("root", "user", "admin", "administrator", "ubuntu", "debian", "runner", "ollama", "llama"),
    *("localhost", "server", "test", "docker", "linux", "build", "model", "vllm", "main"),
}


def own_scenarios(journal: Journal) -> list[Scenario]:
    scenarios = (workload.scenario for workload in journal.of(Workload))
    return [scenario for scenario in scenarios if scenario and not scenario.builtin]


class Scrubber:
    def __init__(self, journal: Journal, *, prompts: bool) -> None:
        start, own = journal.start, own_scenarios(journal)
        configurations = [target.configuration for target in journal.targets.values()]
        environments = [os.environ, start.spec.launch.env, *(setup.env for setup in configurations)]
        environments += [setup.varied for setup in configurations]
        secrets = {
            value for env in environments for name, value in env.items() if is_secret_name(name)
        }
        for flags in (start.spec.launch.server_args, *(setup.flags for setup in configurations)):
            secrets |= {word.split("=", 1)[-1] for word in set(flags) - set(mask_words(flags))}
        # OPENAI_API_KEY=ollama is a common placeholder.
        self._secrets = sorted(secret for secret in secrets - _IMPERSONAL if len(secret) >= 6)
        places = {start.directory: ".", str(Path.home()): "~"}
        self._places = {_as_path(place): sign for place, sign in places.items() if len(place) > 3}
        self._names = {
            _as_name(name): stand_in
            for name, stand_in in _names().items()
            if len(name) > 2 and name.lower() not in _IMPERSONAL
        }
        bodies = (
            [] if prompts else [request.body for scenario in own for request in scenario.requests]
        )
        self._phrases = {phrase for text in _strings(bodies) for phrase in _phrases(text)}
        self._keeps_prompts = prompts
        self._masks: dict[str, dict[str, int]] = defaultdict(dict)
        self.text = cache(self._text)  # a journal repeats its labels in every launch

    def journal(self, journal: Journal) -> Journal:
        return Journal(map(self.shared, journal.records))

    def shared(self, value: Any, key: str = "", mark: str = "") -> Any:
        """A copy of a record or of findings. Only its free text changes."""
        if isinstance(value, Scenario) and (value.builtin or not self._keeps_prompts):
            if value.builtin:
                return value
            bare = (
                replace(request, body={"stream": not request.is_buffered})
                for request in value.requests
            )
            value = replace(value, requests=tuple(bare), description="")
        if is_dataclass(value) and not isinstance(value, type):
            texts = _text_fields(type(value)).items()
            return replace(
                value, **{name: self.shared(getattr(value, name), name, its) for name, its in texts}
            )
        if isinstance(value, dict):
            rename = self.text if key in ("targets", "configs") else lambda name: name
            return {
                rename(name): item if name in _BODY_TERMS else self.shared(item, str(name), mark)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            items = mask_words(value) if mark == "words" else value
            return type(value)(self.shared(item, key, mark) for item in items)
        if not isinstance(value, str):
            return value
        if mark == "logged":
            return self.log(value).rstrip()
        return self._mask(value) if is_secret_name(key) and mark != "words" else self.text(value)

    def _text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, self._mask(secret)) if secret in text else text
        for place, sign in self._places.items():
            text = place.sub(sign, text)
        text = _HOME.sub(lambda home: f"~{self._number('home', home[0])}", text)
        text = _TOKEN.sub(lambda token: self._mask(token[0]), text)
        for name, _, value in _ASSIGNMENT.findall(text):
            if _is_credential(name, value):
                text = text.replace(value, self._mask(value))
        for pattern, stand_in in self._names.items():
            text = pattern.sub(stand_in, text)
        return text

    def _mask(self, secret: str) -> str:
        if secret.startswith(REMOVED[:-1]):
            return secret
        number = self._number("secret", secret)
        return REMOVED if number == 1 else f"{REMOVED[:-1]}-{number}]"

    def _number(self, kind: str, value: str) -> int:
        """Distinct values stay distinct, or two targets could get one name."""
        return self._masks[kind].setdefault(value, len(self._masks[kind]) + 1)

    def log(self, text: str) -> str:
        """At debug level a server logs its prompts."""
        lines = self._without_prompts(text.splitlines(), "[a line with a prompt was removed]")
        return self._text("\n".join(lines)) + "\n"

    def _without_prompts(self, lines: list[str], stand_in: str) -> list[str]:
        def quotes(line: str) -> bool:
            words = _words(line)
            runs = (tuple(words[at : at + size]) for size in (1, 2, 3) for at in range(len(words)))
            return not self._phrases.isdisjoint(runs)

        return [stand_in if self._phrases and quotes(line) else line for line in lines]


@cache
def _text_fields(kind: type) -> dict[str, str]:
    """Each field that is not in our own vocabulary, with its mark from `domain.text`."""

    def mark(hint: Any) -> str:
        if get_origin(hint) in (Annotated, Literal):
            return "ours" if get_origin(hint) is Literal else str(get_args(hint)[1])
        return max(map(mark, get_args(hint)), default="")

    hints = get_type_hints(kind, include_extras=True)
    return {name: mark(hint) for name, hint in hints.items() if mark(hint) != "ours"}


def _as_name(name: str) -> re.Pattern[str]:
    """A host called `gpu` or `api` is that only where an address stands."""
    ours = " ".join([*METRICS, *ROUTES, *built_in(), "request", "messages", "synthetic", "cpu"])
    is_ours = name.lower() in re.findall("[a-z]+", ours)
    before = r"(?:(?<=@)|(?<=://)|(?<=host=)|(?<=hostname=))" if is_ours else "(?<![a-z0-9])"
    return re.compile(rf"(?i){before}{re.escape(name)}(?![a-z0-9])")


def _as_path(folder: str) -> re.Pattern[str]:
    spellings = "|".join(map(re.escape, (folder, json.dumps(folder)[1:-1])))
    return re.compile(rf"(?<![\w.])(?:{spellings})(?![\w-])")


def _is_credential(name: str, value: str) -> bool:
    """Ollama logs `key=general.alignment`, which is no credential."""
    opaque = re.fullmatch(r"(?=.*\d)[\w+/=-]{16,}", value) is not None
    named = name.lower() not in ("key", "token", "auth") and not value.startswith(("[", "Bearer"))
    return is_secret_name(name) and (opaque or named)


def _names() -> dict[str, str]:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(OSError, KeyError):
        names[getpass.getuser()] = "USER"
    return names


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for item in value for text in _strings(item))
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in _BODY_TERMS])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text))


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    for words in map(_words, text.splitlines()):
        yield from (tuple(words[at : at + 3]) for at in range(max(1, len(words) - 2)) if words)
