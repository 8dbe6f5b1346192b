"""Makes the copy of a job that is meant to be shared. What a field may show goes by its type."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from regbisect.domain.journal import Journal, Obtained, Start
from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.result import Result, WarningInfo
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import is_harmless, is_secret_name
from regbisect.domain.spec import LaunchSpec
from regbisect.domain.target import Target
from regbisect.domain.text import printable
from regbisect.domain.workload import Request, Scenario, Workload
from regbisect.report import known_lines
from regbisect.report.masks import Masks
from regbisect.report.patterns import IMPERSONAL, Patterns
from regbisect.servers import profile as profiles

_BODY_TERMS = ("role", "type", "images")


def own_scenarios(journal: Journal) -> list[Scenario]:
    workloads = (*journal.of(Workload), *journal.start.inherited)
    return [one.scenario for one in workloads if one.scenario and not one.scenario.builtin]


class Scrubber:
    def __init__(self, journal: Journal, *, prompts: bool) -> None:
        start, name = journal.start, journal.start.server.name
        profile = profiles.load(name if name in profiles.built_in() else profiles.DEFAULT)
        self.masks = Masks(profile.is_setting, prompts=prompts)
        self.patterns = Patterns(start.directory, self.masks)
        self._keeps_prompts = prompts
        self._logs: dict[str, int] = {}
        bodies = (
            [] if prompts else [one.body for own in own_scenarios(journal) for one in own.requests]
        )
        self._phrases = {phrase for text in _strings(bodies) for phrase in _phrases(text)}
        for variable, value in os.environ.items():
            # OPENAI_API_KEY=ollama is a common placeholder.
            if is_secret_name(variable) and len(value) >= 6 and value not in IMPERSONAL:
                self.masks.watch_for(value)
        for setup in start.earlier.setups if start.earlier else ():
            for varied in re.findall(r"(\S+?)=(.*?)(?= \S+=|$)", setup.variant or ""):
                self.masks.setting(*varied)
        # A first pass learns the masked values, so that the second finds them in any text.
        self.text: Callable[[str], str] = str
        self.shared([start, *journal.of(Target), *journal.of(Obtained)])
        self.text = cache(self._text)  # a journal repeats its labels in every launch

    def journal(self, journal: Journal) -> Journal:
        return Journal(map(self.shared, journal.records))

    def shared(self, value: Any, key: str = "", mark: str = "") -> Any:
        """A copy of a record or of findings."""
        if mark == "settings":
            return {
                name: self.shared(self.masks.setting(name, item)) for name, item in value.items()
            }
        if isinstance(value, Scenario) and value.builtin:
            return self._with_public_prompts(value)
        if is_dataclass(value := self._without_private_parts(value)) and not isinstance(
            value, type
        ):
            texts = _text_fields(type(value)).items()
            return replace(
                value, **{name: self.shared(getattr(value, name), name, its) for name, its in texts}
            )
        if isinstance(value, dict):
            rename = self.text if key in ("targets", "configs", "other_models", "machines") else str
            return {
                rename(name) if isinstance(name, str) else name: item
                if name in _BODY_TERMS
                else self.shared(item, str(name), mark)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            items = (
                self.masks.words(value)
                if mark == "words" and value and isinstance(value[0], str)
                else value
            )
            return type(value)(self.shared(item, key, mark) for item in items)
        if not isinstance(value, str):
            return value
        match mark:
            case "logged" if not self._keeps_prompts:
                first, _, rest = known_lines.reduced_error(value).partition("\n")
                return self.text("\n".join([first, *self._unquoted(rest.splitlines())]))
            case "shell":
                return self.text(self.masks.shell(value))
            case "code":
                return self.patterns.without_tokens(self.masks.in_text(value))
            case "log name":
                return self.log_name(value)
        return (
            self.masks.mask(value) if is_secret_name(key) and mark != "words" else self.text(value)
        )

    def log(self, text: str) -> str:
        text = printable(text)  # colours would hide a name from its value
        lines = (
            text.splitlines() if self._keeps_prompts else self._unquoted(known_lines.reduced(text))
        )
        return self._text("\n".join(lines)) + "\n"

    def log_name(self, name: str) -> str:
        """It holds its target's label, which stays only if it is a version or a commit."""
        prefix, _, label = name.removesuffix(".log").partition("-")
        if re.fullmatch(r"[\d.]+(rc\d+)?|[\da-f]{10}", label):
            return name
        return f"{prefix}-{self._logs.setdefault(label, len(self._logs) + 1)}.log"

    def _with_public_prompts(self, scenario: Scenario) -> Scenario:
        """The names in it can still be the user's."""
        bare = replace(scenario, builtin=False, requests=())
        requests = (
            replace(self.shared(replace(one, body={})), body=one.body) for one in scenario.requests
        )
        shown: Scenario = self.shared(bare)
        return replace(
            shown, builtin=True, description=scenario.description, requests=tuple(requests)
        )

    def _without_private_parts(self, value: Any) -> Any:
        match value:
            case Request(path=path) if path not in ROUTES:
                return replace(value, path=self.text(path))
            case LaunchSpec(cluster=str(address)):
                return replace(value, cluster=self.masks.setting("--cluster", address))
            case Start(profile=dict(own)):
                start = self.masks.words(own["start"], paths=True)
                env = {
                    name: self.masks.words([f"{name}={text}"], paths=True)[0].removeprefix(
                        f"{name}="
                    )
                    for name, text in own.get("env", {}).items()
                }
                build = {"build": self.masks.shell(own["build"])} if own.get("build") else {}
                return replace(value, profile=own | {"start": [*start], "env": env} | build)
            case Result():  # its command is written anew, from the shared journal
                return replace(value, command=())
            case _ if self._keeps_prompts:
                return value
            case Scenario():
                bare = (
                    replace(one, body={"stream": not one.is_buffered}) for one in value.requests
                )
                return replace(value, requests=tuple(bare), description="")
            case WarningInfo(code="launch_failed" | "finish_reasons"):
                return replace(value, message=value.message.partition(": ")[0] + ".")
            case Timing(finish=str(finish)) if not is_harmless("", finish, known=True):
                return replace(value, finish="other")
            case Outcome():
                return replace(
                    value,
                    facts={
                        name: "".join(self._unquoted([fact])) for name, fact in value.facts.items()
                    },
                )
        return value

    def _text(self, text: str) -> str:
        return self.patterns.scrub(self.masks.in_text(text))

    def _unquoted(self, lines: list[str]) -> list[str]:
        """A prompt may itself hold lines of a log."""

        def quotes(line: str) -> bool:
            words = _words(line)
            runs = (tuple(words[at : at + size]) for size in (1, 2, 3) for at in range(len(words)))
            return not self._phrases.isdisjoint(runs)

        return ["[left out]" if self._phrases and quotes(line) else line for line in lines]


@cache
def _text_fields(kind: type) -> dict[str, str]:
    """Each field that is not in our own vocabulary, with its mark from `domain.text`."""

    def mark(hint: Any) -> str:
        if get_origin(hint) in (Annotated, Literal):
            return "ours" if get_origin(hint) is Literal else str(get_args(hint)[1])
        return max(map(mark, get_args(hint)), default="")

    hints = get_type_hints(kind, include_extras=True)
    return {name: mark(hint) for name, hint in hints.items() if mark(hint) != "ours"}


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
