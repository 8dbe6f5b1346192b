"""Finds where a prompt parts from the one before it, ahead of much that they share.

A server reuses only the opening that two prompts have in common, so a time near the start, a
changed tool or a dropped turn costs it all the rest.
"""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from regbisect.domain.routes import TEXTS, Body
from regbisect.domain.workload import Request

_FIRST = ("system", "instructions")  # These keys open a prompt, wherever they stand in its body.
_LONGEST_CHANGE = 64  # This length and the next three are in words.
_ANCHOR = 12
_LEAST_LOST = 100
_EXCERPT = 4
_BYTES_A_TOKEN = 4
_STEADY_WORDS, _STEADY_SHARE = 300, 0.7  # the least length and share of a steady opening
SWITCH = "cache_prompt"

Keys = tuple[str | int, ...]


class Word(NamedTuple):
    text: str
    keys: Keys  # the path to the word's text within the body
    start: int
    end: int


Prompt = tuple[int, list[Word]]  # a request's position, and its words


class Parting(NamedTuple):
    request: str
    kind: Literal["words", "tools", "switch", "history"]
    place: str
    excerpts: tuple[str, ...]
    lost: list[str]  # the later words that the earlier prompt had too
    changes: dict[int, list[Word]]  # a request's position → the few words that changed

    @property
    def tokens(self) -> int:
        """Estimates the tokens of the lost words."""
        return round(
            sum(len(word.encode(errors="replace")) + 1 for word in self.lost) / _BYTES_A_TOKEN
        )


def texts(body: Body) -> Iterator[tuple[Keys, str]]:
    """Yields the texts in the order in which the model gets them."""
    for key in sorted(body, key=lambda key: key not in _FIRST):
        if key in TEXTS:
            yield from _texts_within(body[key], (key,))


def partings(requests: Sequence[Request]) -> list[Parting]:
    found = (_parting(*pair, requests[pair[1][0]]) for pair in _neighbours(requests))
    return [parting for parting in found if parting]


def steady(requests: Sequence[Request]) -> list[tuple[Request, Request]]:
    """Returns each request that mostly repeats the opening of the one before it, after that one."""
    pairs = []
    for (earlier, before), (later, after) in _neighbours(requests):
        shared = _shared([word.text for word in before], [word.text for word in after])
        may_reuse = requests[later].body.get(SWITCH) is not False
        if may_reuse and shared >= max(_STEADY_WORDS, _STEADY_SHARE * len(after)):
            pairs.append((requests[earlier], requests[later]))
    return pairs


def _neighbours(requests: Sequence[Request]) -> Iterator[tuple[Prompt, Prompt]]:
    prompts = (
        (position, _words(request.body))
        for position, request in enumerate(requests)
        if request.generates and not request.defeat_cache
    )
    for earlier, later in pairwise(prompts):
        if requests[earlier[0]].model == requests[later[0]].model:
            yield earlier, later


def with_changes_last(requests: Sequence[Request], found: Sequence[Parting]) -> tuple[Request, ...]:
    """The changing words go to the end of each prompt, so that the model has as much to read."""
    changes = {at: words for parting in found for at, words in parting.changes.items()}
    return tuple(
        replace(request, body=_moved(request.body, changes[at])) if at in changes else request
        for at, request in enumerate(requests)
    )


def _texts_within(value: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from _texts_within(part, (*keys, index))
    elif isinstance(value, dict):
        for key in value:
            if key in TEXTS:
                yield from _texts_within(value[key], (*keys, key))


def _words(body: Body) -> list[Word]:
    """Most templates put the tools first. In scripts without spaces, each character is a word."""
    tools = body.get("tools")
    listed = enumerate(tools if isinstance(tools, list) else ())
    described = [
        (("tools", number), json.dumps(tool, ensure_ascii=False)) for number, tool in listed
    ]
    return [
        Word(match[0], keys, *match.span())
        for keys, text in (*described, *texts(body))
        for match in re.finditer(r"[\u3000-\u9fff]|[^\s\u3000-\u9fff]+", text)
    ]


def _parting(earlier: Prompt, later: Prompt, request: Request) -> Parting | None:
    before, after = earlier[1], later[1]
    old, new = [word.text for word in before], [word.text for word in after]
    start = _shared(old, new)
    if request.body.get(SWITCH) is False and start >= _LEAST_LOST:
        return Parting(request.label, "switch", SWITCH, (), new[:start], {})
    lost = _repeated(old[start:], new[start:])
    if len(lost) < _LEAST_LOST:
        return None
    opening = max(0, start - _EXCERPT)
    excerpts = " ".join(old[opening : start + 1]), " ".join(new[opening : start + 1])
    place = _place(after[start].keys)
    for word in (after[start], before[start]):
        if word.keys[0] == "tools":
            return Parting(request.label, "tools", _place(word.keys), excerpts, lost, {})
    if not (ends := _ends_of_a_short_change(old, new, start)):
        return Parting(request.label, "history", place, excerpts, lost, {})
    changes = {earlier[0]: before[start : ends[0]], later[0]: after[start : ends[1]]}
    is_within_one_text = len({word.keys for words in changes.values() for word in words}) == 1
    if not is_within_one_text:
        return Parting(request.label, "history", place, excerpts, lost, {})
    return Parting(request.label, "words", place, excerpts, lost, changes)


def _repeated(old: list[str], new: list[str]) -> list[str]:
    """Returns the words of `new` that stand in a run which `old` has too."""
    runs = {hash(tuple(old[at : at + _ANCHOR])) for at in range(len(old) - _ANCHOR + 1)}
    repeated: list[str] = []
    done = 0
    for at in range(len(new) - _ANCHOR + 1):
        if hash(tuple(new[at : at + _ANCHOR])) in runs:
            repeated += new[max(at, done) : at + _ANCHOR]
            done = at + _ANCHOR
    return repeated


def _ends_of_a_short_change(old: list[str], new: list[str], start: int) -> tuple[int, int] | None:
    new_end = start + _LONGEST_CHANGE
    anchor = new[new_end : new_end + _ANCHOR]
    nearby = sorted(range(start, new_end + _LONGEST_CHANGE), key=lambda at: abs(at - new_end))
    old_end = next((at for at in nearby if old[at : at + _ANCHOR] == anchor), None)
    if old_end is None or len(anchor) < _ANCHOR:
        return None
    overshoot = _shared(old[start:old_end][::-1], new[start:new_end][::-1])
    return old_end - overshoot, new_end - overshoot


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    length = min(len(first), len(second))
    return next((at for at in range(length) if first[at] != second[at]), length)


def _place(keys: Keys) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")


def _moved(body: Body, words: Sequence[Word]) -> Body:
    moved = copy.deepcopy(body)
    for word in reversed(words):
        holder, key = _holder(moved, word.keys)
        holder[key] = holder[key][: word.start].rstrip(" ") + holder[key][word.end :]
    *_, (last, _) = texts(moved)
    holder, key = _holder(moved, last)
    holder[key] = " ".join([holder[key], *(word.text for word in words)])
    return moved


def _holder(body: Any, keys: Keys) -> tuple[Any, str | int]:
    for key in keys[:-1]:
        body = body[key]
    return body, keys[-1]
