"""Reads curl commands as they are pasted into bug reports. Nothing is executed."""

import re
from dataclasses import dataclass
from pathlib import Path

from regbisect.errors import InputError
from regbisect.files import read_text
from regbisect.scenario.limits import MOST_BYTES

_START = re.compile(
    r"^[ \t]*(?:PS [^>\n]*> *|[$>%] +)?(?:time +)?curl(?:\.exe)?(?=\s)", re.MULTILINE
)
_GAP = re.compile(r"(?:[ \t\xa0]|[\\^`][ \t]*\n)*+")
_PIECE = re.compile(
    r"""\$'(?P<escaped>(?:[^'\\]|\\.)*+)'
      | '(?P<single>[^']*+)'
      | "(?P<double>(?:[^"\\]|\\.)*+)"
      | \\(?P<letter>\S)
      | (?P<bare>[^\s'"\\|;&<>$^`]++|\$(?!')|[\^`](?![ \t]*\n))""",
    re.VERBOSE | re.DOTALL,
)
_HEREDOC = re.compile(r"<<-?[ \t]*['\"]?(\w+)['\"]?[^\n]*\n(.*?)\n\s*\1\b", re.DOTALL)
_DATA = ("-d", "--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_URL = re.compile(r"(?:\w+://|[\w.$\[\]{}:-]+(?=/))[^/\s]*(/[^?#\s]*)\S*")
_WITH_VALUE = ("-H", "--header", "-o", "--output", "-w", "--write-out", "-u", "-A", "-e", "-x")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class Command:
    line: int
    path: str
    data: str


def parse(path: Path, text: str) -> list[Command]:
    """The commands that send something. Whatever stands between them is passed over."""
    commands: list[Command] = []
    at, line, counted = 0, 1, 0
    while start := _START.search(text, at):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        where = f"{path}, line {line}"
        words, at = _words(where, text, start.end())
        url, data = _arguments(words)
        if data is None:
            continue
        if url is None:
            raise InputError(f"{where}: this curl command has no URL.", "Add it; any host will do.")
        if data == "@-" and (heredoc := _HEREDOC.match(text, at)):
            data, at = heredoc[2], heredoc.end()
        elif data.startswith("@"):
            data = read_text(path.parent / re.split(r"[/\\]", data[1:])[-1], MOST_BYTES)
        elif data.startswith("$"):
            raise InputError(f"{where}: the body comes from the shell.", "Paste the JSON itself.")
        commands.append(Command(line, route_of(url), data))
    return commands


def route_of(url: str) -> str:
    match = _URL.fullmatch(url) if "://" in url or not url.startswith(("api/", "v1/")) else None
    return "/" + (match[1] if match else url.partition("?")[0]).strip("/")


def _words(where: str, text: str, at: int) -> tuple[list[str], int]:
    words: list[str] = []
    while True:
        gap = _GAP.match(text, at)
        at = gap.end() if gap else at
        pieces: list[str] = []
        while (piece := _PIECE.match(text, at)) and (pieces or text[at] != "#"):
            pieces.append(_unquoted(piece))
            at = piece.end()
        if text.startswith(("'", '"', "$'"), at):
            raise InputError(f"{where}: a quote is never closed.", "Paste the whole command.")
        if not pieces:
            return words, at
        words.append("".join(pieces))


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[piece.lastgroup or 0]
    if piece.lastgroup == "double":
        return re.sub(r'\\(["\\$`])', r"\1", text)
    if piece.lastgroup == "escaped":
        return re.sub(r"\\([ntr'\"\\])", lambda match: _ESCAPES.get(match[1], match[1]), text)
    return text


def _arguments(words: list[str]) -> tuple[str | None, str | None]:
    url = data = None
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word in _DATA or re.fullmatch(r"-[sSNLkvif]+d", word):
            data = next(rest, "")
        elif equals and flag in _DATA:
            data = value
        elif word.startswith("-d"):
            data = word[2:]
        elif word in _WITH_VALUE:
            next(rest, None)
        elif not word.startswith("-") and _URL.fullmatch(word):
            url = url or word
    return url, data
