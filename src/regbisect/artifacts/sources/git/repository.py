"""Our own git directory, which borrows the user's objects and writes nothing of theirs."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from regbisect.artifacts.cache import Cache, key_of
from regbisect.errors import InputError, MachineError
from regbisect.files import write_atomically

_SETTINGS = (
    *("core.hooksPath=", "core.fsmonitor=false", "core.longpaths=true", "core.quotePath=false"),
    *("gc.auto=0", "maintenance.auto=false", "commit.gpgSign=false", "log.showSignature=false"),
    *("user.name=regbisect", "user.email=regbisect@localhost", "protocol.file.allow=always"),
    *("safe.bareRepository=all", "i18n.logOutputEncoding=UTF-8", "core.splitIndex=false"),
    *("http.lowSpeedLimit=1", "http.lowSpeedTime=300"),
)
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_POINTERS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


class GitFailed(MachineError):
    pass


def git(
    folder: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None
) -> str:
    if not shutil.which("git"):
        raise MachineError("--repo needs git, which is not installed.", "Install it.")
    from git import Git  # the import itself fails without a git binary

    # GitPython would run the command in the current folder instead, which may be the user's clone.
    if not os.access(folder, os.X_OK):
        raise GitFailed(f"git cannot enter {folder}.", "Check that folder, then resume.")
    # Under a hook or `git bisect run`, these would turn our commands on the user's repository.
    for name in _POINTERS:
        os.environ.pop(name, None)
    fixed = _FIXED_DATES | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    command = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    with tempfile.TemporaryFile() as given:
        given.write(stdin.encode())
        given.seek(0)
        status, output, errors = Git(folder).execute(
            command,
            istream=cast(BinaryIO, given),
            env={**fixed, **(env or {})},
            with_extended_output=True,
            with_exceptions=False,
        )
    if status:
        cause = " ".join(errors.splitlines()[-3:])
        raise GitFailed(f"git {arguments[0]} failed: {cause}", "Check the repository and the disk.")
    return str(output).encode(errors="replace").decode()


def try_git(folder: Path, *arguments: str) -> str:
    try:
        return git(folder, *arguments)
    except GitFailed:
        return ""


def settings(folder: Path, pattern: str, *source: str) -> list[tuple[str, str]]:
    """Returns the name and the value of each git setting whose name matches."""
    entries = try_git(folder, "config", *source, "-z", "--get-regexp", pattern).split("\0")[:-1]
    return [(name, value) for name, _, value in (entry.partition("\n") for entry in entries)]


def is_url(repo: str) -> bool:
    return re.match(r"\w+://|[\w.-]+@[\w.-]+:", repo) is not None


class Repository:
    """`theirs` answers for names, such as tags. `ours` does all that may fetch or write."""

    def __init__(self, repo: str, cache: Cache, *, is_ours: bool = False) -> None:
        """A clone that `is_ours` serves only for its history, so it lacks the pull requests."""
        if not (is_url(repo) or Path(repo).is_dir()):
            raise InputError(f"There is no folder {repo}.", "Give --repo a clone, or its URL.")
        self.workspace = cache.workspace(
            "work", key_of(repo, "history") if is_ours else key_of(repo)
        )
        self.ours = self.workspace / "git"
        with cache.lock(self.ours):
            self.theirs = self._mirror(repo, is_ours=is_ours) if is_url(repo) else Path(repo)
            try:
                self.common = self._their_path("--git-common-dir")
            except GitFailed as error:
                raise InputError(
                    f"{repo} is not usable: {error.cause}", "Name a git clone."
                ) from None
            self._borrow()
        self.is_shallow = (self.common / "shallow").exists()

    @cached_property
    def is_partial(self) -> bool:
        return bool(settings(self.theirs, r"^remote\..*\.promisor$"))

    def config(self, name: str) -> str:
        return try_git(self.theirs, "config", "--get", name)

    def has_published(self, commit: str, project: str) -> bool:
        """Whether the commit came from a branch of this project on GitHub."""
        address = re.compile(rf"(?i)[/@]github\.com[/:]{re.escape(project)}(\.git)?/?$")
        for setting, url in settings(self.theirs, r"^remote\..*\.url$"):
            remote = setting.removeprefix("remote.").removesuffix(".url")
            is_mirror = self.theirs == self.workspace / "mirror"
            branches = "refs/heads" if is_mirror else f"refs/remotes/{remote}"
            holding = ("for-each-ref", "--count=1", f"--contains={commit}", branches)
            if address.search(url) and try_git(self.theirs, *holding):
                return True
        return False

    def read(self, commit: str, path: str) -> str:
        return try_git(self.ours, "show", f"{commit}:{path}")

    def read_head(self, path: str) -> str:
        return self.read(try_git(self.theirs, "rev-parse", "--verify", "HEAD") or "HEAD", path)

    def files(self, commit: str) -> dict[str, str]:
        """Path → the id of its content."""
        entries = git(self.ours, "ls-tree", "-r", "-z", commit).split("\0")[:-1]
        return {path: meta.split()[2] for meta, path in (entry.split("\t", 1) for entry in entries)}

    def sparse_patterns(self) -> str:
        file = self._their_path("--git-dir") / "info/sparse-checkout"
        sparse = self.config("core.sparseCheckout") == "true" and file.exists()
        return file.read_text("utf-8") if sparse else ""

    def too_shallow(self, what: str) -> InputError:
        command = f'git -C "{self.theirs}" fetch --unshallow --tags'
        return InputError(f"This clone is shallow, and lacks {what}.", f"Deepen it: {command}")

    def _their_path(self, which: str) -> Path:
        return (self.theirs / git(self.theirs, "rev-parse", which)).resolve()

    def _mirror(self, url: str, *, is_ours: bool) -> Path:
        mirror = self.workspace / "mirror"
        if try_git(self.workspace, "--git-dir=mirror", "rev-parse", "--verify", "HEAD"):
            refs = _BRANCHES_AND_TAGS if is_ours else ()
            try_git(mirror, "fetch", "--quiet", "origin", *refs)  # Offline, the old mirror may do.
        else:
            shutil.rmtree(mirror, ignore_errors=True)
            kind = "--bare" if is_ours else "--mirror"
            git(self.workspace, "clone", "--quiet", kind, "--filter=blob:none", url, "mirror")
        return mirror

    def _borrow(self) -> None:
        self.ours.mkdir(exist_ok=True)
        (self.ours / "config.lock").unlink(missing_ok=True)
        hashes = git(self.theirs, "rev-parse", "--show-object-format")
        if not (self.ours / "config.done").exists():
            shutil.rmtree(self.ours)
            empty = ("--quiet", "--bare", "--template=", f"--object-format={hashes}")
            git(self.workspace, "init", *empty, "git")
            git(self.ours, "config", "core.bare", "false")
            (self.ours / "config.done").touch()
        write_atomically(
            self.ours / "objects/info/alternates", f"{(self.common / 'objects').as_posix()}\n"
        )
        if (self.common / "shallow").exists():
            shutil.copyfile(self.common / "shallow", self.ours / "shallow")
        else:
            (self.ours / "shallow").unlink(missing_ok=True)
        # A blobless clone's missing files are fetched from its remote, into our directory.
        remotes = r"^remote\..*\.(url|promisor|partialclonefilter)$"
        for name, value in settings(self.theirs, remotes):
            relative = name.endswith(".url") and not is_url(value)
            git(self.ours, "config", name, str(self.theirs / value) if relative else value)
