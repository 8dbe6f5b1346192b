"""Standard output and error, which may be closed, full or in a legacy encoding."""

import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """It drops what it cannot write, since a job must not end for want of a reader."""

    forgiven: type[OSError] = OSError

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except self.forgiven:
            return len(data)


class _Output(_Forgiving):
    """A full disk under a result is still an error. Windows has no code for a lost reader."""

    forgiven = OSError if sys.platform == "win32" else BrokenPipeError


def prepare() -> None:
    sys.stdout = _prepared(sys.stdout, sys.__stdout__, _Output)
    sys.stderr = _prepared(sys.stderr, sys.__stderr__, _Forgiving)


def _prepared(stream: Any, original: Any, kind: type[_Forgiving]) -> Any:
    if stream is None:
        # This takes the closed descriptor's number, which a journal would otherwise get.
        return io.TextIOWrapper(kind(os.devnull, "w"), "utf-8", "replace")
    # Windows gives a file or a pipe a legacy code page, which lacks most of our signs.
    is_legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    encoding = "utf-8" if is_legacy else stream.encoding
    if stream is original and not stream.isatty():
        raw = kind(stream.fileno(), "w", closefd=False)
        return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "replace", line_buffering=True)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=encoding, errors="replace")
    return stream
