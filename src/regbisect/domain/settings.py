"""Single changes to a configuration, in the words of `--config`."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from regbisect.domain.target import Configuration
from regbisect.domain.text import Fact, words

WITHOUT = "without"


@dataclass(frozen=True)
class Setter:
    """How a fact in a server's log is set: `template` takes its value in place of {}."""

    template: Fact
    spelt: dict[Fact, Fact] = field(default_factory=dict)  # where the setting spells it otherwise
    per: Fact | None = None  # The log multiplies the value by this other fact.

    def restoring(self, fact: str, facts: Mapping[str, str]) -> tuple[str, ...]:
        """The words that give the fact the value that it has in `facts`, if any do."""
        value = self.spelt.get(facts[fact], "") if self.spelt else facts[fact].partition("/")[0]
        if value.isdigit() and (slots := facts.get(self.per or "", "")).isdigit():
            value = str(int(value) // max(1, int(slots)))
        return words(self.template.replace("{}", value)) if re.fullmatch(r"[\w.-]+", value) else ()


@dataclass(frozen=True)
class Change:
    """`value` is a flag's words with the flag itself, and None where the change removes it."""

    part: Literal["env", "options", "flags", "model_dir", "unset"]
    name: str
    value: Any

    @classmethod
    def of(cls, given: Sequence[str]) -> "Change":
        if given[0] == WITHOUT:
            return cls("unset", given[1], True)
        if given[0].startswith("-"):
            return cls("flags", given[0].partition("=")[0], tuple(given))
        name, _, value = given[0].partition("=")
        return cls("env", name, value) if name.isupper() else cls("options", name, typed(value))

    @property
    def words(self) -> tuple[str, ...]:
        if self.value is None or self.part == "unset":
            return WITHOUT, self.name
        if self.part == "flags":
            return tuple(self.value)
        text = self.value if isinstance(self.value, str) else json.dumps(self.value)
        return (f"{self.name}={text}",)


def typed(value: str) -> Any:
    with suppress(ValueError):
        return json.loads(value.lower() if value.lower() in ("true", "false") else value)
    return value


def differences(old: Configuration, new: Configuration) -> list[Change]:
    before, after = _parts(old), _parts(new)
    return [
        Change(*key, after.get(key)) for key in after | before if before.get(key) != after.get(key)
    ]


def applied(base: Configuration, changes: Iterable[Change]) -> Configuration:
    if not (changes := list(changes)):
        return base
    parts = _parts(base) | {(change.part, change.name): change.value for change in changes}
    kept = {key: value for key, value in parts.items() if value is not None}
    return replace(
        base,
        name=" ".join(filter(None, [base.name, *(word for one in changes for word in one.words)])),
        env={name: value for (part, name), value in kept.items() if part == "env"},
        options={name: value for (part, name), value in kept.items() if part == "options"},
        flags=tuple(word for (part, _), value in kept.items() if part == "flags" for word in value),
        model_dir=kept.get(("model_dir", "model_dir")),
        unset=tuple(name for part, name in kept if part == "unset"),
    )


def changes_in(given: Sequence[str]) -> list[Change]:
    """Reads back the words of several changes."""
    groups: list[list[str]] = []
    for word in given:
        opens = word == WITHOUT or re.match(r"-[^\d.]|\w+=", word)
        if groups and (groups[-1] == [WITHOUT] or not opens):
            groups[-1].append(word)
        else:
            groups.append([word])
    return [Change.of(group) for group in groups if group != [WITHOUT]]


def by_flag(flags: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each flag's words. One that is given several times has them all."""
    found: dict[str, tuple[str, ...]] = {}
    flag = ""
    for word in flags:
        flag = word.partition("=")[0] if re.match(r"-[^\d.]", word) else flag
        found[flag] = (*found.get(flag, ()), word)
    return found


def without(flags: Sequence[str], names: Collection[str]) -> list[str]:
    if not names:
        return list(flags)
    return [word for flag, own in by_flag(flags).items() if flag not in names for word in own]


def _parts(setup: Configuration) -> dict[tuple[Any, str], Any]:
    parts: dict[tuple[Any, str], Any] = {("env", name): value for name, value in setup.env.items()}
    parts |= {("options", name): value for name, value in setup.options.items()}
    parts |= {("flags", flag): own for flag, own in by_flag(setup.flags).items()}
    parts |= {("unset", name): True for name in setup.unset}
    return parts | ({("model_dir", "model_dir"): setup.model_dir} if setup.model_dir else {})
