"""Settings that may undo a slowdown, from what two versions say of themselves."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from regbisect.domain.metrics import Metric
from regbisect.domain.secrets import is_harmless, is_secret_name
from regbisect.domain.settings import WITHOUT
from regbisect.servers.profile import Profile, matches

Words = tuple[str, ...]
_MOST = 16
_IN_THE_LOGS, _CHANGED_DEFAULT = 20, 4  # A new setting weighs 1, beside these.
_MEMORY = re.compile(r"(?i)cache|\bram\b|mem|ctx|context|slot|\bkv|checkpoint|parallel")
_LOADING = re.compile(r"(?i)mmap|mlock|warm|repack|load|\bfit|direct|ctx|context")
_SPEED = re.compile(
    r"(?i)attn|attention|batch|thread|cache|parallel|slot|repack|offload|gpu|\bkv|swa|engine|sampl"
)
_FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
_UNFIT = re.compile(r"(?i)\b(download|internet|untrusted|and exit|been removed|deprecated)")
_TURNS_OFF = re.compile(
    r"(?i)(?<![\w.-])(-?\d+) *(?:=|-|:|to|for|means)? *(?:disable|off\b|turns? it off)"
    r"|(?:disabled?|off) (?:with|if|at|by) (-?\d+)"
)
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


def candidates(
    profile: Profile, old: SelfDescription, new: SelfDescription, metric: Metric
) -> dict[Words, float]:
    """Weighs differences in the logs highest, then changed defaults, then new settings."""
    found: dict[str, tuple[Words, float]] = {}
    for words, weight in _all(profile, old, new, metric):
        name, _, value = words[0].partition("=")
        is_plain = is_harmless(name, "".join([value, *words[1:]]), known=True)
        if is_plain and _is_tuning(name) and name not in profile.env and name not in profile.start:
            found.setdefault(name, (words, weight))
    return dict(sorted(found.values(), key=lambda candidate: -candidate[1])[:_MOST])


def own_suspects(
    profile: Profile, old: SelfDescription, new: SelfDescription, names: Sequence[str]
) -> dict[Words, float]:
    """Takes away each setting of the user's. One that only the new version reads weighs most."""
    read = newly_read(profile, old, new, names)
    logged = logged_settings(profile, new.log)
    return {
        (WITHOUT, name): _IN_THE_LOGS if name in read else 1
        for name in names
        if _is_tuning(name) and (profile.is_setting(name) or name in logged)
    }


def newly_read(
    profile: Profile, old: SelfDescription, new: SelfDescription, names: Sequence[str]
) -> list[str]:
    """Goes by the settings that each version lists when it starts."""
    before, after = (logged_settings(profile, side.log) for side in (old, new))
    return [name for name in names if before and name in after and name not in before]


def changed_defaults(
    profile: Profile, old: SelfDescription, new: SelfDescription
) -> dict[str, tuple[str | None, str]]:
    """Returns the old and the new default of each setting. A new setting has no old one."""
    before, after = _known(profile, old), _known(profile, new)
    changed: dict[str, tuple[str | None, str]] = {}
    for name in filter(_is_tuning, after if before else ()):
        earlier, default = before[name].default if name in before else None, after[name].default
        is_plain = all(is_harmless(name, value or "", known=True) for value in (earlier, default))
        if is_plain and (earlier is None or not same_value(earlier, default)):
            changed[name] = earlier, default
    return changed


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
    profile: Profile, old: SelfDescription, new: SelfDescription, metric: Metric
) -> Iterator[tuple[Words, float]]:
    for fact, setter in profile.setters.items():
        if fact in old.facts and old.facts[fact] != new.facts.get(fact, old.facts[fact]):
            words = setter.restoring(fact, old.facts)
            if words and words != setter.restoring(fact, new.facts):
                yield words, _IN_THE_LOGS
    before, after = _known(profile, old), _known(profile, new)
    for name, entry in after.items() if before else ():
        if name not in before:
            value, weight = _other_value(entry), 1
        elif before[name].default and not same_value(before[name].default, entry.default):
            value, weight = before[name].default, _CHANGED_DEFAULT
        else:
            continue
        if value and (words := _setting(name, value, entry)):
            yield words, weight * _bearing(name, entry, metric, old.log, new.log)


def _known(profile: Profile, side: SelfDescription) -> dict[str, "_Entry"]:
    entries = _entries(side.help)
    for name, value in logged_settings(profile, side.log).items():
        entries[name] = replace(entries.get(name, _Entry(value)), default=value)
    return entries


def _other_value(entry: "_Entry") -> str | None:
    """Returns what turns a new setting off, or flips a new switch. A number is no switch."""
    if entry.default == "auto":
        return None if entry.is_number else "off"
    if entry.default.lstrip("-").isdigit():
        off = _TURNS_OFF.search(entry.description)
        value = off and (off[1] or off[2])
        return value if value != entry.default else None
    return _OPPOSITE.get(entry.default.lower())


def _bearing(name: str, entry: "_Entry", metric: Metric, old_log: str, new_log: str) -> float:
    """A setting counts more if it concerns the metric, and if only the new log speaks of it."""
    if metric.unit.startswith("MB"):
        topic = _MEMORY
    else:
        topic = _LOADING if metric.name in ("load", "ready") else _SPEED
    phrase = re.compile("[-_ ]".join(re.findall("[A-Za-z0-9]+", name)), re.IGNORECASE)
    weight = 1.0
    if topic.search(name):
        weight *= 2
    if topic.search(entry.description):
        weight *= 1.5
    if name.startswith("-") and phrase.search(new_log) and not phrase.search(old_log):
        weight *= 2
    return weight


def _setting(name: str, value: str, entry: "_Entry") -> Words:
    if not name.startswith("-"):
        return (f"{name}={value}",)
    if entry.takes_value:
        return name, value
    if same_value(value, "1") or value == "enabled":
        return (name,)
    return (entry.negation,) if entry.negation else ()


@dataclass(frozen=True)
class _Entry:
    default: str
    takes_value: bool = True
    negation: str | None = None
    description: str = ""
    is_number: bool = False


def _entries(help: str) -> dict[str, _Entry]:
    """Reads names, a placeholder and a description, as argparse, cobra and llama.cpp print them."""
    entries = {}
    for text in _ENTRY.split(help)[1:]:
        head, *rest = re.split(r"(?<!,) {2,}|\n|\t", re.sub(r", +", ", ", text), maxsplit=1)
        description = " ".join("".join(rest).split())
        names = _FLAG.findall(head) or head.split()[:1]
        placeholder = re.sub("[ ,]", "", _FLAG.sub("", head))
        positive = [name for name in names if re.match("--(?!no-)", name)]
        negation = next((name for name in names if name.startswith("--no-") and positive), None)
        name = positive[0] if positive else max(names, key=len)
        is_unfit = _UNFIT.search(description) or _NOT_TUNING.search(placeholder)
        if is_unfit and name.startswith("-"):
            continue
        stated = _DEFAULT.search(description)
        default = stated[1] if stated else ""
        is_plain_switch = not placeholder and not (stated and negation)
        if is_plain_switch and (not stated or default.lower() in _OPPOSITE):
            default = "false"
        takes_value = bool(placeholder) or default.lower() not in ("", *_OPPOSITE)
        entries[name] = _Entry(default, takes_value, negation, description, placeholder == "N")
    return entries


def _is_tuning(name: str) -> bool:
    return not (_NOT_TUNING.search(name) or is_secret_name(name))
