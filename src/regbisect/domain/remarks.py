"""What we changed in the user's requests, or passed over. `report.remarks` words it."""

from dataclasses import dataclass
from typing import Literal

from regbisect.domain.text import Name

Kind = (
    Literal["seeded", "unseeded", "pinned", "yielded", "guessed_route", "data_set", "prompts"]
    | Literal["status", "managing", "loading", "failed", "not_a_request", "not_read", "comment"]
    | Literal["headers", "query", "moved_file", "timed_call", "long_pause", "waits_for_all"]
    | Literal["unknown_option", "misplaced", "cut", "default_model", "one_model", "opening"]
    | Literal["unsent", "translated", "usage", "as_flags", "secret_keys", "cut_off"]
    | Literal["unclear", "left_out", "masked", "not_json", "unwritten", "earlier_reply"]
    | Literal["trace", "idle"]
)


@dataclass(frozen=True)
class Remark:
    kind: Kind
    lines: tuple[int, ...] = ()
    names: tuple[Name, ...] = ()


class Remarks:
    """Gathers them, one for each kind."""

    def __init__(self) -> None:
        self._found: dict[Kind, tuple[dict[int, None], dict[str, None]]] = {}

    def add(self, kind: Kind, line: int = 0, *names: str) -> None:
        lines, known = self._found.setdefault(kind, ({}, {}))
        lines |= {line: None} if line else {}
        known |= dict.fromkeys(names)

    def all(self) -> tuple[Remark, ...]:
        found = self._found.items()
        return tuple(Remark(kind, (*sorted(lines),), (*names,)) for kind, (lines, names) in found)
