"""Binaries that the user already has."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from regbisect.domain.target import Delivery, Program, Target
from regbisect.errors import InputError
from regbisect.sources.binaries import find_binary
from regbisect.sources.versions import Wanted


class Local:
    name = "local"

    def __init__(self, binary: str | None) -> None:
        self._binary = binary

    def resolve(self, wanted: Wanted) -> list[Target]:
        paths = [Path(span.first).expanduser().absolute() for span in wanted]
        for span, path in zip(wanted, paths, strict=True):
            if not path.exists():
                raise InputError(
                    f"There is no file {span.first}.",
                    "Name either local binaries or versions in --versions, not both.",
                )
            self._program(path)
        return [Target(str(path), span.first) for span, path in zip(wanted, paths, strict=True)]

    def check(self, targets: Sequence[Target]) -> None:
        """They are here already."""

    def obtain(self, target: Target, pinned: str | None, log: Path) -> Delivery:
        program = self._program(Path(target.name))
        if program.binary is None:
            return Delivery(program)
        with program.binary.open("rb") as file:
            return Delivery(program, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")

    def _program(self, path: Path) -> Program:
        if not path.exists():
            raise InputError(f"{path} is gone.", "Put it back, or start a new run.")
        if not path.is_dir():
            return Program(path.parent, path)
        binary = find_binary(path, self._binary) if self._binary else None
        if self._binary and not binary:
            raise InputError(f"{path} holds no {self._binary}.", "Name the binary itself.")
        return Program(path, binary)
