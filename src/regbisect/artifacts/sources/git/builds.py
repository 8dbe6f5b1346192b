"""Builds commits, once for each commit and recipe."""

import os
import shlex
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources import aliases
from regbisect.artifacts.sources.binaries import find_binary, own_libraries
from regbisect.artifacts.sources.git import pins, recipes, snapshot
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.git.pins import Dependencies, Moved
from regbisect.artifacts.sources.git.recipes import Command, Instructions
from regbisect.artifacts.sources.git.repository import try_git
from regbisect.artifacts.sources.git.toolchains import Toolchains
from regbisect.artifacts.sources.git.tree import WorkTree
from regbisect.artifacts.sources.source import Context, Source
from regbisect.artifacts.sources.versions import AS_INSTALLED, Wanted, typed_ends
from regbisect.domain.events import Activity
from regbisect.domain.messages import Message
from regbisect.domain.secrets import mask_words
from regbisect.domain.target import Delivery, Gpu, Image, Program, Revision, Target
from regbisect.domain.text import duration
from regbisect.errors import Changed, InputError, MachineError, Untestable
from regbisect.execute.runtimes.tree import spawn
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs, remove_tree
from regbisect.servers import profile as profiles
from regbisect.servers.engine import connect, engine_errors

_BACKENDS: dict[Gpu | None, str] = {"nvidia": "cuda", "amd": "rocm", "intel": "vulkan"}


def dockerfile_among(files: Collection[str], gpu: Gpu | None, binary: str | None) -> str | None:
    """A project may have one for each backend, named after that or after its server."""
    backend = _BACKENDS.get(gpu, "cpu")
    stems = (backend, f"{binary}-{backend}", "cpu", binary)
    names = ("Dockerfile", *(f"{stem}.Dockerfile" for stem in stems))
    paths = (f"{folder}{name}" for name in names for folder in ("", "docker/", ".devops/"))
    return next((path for path in paths if path in files), None)


