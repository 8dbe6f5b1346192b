"""Builds commits, once for each commit and recipe."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from regbisect.cache import key_of
from regbisect.domain.settings import Settings
from regbisect.domain.target import Delivery, Image, Program, Target
from regbisect.domain.text import duration
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.files import logs
from regbisect.runtimes.engine import connect, engine_errors
from regbisect.runtimes.tree import spawn
from regbisect.sources.binaries import find_binary
from regbisect.sources.catalogue import Context
from regbisect.sources.git import recipes
from regbisect.sources.git.history import History
from regbisect.sources.git.recipes import Instructions
from regbisect.sources.git.repository import Repository
from regbisect.sources.git.tree import WorkTree
from regbisect.sources.versions import Wanted


class Builds:
    name = "git"

    def __init__(self, repository: Repository, context: Context, settings: Settings) -> None:
        self.history = History(repository)
        self.tree = WorkTree(repository)
        self._repository = repository
        self._context = context
        self._settings = settings
        profile = context.profile
        default = profile.binary if profile.needs_binary and not settings.command else None
        self._binary = settings.binary or default

    def resolve(self, wanted: Wanted) -> list[Target]:
        return [target for span in wanted for target in self.history.expand(span)]

    def check(self, targets: Sequence[Target]) -> None:
        for commit in {str(target.commit) for target in targets}:
            files = self._repository.files(commit)
            instructions = self._instructions(commit, files)
            if self._wants_image(files, instructions):
                connect()
            elif not self._context.cache.has("builds", self._key(commit, instructions)):
                instructions.require_tools()
                tracked = any(Path(each).name == Path(self._binary or "").name for each in files)
                if self._binary and not (instructions.steps or tracked):
                    raise InputError(
                        "This repository has no go.mod, CMakeLists.txt, Cargo.toml, pyproject.toml"
                        f" or Dockerfile to build {self._binary} from.",
                        "Say how with --build, or name the server with --server.",
                    )

    def obtain(self, target: Target, pinned: str | None, log: Path) -> Delivery:
        commit = str(target.commit)
        files = self._repository.files(commit)
        instructions = self._instructions(commit, files)
        if self._wants_image(files, instructions):
            if "Dockerfile" not in files:
                raise Untestable("it has no Dockerfile")
            return self._image(target, log)
        built = False

        def build(folder: Path) -> None:
            nonlocal built
            instructions.require_tools()
            self._in_tree(target, log, lambda: self._build(instructions, folder, log))
            built = True

        label = f"{self._repository.theirs.name} {target.label}"
        folder = self._context.cache.entry("builds", self._key(commit, instructions), label, build)
        paths = {"PATH": tuple(folder / each for each in instructions.path)}
        return Delivery(Program(folder, self._find(folder), paths, self.tree.path), commit, built)

    def _instructions(self, commit: str, files: Mapping[str, str]) -> Instructions:
        profile = self._context.profile.model_copy(update={"binary": self._binary})
        if self._settings.command:
            profile = profile.model_copy(update={"cmake_target": None})
        return recipes.choose(
            files, lambda path: self._repository.read(commit, path), profile, self._settings.build
        )

    def _key(self, commit: str, instructions: Instructions) -> str:
        place = (self.tree.path, self._repository.sparse_patterns())
        return key_of(commit, instructions.steps, instructions.conditions(), place)

    def _in_tree(self, target: Target, log: Path, work: Callable[[], None]) -> None:
        self._context.progress.activity(f"Building {target.label}")
        log.unlink(missing_ok=True)
        with self.tree.at(str(target.commit)):
            self.tree.check_out_submodules()
            work()
        logs.trim(log)

    def _build(self, instructions: Instructions, folder: Path, log: Path) -> None:
        deadline = time.monotonic() + self._settings.build_timeout
        for step in instructions.steps:
            self._run(step, instructions.env, deadline, log)
        self.tree.copy_to(folder)

    def _run(
        self, step: Sequence[str] | str, env: Mapping[str, str], deadline: float, log: Path
    ) -> None:
        if not isinstance(step, str) and "/" in step[0]:
            step = [str(self.tree.path / step[0]), *step[1:]]
        with spawn(step, self.tree.path, {**os.environ, **env}, log) as tree:
            while (
                tree.ending() is None
                and time.monotonic() < deadline
                and log.stat().st_size < logs.LIMIT
            ):
                with suppress(subprocess.TimeoutExpired):
                    tree.root.wait(0.2)
            status, ending = tree.root.poll(), tree.ending()
        if status == 0:
            return
        text = logs.trim(log)
        if logs.shows_full_disk(text):
            raise MachineError(
                "The disk filled up during a build.", "Free some space, then resume."
            )
        limit = duration(self._settings.build_timeout)
        stopped = f"ran past {limit} (--build-timeout) or flooded its log"
        raise Untestable(logs.explain(f"the build {ending or stopped}", text))

    def _find(self, folder: Path) -> Path | None:
        if not self._binary:
            return None
        if binary := find_binary(folder, self._binary):
            return binary
        raise Untestable(f"the build left no {self._binary}; name the server's path with --binary")

    def _wants_image(self, files: Mapping[str, str], instructions: Instructions) -> bool:
        only_way = "Dockerfile" in files and not instructions.steps and self._binary is not None
        return self._settings.source == "docker" or only_way

    def _image(self, target: Target, log: Path) -> Delivery:
        from regbisect.sources.images import passable

        engine, tag = connect(), f"localhost/regbisect-build:{target.commit}"

        def build() -> None:
            if not engine.is_podman and shutil.which("docker"):
                # Only the command line has BuildKit, which most Dockerfiles now need.
                deadline = time.monotonic() + self._settings.build_timeout
                return self._run(["docker", "build", "--tag", tag, "."], {}, deadline, log)
            timeout = int(self._settings.build_timeout)
            events = engine.client.api.build(
                str(self.tree.path), tag, rm=True, forcerm=True, decode=True, timeout=timeout
            )
            with log.open("w", encoding="utf-8") as file:
                for event in events:
                    file.write(event.get("stream", ""))
                    if "error" in event:
                        raise Untestable(f"the image build failed\n{event['error'].strip()}")
            return None

        with engine_errors("build an image"):
            if built := not engine.client.images.list(tag):
                self._in_tree(target, log, build)
            image = engine.client.images.get(tag)
        return Delivery(
            Image(str(image.id), passable(self._context.gpu, engine)), target.commit, built
        )
