"""Figures and foreign text as they appear in sentences."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any

# A field's type says what may be shared of it. Of a plain `str`, only our own vocabulary is.
Ours = Annotated[str, "ours"]  # We chose it, so it is never touched.
Told = Annotated[str, "told"]  # We or the system wrote it, and it may mention the user's names.
Name = Annotated[str, "name"]  # The user chose it. It is scrubbed, and private with --no-prompts.
Fact = Annotated[str, "fact"]  # A fact is a name, unless a built-in profile read it from a log.
Published = Annotated[str, "published"]  # What no official release holds is a name.
Logged = Annotated[str, "logged"]  # A program printed it, and may have quoted a prompt.
Source = Annotated[str, "source"]  # This code is private, unless a public upstream holds it.
Said = Annotated[str, "said"]  # A prompt or a reply held this text.
LogName = Annotated[str, "log name"]
# Of words, shell commands and settings, only the plainly harmless values are shown.
Words = Annotated[tuple[str, ...], "words"]
Shell = Annotated[str, "shell"]
Settings = Annotated[dict[str, Any], "settings"]

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Removes escape codes, control characters and direction overrides. Line breaks stay."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))


def code(text: object, longest: int = 200) -> str:
    """Marks foreign text within a sentence. Renderers show what is between backticks verbatim."""
    line = " ".join(printable(str(text)).replace("`", "'").split()) or "''"
    return f"`{line if len(line) <= longest else line[: longest - 1] + '…'}`"


def words(text: str) -> tuple[str, ...]:
    """Splits the text as a shell does, but on Windows a backslash is part of a path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "" if os.name == "nt" else "\\"
    return tuple(lexer)


def command_words(command: str) -> list[str]:
    """The words of a shell command that may name a file, also within its quotes."""
    quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", command)
    bare = re.findall(r"""[^\s'"`;|&()<>=]+""", command)
    named = [*("".join(groups) for groups in quoted), *bare]
    return [word for word in dict.fromkeys(named) if 0 < len(word) < 250 and "\0" not in word]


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
