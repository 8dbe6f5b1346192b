"""A report's blocks, before they are Markdown, HTML or terminal text.

In any text, what stands between backticks came from outside and is shown verbatim.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regbisect.domain.text import printable


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    url: str

    @property
    def is_safe(self) -> bool:
        return re.fullmatch(r"https://[\w.-]+/[\w./+%-]*", self.url, re.ASCII) is not None


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str | Link]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # the columns to align on the right


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Fold:
    summary: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Table | Code | Picture | Fold


def spans(text: str) -> Iterator[tuple[str, bool]]:
    """Each piece of one line of text, and whether it is verbatim."""
    pieces = re.split(r"`([^`]+)`", " ".join(printable(text).split()))
    return ((piece, at % 2 == 1) for at, piece in enumerate(pieces) if piece)
