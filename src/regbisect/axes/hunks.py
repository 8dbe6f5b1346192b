"""A commit's changes, as hunks that can be applied one by one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from unidiff.patch import PatchSet

from regbisect.domain.result import Hunk

_INERT = re.compile(
    r"(?i)(^|/)(docs?|tests?|testdata|examples?|\.github)/|(^|/)test_[^/]*$|[_.-](test|spec)\.\w+$|\.(md|rst)$"
)
_LONGEST = 60  # lines that are shown


@dataclass(frozen=True)
class Piece:
    """Its texts hold one character for each byte, so that any file survives."""

    header: str
    body: str
    file: str
    line: int

    @property
    def weight(self) -> float:
        return 0.02 if _INERT.search(self.file) else 1

    @property
    def hunk(self) -> Hunk:
        lines = (self.body or self.header).encode("latin-1").decode(errors="replace").splitlines()
        rest = [f"… and {len(lines) - _LONGEST} more lines"] * (len(lines) > _LONGEST)
        return Hunk(self.file, self.line, "\n".join([*lines[:_LONGEST], *rest]))


def pieces(diff: bytes) -> list[Piece]:
    found = []
    for text in re.split(r"(?m)^(?=diff --git )", diff.decode("latin-1"))[1:]:
        header, *bodies = re.split(r"(?m)^(?=@@ )", text)
        (file, *_) = PatchSet(text.partition("GIT binary patch")[0])
        name = file.path.encode("latin-1").decode(errors="replace")
        if not bodies:  # a binary file, an empty one or a mode
            found.append(Piece(text, "", name, 1))
        for hunk, body in zip(file, bodies, strict=False):
            context = next(at for at, line in enumerate(hunk) if not line.is_context)
            found.append(Piece(header, body, name, max(1, hunk.target_start + context)))
    return found


def patch(chosen: Sequence[Piece]) -> bytes:
    texts = []
    for header, of_file in groupby(chosen, key=lambda piece: piece.header):
        texts += [header, *(piece.body for piece in of_file)]
    return "".join(texts).encode("latin-1")
