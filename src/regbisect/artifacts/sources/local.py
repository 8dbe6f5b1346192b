"""Binaries that the user already has, and the image of their own container."""

import hashlib
from dataclasses import replace
from pathlib import Path

from regbisect.artifacts.sources import installation
from regbisect.artifacts.sources.binaries import find_binary, own_libraries, own_programs
from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import AS_INSTALLED, Wanted
from regbisect.domain.target import Delivery, Image, Program, Revision
from regbisect.errors import InputError
from regbisect.servers.engine import connect


class Local(Source):
    name = "local"

    def resolve(self, wanted: Wanted) -> list[Revision]:
        return [self._revision(span.first) for span in wanted]

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        if revision.name == AS_INSTALLED:
            program = installation.program(self._context.profile, self._context.gpu)
        else:
            program = self._program(Path(revision.name))
        if isinstance(program, Image):
            return Delivery(replace(program, gpu=connect().passable(program.gpu)), program.id)
        if program.binary is None:
            return Delivery(program)
        with program.binary.open("rb") as file:
            return Delivery(program, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")

    def _program(self, path: Path) -> Program:
        if not path.exists():
            raise InputError(f"{path} is gone.", "Put it back, or start a new run.")
        if not path.is_dir():
            paths = {"PATH": (path.parent,)} | own_libraries(path.parent, ["."])
            return Program(path.parent, path, paths)
        profile = self._context.profile
        name = profile.needs_binary and (self._context.spec.binary or profile.binary)
        binary = find_binary(path, name) if name else None
        if name and not binary:
            raise InputError(f"{path} holds no {name}.", "Name the binary itself.")
        return Program(path, binary, own_programs(path) | own_libraries(path))

    def _revision(self, typed: str) -> Revision:
        if not (path := Path(typed).expanduser().absolute()).exists():
            raise InputError(
                f"There is no file {typed}.",
                "Name either local binaries or versions in --versions, not both.",
            )
        self._program(path)
        return Revision(self.name, str(path), typed)
