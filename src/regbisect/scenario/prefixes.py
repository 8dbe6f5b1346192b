"""Finds where a prompt parts from the one before it, ahead of much that they share.

A server reuses only the opening that two prompts have in common, so a time or an id near the start
costs it all the rest.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from regbisect.domain.routes import TEXTS, Body
from regbisect.domain.workload import Request

_FIRST = ("system", "instructions")  # These open a prompt, wherever they stand in its body.
_LONGEST_CHANGE = 64  # These three are in words.
_ANCHOR = 12
_LEAST_LOST = 100
_EXCERPT = 4

Keys = tuple[str | int, ...]


class Word(NamedTuple):
    text: str
    keys: Keys  # They lead to the text within the body.
    start: int
    end: int


class Parting(NamedTuple):
    changes: dict[int, list[Word]]  # They go by the positions of the two requests.
    place: str
    excerpts: tuple[str, str]
    lost: int  # So many shared words follow.


def texts(body: Body) -> Iterator[tuple[Keys, str]]:
    """In the order in which the model gets them."""
    for key in sorted(body, key=lambda key: key not in _FIRST):
        if key in TEXTS:
            yield from _texts_within(body[key], (key,))


def partings(requests: Sequence[Request]) -> list[Parting]:
    prompts = (
        (position, _words(request.body))
        for position, request in enumerate(requests)
        if request.generates and not request.defeat_cache
    )
    found = []
    for (earlier, before), (later, after) in pairwise(prompts):
        if requests[earlier].model == requests[later].model:
            found.append(_parting(earlier, before, later, after))
    return [parting for parting in found if parting]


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
    """In scripts without spaces, each character counts as a word."""
    return [
        Word(match[0], keys, *match.span())
        for keys, text in texts(body)
        for match in re.finditer(r"[\u3000-\u9fff]|[^\s\u3000-\u9fff]+", text)
    ]


def _parting(earlier: int, before: list[Word], later: int, after: list[Word]) -> Parting | None:
    old, new = [word.text for word in before], [word.text for word in after]
    start = _shared(old, new)
    new_end = start + _LONGEST_CHANGE
    anchor = new[new_end : new_end + _ANCHOR]
    nearby = sorted(range(start, new_end + _LONGEST_CHANGE), key=lambda at: abs(at - new_end))
    old_end = next((at for at in nearby if old[at : at + _ANCHOR] == anchor), None)
    if old_end is None or len(anchor) < _ANCHOR:
        return None
    overshoot = _shared(old[start:old_end][::-1], new[start:new_end][::-1])
    old_end, new_end = old_end - overshoot, new_end - overshoot
    lost = _shared(old[old_end:], new[new_end:])
    if lost < _LEAST_LOST:
        return None
    opening = max(0, start - _EXCERPT)
    excerpts = " ".join(old[opening : start + 1]), " ".join(new[opening : start + 1])
    changes = {earlier: before[start:old_end], later: after[start:new_end]}
    return Parting(changes, _place(after[start].keys), excerpts, lost)


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    differing = (at for at, pair in enumerate(zip(first, second, strict=False)) if len({*pair}) > 1)
    return next(differing, min(len(first), len(second)))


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
