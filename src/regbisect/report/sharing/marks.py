"""Reads from a record's types how each field is marked. `domain.text` defines the marks."""

from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

_PRIVATE = ""
_RECORD = "record"  # A nested record has marks on its own fields.


@dataclass(frozen=True)
class Marks:
    """The mark of a field's texts, and that of its keys if it is a dictionary."""

    text: str
    keys: str = _PRIVATE


UNMARKED = Marks(_PRIVATE)


@cache
def marks_of(kind: type) -> dict[str, Marks]:
    """Leaves out the fields that hold only numbers and our own words."""
    marks = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        texts, keys = _texts(hint), _keys(hint)
        if (texts | keys) - {"ours"}:
            marks[name] = Marks(_only(texts), _only(keys))
    return marks


def _only(marks: set[str]) -> str:
    """A field that may hold two kinds of text is private."""
    kinds = marks - {_RECORD}
    return kinds.pop() if len(kinds) == 1 else _PRIVATE


def _texts(hint: Any) -> set[str]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return {"ours"}
    if origin is Annotated:
        return {arguments[1]}
    if origin is dict:
        return _texts(arguments[1])
    if arguments:
        return set().union(*map(_texts, arguments))
    if is_dataclass(hint):
        return {_RECORD}
    is_textless = getattr(hint, "__supertype__", hint) in (int, float, bool, type(None), ...)
    return set() if is_textless else {_PRIVATE}


def _keys(hint: Any) -> set[str]:
    if get_origin(hint) is dict:
        return _texts(get_args(hint)[0])
    return set().union(*map(_keys, get_args(hint)))
