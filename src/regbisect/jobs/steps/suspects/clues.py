"""What two releases show of the commit that came between them.

Each clue has the share of culprits that would fit it, and says of a commit why that one does.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from regbisect.domain.text import code
from regbisect.jobs.steps.suspects.edits import Edits
from regbisect.jobs.steps.suspects.functions import Name, in_frame, lies_in

_ITSELF, _CALLER, _NEIGHBOUR = 0.25, 0.3, 0.1
_DEFAULT, _NEW_SETTING, _LOG_LINE, _TOPIC, _PIN = 0.1, 0.04, 0.08, 0.08, 0.4
_REMEDY = 0.7
_NO_REMEDY = 0.2  # A setting that was tried in vain keeps this much of its share.
_ROSE = 0.1  # A function rose if this share of the slowdown passes through it.
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_PLACEHOLDER = re.compile(r"%[-+#\d.*]*[a-zA-Z]+|\{[^{}]*\}|\\.")
_SHORTEST_PHRASE = 10
# A commit that changed one of these counts is likely to use these words.
_TOPICS = {
    "reused_tokens": ("the reused prompt tokens", "cach|prefix|checkpoint|reuse"),
    "accepted_drafts": ("the accepted drafts", "draft|speculat"),
    "prompt_tokens": ("the prompt tokens", "tokeni[sz]|vocab|template|prompt"),
    "output_tokens": ("the output tokens", "sampl|stop|predict"),
    "gpu_share": ("the model's share on the GPU", "offload|vram|memory|estimat"),
    "model loads": ("the loads of the model", "sched|reload|unload"),
}

Stacks = Iterable[tuple[str, float, float]]  # A stack has its milliseconds before and after.


class Clue(NamedTuple):
    share: float
    reason: Callable[[Edits], str | None]


@dataclass
class _Function:
    """A function goes by its name alone, so that a move to another package is no rise."""

    name: Name
    places: set[str] = field(default_factory=set)
    rise: float = 0  # The rise includes what the function calls.
    own_rise: float = 0

    def is_changed_by(self, edits: Edits) -> bool:
        return any(self.name.may_be(name) and self._is_in(file) for name, file in edits.functions)

    def changed(self, what_of_it: str, edits: Edits) -> str | None:
        return f"It changes {code(self.name)}, {what_of_it}." if self.is_changed_by(edits) else None

    def changed_nearby(self, edits: Edits) -> str | None:
        """The profile shows neither the data that a function reads nor what is inlined into it."""
        if self.is_changed_by(edits):
            return None
        for line in edits.lines:
            if any(lies_in(line.file, place) for place in self.places):
                return f"It changes {code(line.file)}, beside the slower {code(self.name)}."
        return None

    def _is_in(self, file: str) -> bool:
        return any(place in ("", "main") or lies_in(file, place) for place in self.places)


def in_profiles(stacks: Stacks, on_processor: float) -> Iterator[Clue]:
    """`on_processor` is the share of the slowdown that a profile can see."""
    functions = _functions(stacks)
    whole = sum(max(0, function.own_rise) for function in functions)
    risen = [function for function in functions if function.rise > _ROSE * whole > 0]
    slower = [function for function in risen if function.own_rise > _ROSE * whole]
    callers = [function for function in risen if function not in slower]
    for function in slower:
        share = on_processor * function.own_rise / whole
        yield Clue(_ITSELF * share, partial(function.changed, "which got slower"))
        yield Clue(_NEIGHBOUR * share, function.changed_nearby)
    # No single caller is as suspect as the function itself, however short the stack is.
    of_callers = max(2 * whole, sum(caller.rise for caller in callers))
    for function in callers:
        share = on_processor * function.rise / of_callers
        yield Clue(_CALLER * share, partial(function.changed, "whose calls take longer"))


def _functions(stacks: Stacks) -> list[_Function]:
    functions: dict[Name, _Function] = {}
    for stack, before, after in stacks:
        frames = [in_frame(frame) for frame in stack.split(";") if not frame.startswith("[")]
        for name, place in frames:
            functions.setdefault(name, _Function(name)).places.add(place)
        for name in {name for name, _ in frames}:
            functions[name].rise += after - before
        if frames:
            innermost, _ = frames[-1]
            functions[innermost].own_rise += after - before
    return list(functions.values())


def in_logs(before: str, after: str) -> Clue:
    logs = {True: (_distinct_lines(after), before), False: (_distinct_lines(before), after)}

    def reason(edits: Edits) -> str | None:
        phrases = defaultdict(set)
        for line in edits.lines:
            for phrase in _phrases(line.text):
                phrases[phrase].add((line.is_added, line.file))
        for phrase, places in phrases.items():
            for is_added, file in sorted(places):
                own, other = logs[is_added]
                if phrase in own and phrase not in other:
                    verb, side = ("adds", "newer") if is_added else ("removes", "older")
                    return f"It {verb} a line of {code(file)} that only the {side} side logs."
        return None

    return Clue(_LOG_LINE, reason)


def _distinct_lines(log: str) -> str:
    return "\n".join(dict.fromkeys(log.splitlines()))


def _phrases(line: str) -> Iterator[str]:
    """Yields the longest fixed part of each string, where that has several words."""
    for string in _STRING.findall(line):
        phrase = max(_PLACEHOLDER.split(string), key=len).strip()
        if len(phrase) >= _SHORTEST_PHRASE and " " in phrase:
            yield phrase


def in_settings(
    defaults: Mapping[str, tuple[str | None, str]], helps: Mapping[str, bool]
) -> Iterator[Clue]:
    """A new setting has no default before. `helps` has those that were tried as a remedy."""
    new = [name for name, (before, _) in defaults.items() if before is None]
    for name, (before, after) in defaults.items():
        if before is None:
            share, news = _NEW_SETTING / len(new), "which is new"
        else:
            share, news = _DEFAULT, f"whose default went from {code(before)} to {code(after)}"
        if name not in helps:
            yield _about_setting(name, share, news)
        elif not helps[name]:
            yield _about_setting(
                name, _NO_REMEDY * share, f"{news}, though setting it did not help"
            )
    for name in filter(helps.get, helps):
        yield _about_setting(name, _REMEDY, "with which the speed comes back")


def _about_setting(name: str, share: float, news: str) -> Clue:
    """The code may spell `--flash-attn` as `flash_attn`, and `APP_NUM_SLOTS` as `numSlots`."""
    words = re.findall(r"[A-Za-z\d]+", name)
    has_prefix = name.isupper() and len(words) > 2
    spelt = re.compile("[-_]?".join(words[1:] if has_prefix else words), re.IGNORECASE)
    reason = f"It changes code that is named after {code(name)}, {news}."
    return Clue(share, lambda edits: reason if spelt.search(edits.text) else None)


def in_counts(changed: Iterable[str]) -> Iterator[Clue]:
    """`changed` names the counts and the logged facts in which the sides differ."""
    for name in changed:
        what, topic = _TOPICS.get(name, (code(name), ".?".join(re.findall("[A-Za-z]+", name))))
        reason = f"Its subject or its files bear on {what}, in which the two sides differ."
        yield Clue(_TOPIC, partial(_is_about, topic, reason))


def in_pin(file: str, dependency: str) -> Clue:
    reason = f"It moves the pin of {code(dependency)}, and so brings in that project's commits."
    return Clue(_PIN, lambda edits: reason if file in edits.files else None)


def _is_about(pattern: str, reason: str, edits: Edits) -> str | None:
    texts = [] if edits.is_inert else [edits.subject, *edits.files]
    return reason if any(re.search(pattern, text, re.IGNORECASE) for text in texts) else None
