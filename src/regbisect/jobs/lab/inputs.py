"""The user's own files that shape a launch. A job is not resumed once they have changed."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.models import fetch
from regbisect.artifacts.sources.source import Context
from regbisect.domain.target import Artifact, Program, Target
from regbisect.domain.text import command_words

_SCRIPTS = (".sh", ".py", ".js", ".rb", ".pl", ".ps1", ".bat", ".cmd")
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|metallib)$")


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
    """The words of the command that are files or folders of this artifact."""
    if not isinstance(artifact, Program):
        return ()
    relative = [word for word in command_words(command or "") if not Path(word).is_absolute()]
    return tuple(word for word in relative if (artifact.folder / word).exists())


def _scripts(command: str, folder: Path | None) -> Iterator[Path]:
    """Other files that a command names may be its output."""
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
    """They lie beside the binary, below it, or in a folder of its name, as /usr/lib/ollama."""
    beside = program.binary.parent if program.binary else program.folder
    found = [*beside.glob("*"), *beside.glob("lib/**/*")]
    if program.binary:
        found += beside.parent.glob(f"lib/{program.binary.stem}/**/*")
    if beside != program.folder:
        found += program.folder.glob("lib*/*")
    return sorted({file for file in found if _LIBRARY.search(file.name) and file.is_file()})
