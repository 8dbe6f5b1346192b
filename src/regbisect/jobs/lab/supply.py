"""Obtains what targets launch: once for each revision, and the same again after a resume."""

import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Thread

from regbisect.artifacts import sources
from regbisect.artifacts.cache import key_of
from regbisect.artifacts.models import fetch
from regbisect.artifacts.sources.catalogue import Catalogue
from regbisect.artifacts.sources.source import Context, Source
from regbisect.domain.messages import Message
from regbisect.domain.records import Obtained
from regbisect.domain.secrets import mask_words
from regbisect.domain.target import Artifact, Delivery, Program, Target
from regbisect.domain.text import command_words, duration
from regbisect.errors import Changed, RegbisectError, Untestable
from regbisect.execute.waiting import interruptibly
from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.storage.journals import OpenJournal
from regbisect.servers import profile as profiles

_SCRIPTS = (".sh", ".py", ".js", ".rb", ".pl", ".ps1", ".bat", ".cmd")
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|metallib)$")


@dataclass
class Supply:
    journal: OpenJournal
    context: Context
    turns: Turns
    opened: dict[tuple[str, str | None], Source]
    asked: dict[object, Obtained] = field(default_factory=dict)  # Only this pass of the job counts.
    _artifacts: dict[object, Artifact] = field(default_factory=dict)
    _wanted: set[object] = field(default_factory=set)  # The present question needs these artifacts.
    _downloads: Thread | None = None

    def source(self, name: str, server: str | None = None) -> Source:
        """`server` is that of a configuration which names its own."""
        if (name, server) not in self.opened:
            profile = profiles.load(server) if server else self.context.profile
            self.open(name, server, replace(self.context, profile=profile))
        return self.opened[name, server]

    def open(self, name: str, server: str | None, context: Context) -> Source:
        self.opened[name, server] = sources.named(name)(context)
        return self.opened[name, server]

    def source_of(self, target: Target) -> Source:
        return self.source(target.revision.source, target.configuration.server)

    def expect(self, targets: Sequence[Target]) -> None:
        """Only notes the targets, since building ahead on one machine would disturb a round."""
        self._wanted = {target.artifact_key for target in targets}

    def fetch_ahead(self, targets: Sequence[Target]) -> None:
        """Downloads these releases side by side, while nothing is measured yet."""
        missing = {}
        for target in targets:
            source = self.source_of(target)
            if isinstance(source, Catalogue) and not source.has(target.revision.name):
                missing[target.artifact_key] = target

        def download(target: Target) -> None:
            log = self.journal.folder / self.journal.log_name("build", target)
            # The job meets the same error again, and handles it there.
            with suppress(RegbisectError, OSError):
                deliver(self.source_of(target), target, None, log)

        def download_all() -> None:
            with self.turns.take():
                for thread in [_started(partial(download, target)) for target in missing.values()]:
                    thread.join()

        if missing and not self.journal.of(Obtained):
            self._downloads = _started(download_all)

    def wait_for_downloads(self) -> None:
        if self._downloads:
            interruptibly(self._downloads.join)
            self._downloads = None

    def obtain(self, target: Target) -> Obtained:
        self.wait_for_downloads()
        if (key := target.artifact_key) not in self.asked:
            self.asked[key] = self.recorded(target) or self._first_time(target)
        return self.asked[key]

    def recorded(self, target: Target) -> Obtained | None:
        for obtained in self.journal.of(Obtained):
            if self.journal.targets[obtained.target].artifact_key == target.artifact_key:
                return obtained
        return None

    def artifact(self, target: Target) -> Artifact:
        self._wanted.add(target.artifact_key)
        before = self.obtain(target)
        if target.artifact_key not in self._artifacts:
            with self.turns.take():
                if self._deliver(target, before.digest).digest != before.digest:
                    raise Changed(target.artifact_label)
            if before.inputs not in (None, self._inputs(target)):
                raise Changed(f"A script or a library that {target.artifact_label} runs with")
        return self._artifacts[target.artifact_key]

    def _first_time(self, target: Target) -> Obtained:
        obtained, label = self.fetch(target), target.artifact_label
        if obtained.failure:
            self.context.progress.tell(Message("untestable", (label,), errors=(obtained.failure,)))
        elif obtained.lacks_checksum:
            self.context.progress.tell(Message("no_checksum", (label,), about=target.name))
        elif obtained.built:
            took = duration(obtained.seconds)
            self.context.progress.tell(Message("built", (label,), terms=(took,)))
        if target.artifact_key in self._artifacts:
            command = self.journal.start.spec.launch.command
            named = named_files(self._artifacts[target.artifact_key], command)
            obtained = replace(obtained, inputs=self._inputs(target), named_files=named)
        self.journal.append(obtained)
        return obtained

    def _inputs(self, target: Target) -> str | None:
        command = self.journal.start.spec.launch.command
        artifact = self._artifacts[target.artifact_key]
        return fingerprint(artifact, target, command, self.context)

    def fetch(self, target: Target) -> Obtained:
        log = self.journal.log_name("build", target)
        with self.turns.take():
            return timed(target, self.journal.folder, log, lambda: self._deliver(target, None))

    def _deliver(self, target: Target, pinned: str | None) -> Delivery:
        log = self.journal.folder / self.journal.log_name("build", target)
        source = self.source_of(target)
        if not source.has(target.revision.name):
            self._let_go_of_passed()
        delivery = deliver(source, target, pinned, log)
        self._artifacts[target.artifact_key] = delivery.artifact
        return delivery

    def _let_go_of_passed(self) -> None:
        """Frees the artifacts that a search has passed. One that is wanted again comes again."""
        planned = {target.artifact_key for target in self.journal.planned}
        for key in self._artifacts.keys() - self._wanted - planned:
            artifact = self._artifacts[key]
            if isinstance(artifact, Program) and self.context.cache.let_go(artifact.folder):
                del self._artifacts[key]


