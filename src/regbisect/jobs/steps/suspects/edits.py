"""What a commit does to the code that runs, read from its patches."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from regbisect.domain.code import DEFINITION, STATEMENT, Patches, is_inert
from regbisect.jobs.steps.suspects.functions import Name, in_definition

_HEADER = re.compile(r"@@ [^@]* @@ ?(.*)")
_COMMENT = re.compile(r"\s*($|//|/\*|\*( |/|$)|#( |$))")
_SYNC = re.compile(r"(?i)\b(sync|vendor(ed|ing)?|bump)\b")
_VENDORED = re.compile(r"(?i)(^|/)(vendor(ed)?|third[_-]?party|3rdparty|external)/")
_SMALL = 100  # A commit of more lines than this fits many clues by chance.
_OF_A_SYNC = 0.5
_LONGEST_LINE = 300  # The rest of a generated line would take our patterns hours.


@dataclass(frozen=True)
class Line:
    file: str
    function: Name | None
    is_added: bool
    text: str
    defines: bool


@dataclass(frozen=True)
class Edits:
    subject: str
    patches: Patches | None  # None means that the commit's patches could not be had.

    @cached_property
    def files(self) -> list[str]:
        return [file for file in self.patches or {} if not is_inert(file)]

    @property
    def is_inert(self) -> bool:
        return self.patches is not None and not self.files

    @cached_property
    def lines(self) -> list[Line]:
        """Leaves out the functions that were only moved."""
        bodies = defaultdict(list)
        for line in self._all_lines:
            bodies[line.file, line.function, line.is_added].append(line)
        # A line that moves within its function may have moved into a loop, so that is no move.
        whole = {(body[0].is_added, _texts(body)) for body in bodies.values() if body[0].defines}
        kept = (
            body for body in bodies.values() if (not body[0].is_added, _texts(body)) not in whole
        )
        return [line for body in kept for line in body]

    @cached_property
    def functions(self) -> set[tuple[Name, str]]:
        """Returns each function that the commit changes, with its file."""
        return {(line.function, line.file) for line in self.lines if line.function}

    @cached_property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def strength(self) -> float:
        """Says from 0 to 1 how much it means that a clue fits this commit."""
        is_sync = _SYNC.search(self.subject) or any(map(_VENDORED.search, self.files))
        by_size = math.sqrt(_SMALL / max(_SMALL, len(self._all_lines)))
        return by_size * (_OF_A_SYNC if is_sync else 1)

    @cached_property
    def _all_lines(self) -> list[Line]:
        patches = self.patches or {}
        return [line for file in self.files for line in _changed(file, patches[file])]


def _changed(file: str, patch: str) -> Iterator[Line]:
    """Each side of a hunk has a function of its own, since the commit may add or remove one."""
    within: dict[str, Name | None] = {"+": None, "-": None}
    for line in (whole[:_LONGEST_LINE] for whole in patch.split("\n")):
        if header := _HEADER.match(line):
            within = dict.fromkeys(within, in_definition(header[1]))
            continue
        sign, text = line[:1], line[1:].rstrip()
        defines = bool(re.match(DEFINITION, text)) and not re.match(STATEMENT, text)
        if defines:
            within |= dict.fromkeys([sign] if sign in within else within, in_definition(text))
        if sign in within and not _COMMENT.match(text):
            yield Line(file, within[sign], sign == "+", text.strip(), defines)


def _texts(lines: list[Line]) -> tuple[str, ...]:
    return tuple(line.text for line in lines)
