"""Takes home paths, names and tokens out of what is meant to be shared."""

import getpass
import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from regbisect.domain.secrets import REMOVED, is_secret_name
from regbisect.domain.workload import Scenario, Workload
from regbisect.journal import Journal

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
# Accounts and hosts of these names identify nobody, and the words are all over the logs.
_IMPERSONAL = {
    *("root", "user", "admin", "administrator", "ubuntu", "debian", "runner", "ollama", "llama"),
    *("localhost", "server", "test", "docker", "linux", "build", "model", "vllm", "main"),
}


def own_scenarios(journal: Journal) -> list[Scenario]:
    scenarios = (each.scenario for each in journal.of(Workload))
    return [each for each in scenarios if each and not each.builtin]


class Scrubber:
    def __init__(self, journal: Journal, *, prompts: bool) -> None:
        self.keeps_prompts = prompts
        variables = [*os.environ.items(), *journal.start.settings.env.items()]
        secrets = {value for name, value in variables if is_secret_name(name) and len(value) >= 6}
        self._secrets = secrets - _IMPERSONAL  # OPENAI_API_KEY=ollama is a common placeholder
        places = {journal.start.directory: ".", str(Path.home()): "~"}
        self._places = {_as_path(place): sign for place, sign in places.items() if len(place) > 3}
        self._names = {
            re.compile(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])"): stand_in
            for name, stand_in in _names().items()
            if len(name) > 2 and name.lower() not in _IMPERSONAL
        }
        own = own_scenarios(journal)
        bodies = [] if prompts else [step.body for scenario in own for step in scenario.steps]
        self._phrases = {phrase for text in _strings(bodies) for phrase in _phrases(text)}
        self.text = cache(self._text)  # a journal repeats its labels in every launch

    def _text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REMOVED)
        for place, sign in self._places.items():
            text = place.sub(sign, text)
        text = _TOKEN.sub(REMOVED, _HOME.sub("~", text))
        for name, _, value in _ASSIGNMENT.findall(text):
            if _is_credential(name, value):
                text = text.replace(value, REMOVED)
        for pattern, stand_in in self._names.items():
            text = pattern.sub(stand_in, text)
        return text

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
        yield from (text for each in value for text in _strings(each))
    elif isinstance(value, dict):
        yield from _strings(
            [each for key, each in value.items() if key not in ("role", "type", "images")]
        )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text))


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    for words in map(_words, text.splitlines()):
        yield from (tuple(words[at : at + 3]) for at in range(max(1, len(words) - 2)) if words)
