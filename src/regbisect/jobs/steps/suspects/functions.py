"""One name for a function, as a profiler prints it and as the source defines it."""

import posixpath
import re
from typing import NamedTuple

_PYTHON = re.compile(r"(\S+) \((.*)\)")
_CLONES = re.compile(r"(\.(isra|part|constprop|cold|llvm)[.\d]*)+$")  # A compiler makes these.
_ARGUMENTS = re.compile(r"<[^<>]*>|\[[^][]*\]")
_NAMELESS = re.compile(r"(func|gowrap|deferwrap)?\d+|h[\da-f]{16}|operator.*|\{.*|_FUN")
_RECEIVER = re.compile(r"func \((?:\w+ )?\*?(\w+)")
_DEFINED = re.compile(r"(?:(\w+)::)?\b(?!(?:func|pub)\b)(\w+)\(")


class Name(NamedTuple):
    owner: str  # The owner is the type or the namespace, if any is known.
    own: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def may_be(self, other: "Name") -> bool:
        are_both_owned = self.owner and other.owner
        return self == other if are_both_owned else self.own == other.own


def in_frame(frame: str) -> tuple[Name, str]:
    """Returns the function's name, and its Python file or Go package if it has one."""
    if python := _PYTHON.fullmatch(frame):
        return Name("", python[1]), python[2]
    frame = _without_arguments(_CLONES.sub("", frame))
    if "::" in frame or "." not in frame:
        place, parts = "", re.sub(r"\(.*?\)", "", frame).split("::")
    else:
        folder, last = posixpath.split(frame)
        package, *parts = re.sub(r"[(*)]|-(fm|range\d+)", "", last).split(".")
        place = posixpath.join(folder, package)
    named = [part for part in parts if not _NAMELESS.fullmatch(part)]
    own = named[-1] if named else ""
    owner = named[-2] if len(named) > 1 else ""
    return Name(owner, own), place


def in_definition(line: str) -> Name | None:
    plain = _without_arguments(line)
    if not (defined := _DEFINED.search(plain)):
        return None
    receiver = _RECEIVER.match(plain)
    return Name(receiver[1] if receiver else defined[1] or "", defined[2])


def lies_in(file: str, place: str) -> bool:
    """Whether the file is this Python module, or belongs to this Go package."""
    if place.endswith(".py"):
        return f"/{file}".endswith(f"/{place}")
    folder = posixpath.dirname(file)
    return bool(folder) and f"/{place}".endswith(f"/{folder}")


def _without_arguments(text: str) -> str:
    """The arguments of a template or of a generic type may be nested."""
    while _ARGUMENTS.search(text):
        text = _ARGUMENTS.sub("", text)
    return text
