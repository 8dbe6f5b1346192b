"""A report's blocks, before they are Markdown, HTML or terminal text.

Text between backticks came from outside, so every renderer shows it verbatim.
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
    after: str = ""  # These words follow the link, and are no part of it.

    @property
    def spelt_out(self) -> str:
        return " ".join(filter(None, [self.text, self.after, self.url]))

    @property
    def is_safe(self) -> bool:
        pattern = r"https://[\w.-]+/[\w./+%-]*|alerts/\d+/report\.(html|md)|feed\.xml"
        return re.fullmatch(pattern, self.url, re.ASCII) is not None


Lines = list[str | Link]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str | Link]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # These columns are aligned on the right.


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


@dataclass(frozen=True)
class Chart:
    """Only a page draws it. Its places are in percent, from the top left."""

    caption: str
    line: Sequence[tuple[float, float]]
    band: Sequence[tuple[float, float]]
    levels: Sequence[tuple[float, str]]
    ends: tuple[str, str]
    marks: Sequence[tuple[float, str, Link]]  # Each has a place, a kind and what it leads to.


Block = Chart | Heading | Paragraph | Bullets | Table | Code | Picture | Fold


def titled(title: str, blocks: Sequence[Block]) -> list[Block]:
    """Returns nothing if the heading would stand alone."""
    return [Heading(title), *blocks] if blocks else []


def titled_list(title: str, items: Sequence[str | Link]) -> list[Block]:
    return [Heading(title), Bullets(items)] if items else []


def spans(text: str) -> Iterator[tuple[str, bool]]:
    """Joins the text into one line, and yields each piece with whether it is verbatim."""
    line = " ".join(printable(text).split())
    for index, piece in enumerate(re.split(r"`([^`]+)`", line)):
        if piece:
            yield piece, index % 2 == 1