class Builds(Source):
    name = "git"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.repository
        self._repository, self._spec, profile = context.repository, context.spec, context.profile
        self.history = History(self._repository)
        self.tree = WorkTree(self._repository)
        self._dependencies = Dependencies(self._repository, self._spec.dependencies, context.cache)
        self._binary = self._spec.binary or (profile.binary if profile.needs_binary else None)
        self._command = self._spec.build or profile.build
        self._variables = (*recipes.VARIABLES, *profile.build_env)
        builds_itself = self._command or self._spec.build_args or self._spec.source == "docker"
        self._wheels = None if builds_itself else profile.commit_wheels
        self._toolchains = Toolchains(context)
        self._told: set[Message] = set()
        self._day = date.today()

    def conditions(self) -> dict[str, object]:
        own = recipes.conditions(self._command or "", self._variables)
        return {"build's compiler, flags or script": own, recipes.TOOLCHAIN: recipes.toolchain()}

    def is_upstream(self, commit: str) -> bool:
        """Whether a built-in server's public repository has this commit."""
        upstreams = [server.upstream for server in profiles.all_built_in() if server.upstream]
        return any(self._repository.has_published(commit, name) for name in upstreams)

    def only_builds_read(self, variable: str) -> bool:
        return recipes.only_builds_read(variable)

    def is_shaped_by(self, variable: str) -> bool:
        return bool(self._command) or variable.startswith(self._variables)

    def resolve(self, wanted: Wanted) -> list[Revision]:
        return [revision for span in wanted for revision in self.history.expand(span)]

    def dates(self) -> dict[str, str | None]:
        return self.history.dates()

    def spelt_out(self, wanted: Wanted) -> Wanted:
        """A branch or a tag of such a name keeps its meaning."""
        theirs = self._repository.theirs
        if aliases.may_have(wanted) and all(
            try_git(theirs, "rev-parse", "--verify", "--quiet", "--end-of-options", end)
            for end in typed_ends(wanted)
        ):
            return wanted
        return super().spelt_out(wanted)

    def doubts(self, wanted: Wanted) -> list[Message]:
        names = defaultdict(list)
        for name in typed_ends(wanted):
            if name != AS_INSTALLED:
                names[self.history.revision(name).commit].append(name)
        return [Message("same_commit", tuple(same)) for same in names.values() if same[1:]]

    def check(self, revisions: Sequence[Revision]) -> None:
        if not self._wheels:
            for commit in {str(revision.commit) for revision in revisions}:
                self._check_buildable(commit)
        elif any(revision.label == snapshot.NAME for revision in revisions):
            raise InputError(
                "This server's commits come as ready-made wheels, and uncommitted work has none.",
                "Say how to build both sides with --build.",
            )

    def _check_buildable(self, commit: str) -> None:
        files = self._repository.files(commit)
        instructions = self._instructions(commit, files)
        if self._wants_image(files, instructions):
            connect()
            return
        self._equipped(instructions, commit, files)
        tracked = any(Path(file).name == Path(self._binary or "").name for file in files)
        if self._binary and not (instructions.commands or tracked):
            raise InputError(
                "This repository has no go.mod, CMakeLists.txt, Cargo.toml, pyproject.toml"
                f" or Dockerfile to build {self._binary} from.",
                "Say how with --build, or name the server with --server.",
            )

    @property
    def builds_here(self) -> bool:
        """Whether commits are compiled here, and come neither as wheels nor as images."""
        return not self._wheels and self._spec.source != "docker"

    def moved(self, previous: str, commit: str) -> list[Moved]:
        return [*self._dependencies.moved(previous, commit)]

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        if self._wheels:
            from regbisect.artifacts.sources.pypi import commit_wheel

            return commit_wheel(self._context, self._wheels, revision, log)
        return self._obtain(revision, {}, log)

    def obtain_pinned(self, target: Target, log: Path) -> Delivery:
        return self._obtain(replace(target.revision, label=target.artifact_label), target.pins, log)

    def _obtain(self, revision: Revision, versions: Mapping[str, str], log: Path) -> Delivery:
        commit = str(revision.commit)
        # After the cache was cleared, only unchanged files give the same snapshot again.
        is_lost = revision.subject == snapshot.SUBJECT and not self.history.has(commit)
        if is_lost and self.history.uncommitted != commit:
            raise Changed("The uncommitted work")
        files = self._repository.files(commit)
        instructions = self._instructions(commit, files)
        if self._wants_image(files, instructions):
            if not (dockerfile := dockerfile_among(files, self._context.gpu, self._binary)):
                raise Untestable("it has no Dockerfile")
            if versions:
                raise Untestable("an image's build cannot change a dependency")
            return self._image(revision, dockerfile, log)
        instructions = self._equipped(instructions, commit, files)
        self._announce(instructions)
        built = False

        def build(folder: Path) -> None:
            nonlocal built
            with self._in_tree(revision, log):
                swapped = self._swapped(instructions, commit, versions)
                self._run_all(swapped.commands, swapped.env, log)
                self.tree.copy_to(folder)
            built = True

        label = f"{self._repository.theirs.name} {revision.label}"
        key = self._key(commit + "".join(versions.values()), instructions)
        folder = self._context.cache.entry("builds", key, label, build)
        paths = {"PATH": tuple(folder / place for place in instructions.path)}
        program = Program(folder, self._find(folder), paths | own_libraries(folder), self.tree.path)
        return Delivery(program, commit, built, dict(instructions.toolchain), instructions.options)

    def _announce(self, instructions: Instructions) -> None:
        gpu, options = self._context.gpu, instructions.options
        notices = []
        if options:
            notices.append(Message("build_options", terms=(shlex.join(mask_words(options)),)))
        has_backend = any(not option.endswith("=OFF") for option in options)
        if gpu and gpu != "apple" and "cmake" in instructions.name and not has_backend:
            notices.append(Message("cpu_build", terms=(gpu,)))
        for notice in notices:
            if notice not in self._told:
                self._told.add(notice)
                self._context.progress.tell(notice)

    def _instructions(self, commit: str, files: Mapping[str, str]) -> Instructions:
        profile = self._context.profile.model_copy(update={"binary": self._binary})
        read = partial(self._repository.read, commit)
        return recipes.choose(files, read, profile, self._spec, self._context.gpu)

    def _equipped(
        self, instructions: Instructions, commit: str, files: Mapping[str, str]
    ) -> Instructions:
        return self._toolchains.equip(instructions, files, partial(self._repository.read, commit))

    def _key(self, commit: str, instructions: Instructions) -> str:
        place = (self.tree.path, self._repository.sparse_patterns())
        # pip takes the newest dependencies, so another day's build may have others.
        day = self._day if instructions.name.startswith("python") else None
        taken = sorted(instructions.toolchain.items())
        return key_of(commit, instructions.commands, self.conditions(), place, day, *taken)

    @contextmanager
    def _in_tree(self, revision: Revision, log: Path) -> Iterator[None]:
        self._context.progress.tell(Activity("build", revision.label))
        log.unlink(missing_ok=True)
        with self.tree.at(str(revision.commit)):
            self.tree.check_out_submodules()
            yield
        logs.trim(log)

    def _swapped(
        self, instructions: Instructions, commit: str, pinned: Mapping[str, str]
    ) -> Instructions:
        """Puts a dependency's tree into ours. Its files are new, so all of it is rebuilt."""
        for name, wanted in pinned.items():
            pin = pins.of(self._repository, commit)[name]
            own = WorkTree(self._dependencies.clone_with(pin, wanted))
            folder = pin.folder(self.tree.path)
            remove_tree(folder)
            with own.at(wanted):
                own.check_out_submodules()
                no_git = shutil.ignore_patterns(".git")
                shutil.copytree(
                    own.path, folder, symlinks=True, ignore=no_git, copy_function=shutil.copy
                )
            if command := pin.redirect(self.tree.path):
                flags = f"{os.environ.get('GOFLAGS', '')} -mod=mod".strip()
                instructions = replace(
                    instructions,
                    commands=(command, *instructions.commands),
                    env={**instructions.env, "GOFLAGS": flags},
                )
        return instructions

    def _run_all(self, commands: Sequence[Command], env: Mapping[str, str], log: Path) -> None:
        deadline = time.monotonic() + self._spec.build_timeout
        for command in commands:
            self._run(command, env, deadline, log)

    def _run(self, command: Command, env: Mapping[str, str], deadline: float, log: Path) -> None:
        if not isinstance(command, str) and "/" in command[0]:
            command = (str(self.tree.path / command[0]), *command[1:])
        elif not isinstance(command, str):  # Windows would look in our own PATH.
            command = (shutil.which(command[0], path=env.get("PATH")) or command[0], *command[1:])
        with spawn(command, self.tree.path, {**os.environ, **env}, log) as tree:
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
        if status is None or status < 0:
            self.tree.clean()  # a compiler that was killed may have left half an object file
        text = logs.trim(log)
        if logs.shows_full_disk(text):
            raise MachineError(
                "The disk filled up during a build.", "Free some space, then resume."
            )
        limit = duration(self._spec.build_timeout)
        stopped = f"ran past {limit} (--build-timeout) or flooded its log"
        raise Untestable(logs.explain(f"the build {ending or stopped}", text))

    def _find(self, folder: Path) -> Path | None:
        if not self._binary:
            return None
        if binary := find_binary(folder, self._binary):
            return binary
        raise Untestable(f"the build left no {self._binary}; name the server's path with --binary")

    def _wants_image(self, files: Mapping[str, str], instructions: Instructions) -> bool:
        only_way = "Dockerfile" in files and not instructions.commands and self._binary is not None
        return self._spec.source == "docker" or only_way

    def _image(self, revision: Revision, dockerfile: str, log: Path) -> Delivery:
        engine, tag = connect(), f"localhost/regbisect-build:{revision.commit}"

        def build_by_api() -> None:
            timeout = int(self._spec.build_timeout)
            events = engine.client.api.build(
                str(self.tree.path),
                tag,
                dockerfile=dockerfile,
                rm=True,
                forcerm=True,
                decode=True,
                timeout=timeout,
            )
            with log.open("w", encoding="utf-8") as file:
                for event in events:
                    file.write(event.get("stream", ""))
                    if "error" in event:
                        raise Untestable(f"the image build failed\n{event['error'].strip()}")

        with engine_errors("build an image"):
            if built := not engine.client.images.list(tag):
                with self._in_tree(revision, log):
                    if not engine.is_podman and shutil.which("docker"):
                        # Only the command line has BuildKit, which most Dockerfiles now need.
                        command = ("docker", "build", "--tag", tag, "--file", dockerfile, ".")
                        self._run_all([command], {}, log)
                    else:
                        interruptibly(build_by_api)
            image_id = str(engine.client.images.get(tag).id)
        image = Image(image_id, engine.passable(self._context.gpu))
        return Delivery(image, revision.commit, built)
