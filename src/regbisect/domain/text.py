"""Figures and foreign text as they appear in sentences."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any

# What sharing does to a field. A plain `str` is free text, and is scrubbed.
Ours = Annotated[str, "ours"]  # our own vocabulary, which is never touched
Logged = Annotated[str, "logged"]  # a program's output, which may also quote a prompt
Words = Annotated[tuple[str, ...], "words"]  # of a command line, where a flag may name a secret
Shell = Annotated[str, "shell"]  # a command, of which only the plainly harmless words are shown
Settings = Annotated[dict[str, Any], "settings"]  # by name; only plainly harmless values are shown
Source = Annotated[str, "code"]  # a patch must still apply, so only known secrets are masked
LogName = Annotated[str, "log name"]

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Without escape codes, control characters and direction overrides. Line breaks stay."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))


def code(text: object, longest: int = 200) -> str:
    """Marks foreign text within a sentence. Renderers show what is between backticks verbatim."""
    line = " ".join(printable(str(text)).replace("`", "'").split()) or "''"
    return f"`{line if len(line) <= longest else line[: longest - 1] + '…'}`"


def words(text: str) -> tuple[str, ...]:
    """As a shell splits them, but on Windows a backslash is part of a path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "\\" * (os.name != "nt")
    return tuple(lexer)


def figure(value: float) -> str:
    """About three significant digits."""
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def file_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def count(number: int, noun: str) -> str:
    suffix = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{suffix}"


def listing(items: Sequence[str], most: int = 6) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)
