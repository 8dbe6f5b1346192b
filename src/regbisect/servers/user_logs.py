"""Reads a user's own log of a server, of any size, as they saved or pasted it.

No pattern looks at the start of a line, so the prefixes of journald and Compose do no harm.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from regbisect.errors import InputError
from regbisect.servers.profile import Profile

_BLOCK = 1_000_000  # This many characters are held at once.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# With debugging on, a server logs prompts, and those may quote another log.
_PROMPTS = (re.compile(r"""prompt(?:="|": ?"|: ['"]).*"""), re.compile(r'"content": ?".*'))
_ESCAPES = (r"\u001b", "#033")  # Docker's files and syslog spell the start of a colour so.


def server_of(file: Path, candidates: Iterable[Profile]) -> Profile | None:
    """Returns the first candidate whose log the file's start looks like."""
    head = next(blocks_of(file), "")
    for profile in candidates:
        if profile.logs_like and re.search(profile.logs_like, head):
            return profile
    return None


def blocks_of(file: Path) -> Iterator[str]:
    try:
        with file.open("rb") as stream:
            yield from blocks(stream, json.detect_encoding(stream.peek(4)[:4]))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None


def blocks(stream: IO[bytes], encoding: str = "utf-8") -> Iterator[str]:
    """Each block ends with a whole line."""
    with io.TextIOWrapper(stream, encoding, errors="replace") as text:
        while block := text.read(_BLOCK):
            yield _plain(block + text.readline(_BLOCK))


def _plain(block: str) -> str:
    if block.startswith('{"'):  # Docker's own files escape the quotes within their lines.
        block = block.replace('\\"', '"')
    for escape in _ESCAPES:
        block = block.replace(escape, "\x1b")
    for prompt in _PROMPTS:
        block = prompt.sub("", block)
    return _COLOUR.sub("", block)
