"""Settings that may undo a slowdown, from what two versions say of themselves."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from regbisect.domain.secrets import is_harmless, is_secret_name
from regbisect.servers.profile import Profile, matches

Words = tuple[str, ...]
_MOST = 16
_OPPOSITE = {"true": "false", "on": "off", "0": "1", "enabled": "disabled"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}
_NOT_TUNING = re.compile(
    r"(?i)(?<![a-z])(host|port|path|dirs?|directory|files?|fname|urls?|address|origins?|proxy|remotes?|cloud"
    r"|logs?|logging|debug|verbose|verbosity|colou?r|help|version|usage|list|print|exit|rpc|ssl|tls|cors|trust"
    r"|insecure|download|internet|hf|tools?|agent|mcp|plugins?|(web)?ui|endpoint|editor|history|nohistory"
    r"|noprune|metrics|telemetry|embeddings?|rerank(ing)?|predict|template|alias|api|models?$)(?![a-z])"
)
_ENTRY = re.compile(r"(?m)^[ \t]{0,12}(?=-{1,2}[A-Za-z]|[A-Z][A-Z\d]*_[A-Z\d_]+ )")
_DEFAULT = re.compile(r"(?i)\bdefault(?: is|s to)?[:=]?\s+['\"]?([\w.+-]*\w)")


@dataclass(frozen=True)
class SelfDescription:
    facts: Mapping[str, str]
    log: str
    help: str


def candidates(profile: Profile, old: SelfDescription, new: SelfDescription) -> dict[Words, float]:
    """With their weights: differences in the logs, then changed defaults, then new switches."""
    found: dict[str, tuple[Words, float]] = {}
    for words, weight in _all(profile, old, new):
        name, _, value = words[0].partition("=")
        is_plain = is_harmless(name, "".join([value, *words[1:]]), known=True)
        if is_plain and _is_tuning(name) and name not in profile.env and name not in profile.start:
            found.setdefault(name, (words, weight))
    return dict(sorted(found.values(), key=lambda one: -one[1])[:_MOST])


def logged_settings(profile: Profile, log: str) -> dict[str, str]:
    pairs = re.findall(r"\b([A-Z][A-Z\d]*_[A-Z\d_]+)(?:=|: (?![A-Z_]+:)|:)([^\s,\]\"]*)", log)
    return {
        name: value
        for name, value in pairs
        if profile.is_setting(name) or matches(name, profile.pass_env or ["*"])
    }


def same_value(first: str, second: str) -> bool:
    spellings = {"true": "1", "on": "1", "false": "0", "off": "0"}
    return spellings.get(first.lower(), first) == spellings.get(second.lower(), second)


def _all(
    profile: Profile, old: SelfDescription, new: SelfDescription
) -> Iterator[tuple[Words, float]]:
    for fact, setter in profile.setters.items():
        if fact in old.facts and old.facts[fact] != new.facts.get(fact, old.facts[fact]):
            words = setter.restoring(fact, old.facts)
            if words and words != setter.restoring(fact, new.facts):
                yield words, 10
    before, after = (
        _documented(side.help) | logged_settings(profile, side.log) for side in (old, new)
    )
    for name, value in after.items() if before else ():
        if name in before and before[name] and not same_value(before[name], value):
            yield from ((words, 4) for words in _setting(name, before[name], new.help))
        elif name not in before:
            other = "off" if value == "auto" else _OPPOSITE.get(value.lower())
            yield from ((words, 1) for words in _setting(name, other, new.help)) if other else ()


def _setting(name: str, value: str, help: str) -> Iterator[Words]:
    if not name.startswith("-"):
        yield (f"{name}={value}",)
    elif (entry := _entries(help)[name]).takes_value:
        yield name, value
    elif same_value(value, "1") or value == "enabled":
        yield (name,)
    elif entry.negation:
        yield (entry.negation,)


@dataclass(frozen=True)
class _Entry:
    default: str
    takes_value: bool
    negation: str | None


def _documented(help: str) -> dict[str, str]:
    return {name: entry.default for name, entry in _entries(help).items()}


def _entries(help: str) -> dict[str, _Entry]:
    """As argparse, cobra and llama.cpp print them: names, a placeholder, and a description."""
    entries = {}
    for text in _ENTRY.split(help)[1:]:
        head, description = [
            *re.split(r"(?<!,) {2,}|\n|\t", re.sub(r", +", ", ", text), maxsplit=1),
            "",
        ][:2]
        names = re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", head) or head.split()[:1]
        placeholder = re.sub(r"(?<![\w-])--?[A-Za-z][\w-]*|[ ,]", "", head)
        positive = [
            name for name in names if not name.startswith("--no-") and name.startswith("--")
        ]
        negation = next((name for name in names if name.startswith("--no-") and positive), None)
        name, default = [*positive, max(names, key=len)][0], _DEFAULT.search(description)
        is_risky = re.search(
            r"(?i)\b(download|internet|untrusted|and exit)", description
        ) or _NOT_TUNING.search(placeholder)
        if not (is_risky and name.startswith("-")):
            is_switch = not placeholder and not (default and negation)
            value = (
                "false"
                if is_switch and not (default and default[1].lower() not in _OPPOSITE)
                else default[1]
                if default
                else ""
            )
            entries[name] = _Entry(
                value, bool(placeholder) or value not in ("", *_OPPOSITE, "True", "False"), negation
            )
    return entries


def _is_tuning(name: str) -> bool:
    return not (_NOT_TUNING.search(name) or is_secret_name(name))