def _started(work: Callable[[], None]) -> Thread:
    """Ctrl-C does not wait for the thread, as the cache counts no unfinished entry."""
    thread = Thread(target=work, daemon=True)
    thread.start()
    return thread


def deliver(source: Source, target: Target, pinned: str | None, log: Path) -> Delivery:
    if target.pins:
        return source.obtain_pinned(target, log)
    return source.obtain(target.revision, pinned, log)


def timed(target: Target, folder: Path, log: str, fetch: Callable[[], Delivery]) -> Obtained:
    started = time.perf_counter()
    try:
        delivery = fetch()
    except Untestable as error:
        seconds, was_tried = time.perf_counter() - started, (folder / log).exists()
        return Obtained(
            target.id, seconds, was_tried, None, error.cause, log if was_tried else None
        )
    return Obtained(
        target.id,
        time.perf_counter() - started,
        delivery.built,
        delivery.digest,
        packages=delivery.packages,
        options=mask_words(delivery.options),
        lacks_checksum=delivery.lacks_checksum,
    )


def fingerprint(
    artifact: Artifact, target: Target, command: str | None, context: Context
) -> str | None:
    if not isinstance(artifact, Program):
        return None
    is_local = target.revision.source == "local"
    files = [*_scripts(command or "", artifact.folder if is_local else None)]
    if is_local:
        files += _libraries(artifact)
    digests = [fetch.known_sha256(file, context.cache, context.progress) for file in files]
    return key_of(digests) if digests else None


def named_files(artifact: Artifact, command: str | None) -> tuple[str, ...]:
    """Returns the words of the command that are files or folders of this artifact."""
    if not isinstance(artifact, Program):
        return ()
    relative = [word for word in command_words(command or "") if not Path(word).is_absolute()]
    return tuple(word for word in relative if (artifact.folder / word).exists())


def _scripts(command: str, folder: Path | None) -> Iterator[Path]:
    """Only scripts count, since any other file that a command names may be its output."""
    for word in command_words(command):
        path = Path(word).expanduser() if word.startswith("~/") else Path(word)
        if not path.is_absolute():
            own = folder / path if folder else None
            path = own if own and own.is_file() else Path(shutil.which(word) or "")
        if path.is_absolute() and path.is_file() and _is_script(path):
            yield path


def _is_script(file: Path) -> bool:
    if file.suffix in _SCRIPTS:
        return True
    if not shutil.which(file):
        return False
    with file.open("rb") as opened:
        return opened.read(2) == b"#!"


def _libraries(program: Program) -> list[Path]:
    """Libraries lie beside the binary, below it, or in a folder such as /usr/lib/ollama."""
    beside = program.binary.parent if program.binary else program.folder
    found = [*beside.glob("*"), *beside.glob("lib/**/*")]
    if program.binary:
        found += beside.parent.glob(f"lib/{program.binary.stem}/**/*")
    if beside != program.folder:
        found += program.folder.glob("lib*/*")
    return sorted({file for file in found if _LIBRARY.search(file.name) and file.is_file()})
