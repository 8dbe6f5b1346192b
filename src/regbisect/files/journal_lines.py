"""A journal's records as lines of JSON.

A search repeats the user's requests in many smaller scenarios. So a long text, such as a photo,
is written once, and later records refer to it by its number.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from regbisect.domain.records import RECORD, Explained, Record, Start
from regbisect.domain.workload import Workload

_WITH_REQUESTS = ("start", "workload", "explained")
_REFERENCE = "\0"  # No request has this key.
_LONG = 200
_MOST_REFERRED = 500_000_000  # A stranger's journal could otherwise unfold without bound.


def encode(records: Iterable[Record]) -> bytes:
    return Encoder().encode(records)


class Encoder:
    def __init__(self, written: Iterable[Record] = ()) -> None:
        self._numbers: dict[str, int] = {}
        for record in written:
            if isinstance(record, Start | Workload | Explained):
                self._plain(record)

    def encode(self, records: Iterable[Record]) -> bytes:
        """Half an emoji, which a client may well send, becomes its JSON escape."""
        values = map(self._plain, records)
        lines = (json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values)
        return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")

    def _plain(self, record: Record) -> Any:
        return _with_texts(RECORD.dump_python(record, mode="json"), self._refer)

    def _refer(self, text: Any) -> Any:
        if isinstance(text, dict):
            return text
        if text in self._numbers:
            return {_REFERENCE: self._numbers[text]}
        self._numbers[text] = len(self._numbers)
        return text


class Decoder:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._referred = 0

    def decode(self, line: bytes) -> Record:
        return RECORD.validate_python(self.with_texts(json.loads(line)))

    def with_texts(self, record: Any) -> Any:
        """The record with its long texts in place of their numbers."""
        self._referred = 0
        return _with_texts(record, self._look_up)

    def _look_up(self, text: Any) -> str:
        if isinstance(text, str):
            self._texts.append(text)
            return text
        known: str = self._texts[text[_REFERENCE]]
        self._referred += len(known)
        if self._referred > _MOST_REFERRED:
            raise ValueError("A record refers to too much text.")
        return known


def _with_texts(record: Any, change: Callable[[Any], Any]) -> Any:
    """Changes each long text, and each reference to one, within the bodies of requests."""

    def walk(value: Any, *, in_body: bool) -> Any:
        is_long = isinstance(value, str) and len(value) >= _LONG
        is_reference = isinstance(value, dict) and _REFERENCE in value
        if in_body and (is_long or is_reference):
            return change(value)
        if isinstance(value, dict):
            return {
                key: walk(part, in_body=in_body or key == "body") for key, part in value.items()
            }
        if isinstance(value, list):
            return [walk(part, in_body=in_body) for part in value]
        return value

    return walk(record, in_body=False) if record["type"] in _WITH_REQUESTS else record
