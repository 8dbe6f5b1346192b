"""The one work tree in which all of a repository's commits are built."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from regbisect.artifacts.sources.git.repository import GitFailed, Repository, git, settings, try_git
from regbisect.errors import Untestable
from regbisect.execute.runtimes.build_path import work_tree
from regbisect.files import remove_tree

# Only what CMake and Cargo track by its inputs outlives a commit. Binaries, libraries and
# CMakeCache.txt, whose options would outlive a changed default, do not.
_INTERMEDIATES = ("CMakeFiles", ".ninja_log", ".ninja_deps")
_CARGO_INTERMEDIATES = ("deps", "build", ".fingerprint", "incremental")


class WorkTree:
    def __init__(self, repository: Repository) -> None:
        self.path = repository.workspace / "tree"
        self._repository = repository
        self._unfinished = repository.workspace / "unfinished"
        self._patch = repository.workspace / "patch"  # The tree's lock guards this file too.

    @contextmanager
    def at(self, commit: str) -> Iterator[Path]:
        with work_tree(self.path):
            if self._unfinished.exists():  # a killed build may have left half an object file
                remove_tree(self.path)
                self.path.mkdir()
                for stale in ("index", "index.lock", "HEAD.lock"):
                    (self._repository.ours / stale).unlink(missing_ok=True)
            self._unfinished.touch()
            self._check_out(commit)
            try:
                yield self.path
            except Untestable:
                self._unfinished.unlink()
                raise
            self._unfinished.unlink()

    def copy_to(self, folder: Path) -> None:
        def left_out(parent: str, names: list[str]) -> list[str]:
            in_cargo = Path(parent).parent == self.path / "target"
            return [".git", *_INTERMEDIATES, *(_CARGO_INTERMEDIATES if in_cargo else ())]

        shutil.copytree(self.path, folder, symlinks=True, ignore=left_out, dirs_exist_ok=True)

    def revert(self, culprit: str, parent: str, on: str) -> str | None:
        """A commit that is `on` without the step from `parent` to `culprit`, if that is clean."""
        with self.at(on):
            mainline = git(self.path, "log", "-1", "--format=%P", culprit).split().index(parent)
            try:
                git(self.path, "revert", "--no-commit", f"--mainline={mainline + 1}", culprit)
            except GitFailed:
                # `git revert` also gives up if the clone lacks any file, however unrelated.
                if not self._apply(culprit, parent, on):
                    return None
            finally:
                try_git(self.path, "revert", "--quit")
            return self._commit(on, f"Revert {culprit}")

    def patched(self, on: str, patch: bytes, *, reverse: bool = False) -> str | None:
        """A commit that is `on` with the patch, if that applies."""
        options = ["--whitespace=nowarn", *(["--reverse"] if reverse else [])]
        with self.at(on):
            self._patch.write_bytes(patch)
            try:
                git(self.path, "apply", "--cached", *options, str(self._patch))
            except GitFailed:
                return None
            commit = self._commit(on, "Some hunks")
            git(self.path, "reset", "--quiet", on)
            return commit

    def diff(self, old: str, new: str, *options: str) -> bytes:
        as_patch = ("-p", "--binary", "--no-renames")
        with self.at(old):
            git(self.path, "diff-tree", *as_patch, *options, f"--output={self._patch}", old, new)
            return self._patch.read_bytes()

    def _commit(self, parent: str, subject: str) -> str:
        """Commits the index, and moves no branch."""
        tree = git(self.path, "write-tree", "--missing-ok")
        return git(self.path, "commit-tree", "-p", parent, "-m", subject, tree)

    def _apply(self, old: str, new: str, on: str) -> bool:
        self._check_out(on)
        try:
            git(self.path, "diff-tree", "--binary", f"--output={self._patch}", old, new)
            git(self.path, "apply", "--index", "--3way", str(self._patch))
        except GitFailed:
            return False
        return True

    def _check_out(self, commit: str) -> None:
        ours = self._repository.ours
        (self.path / ".git").write_text(f"gitdir: {ours.as_posix()}\n", "utf-8")
        (ours / "info").mkdir(exist_ok=True)
        patterns = self._repository.sparse_patterns() or "/*\n"
        (ours / "info/sparse-checkout").write_text(patterns, "utf-8")
        git(self.path, "config", "core.sparseCheckout", "true")
        # A dependency unpacked from an archive would look older than the last one's objects.
        for fetched in [*self.path.glob("build/**/_deps"), *self.path.glob("build/**/*-prefix")]:
            remove_tree(fetched)
        git(self.path, "checkout", "--quiet", "--force", "--detach", commit)
        self.clean(*_INTERMEDIATES, *(f"/target/*/{name}" for name in _CARGO_INTERMEDIATES))

    def clean(self, *kept: str) -> None:
        git(self.path, "clean", "-ffdxq", *(f"--exclude={pattern}" for pattern in kept))

    def check_out_submodules(self) -> None:
        """Takes each submodule from the user's copy if that has the commit, or from its remote."""
        listed = settings(self.path, r"\.path$", "-f", ".gitmodules")
        if not listed:
            return
        tracked = self._repository.files(git(self.path, "rev-parse", "HEAD"))
        for key, path in listed:
            if path not in tracked or not (self.path / path).is_dir():
                continue
            name = key.removeprefix("submodule.").removesuffix(".path")
            theirs = self._repository.common / "modules" / name
            if theirs.is_dir():
                git(self.path, "config", f"submodule.{name}.url", str(theirs))
            if not (self.path / path / ".git").exists():  # another tree stood in its place
                remove_tree(self.path / path)
                (self.path / path).mkdir()
            if self._update(path, tracked[path]):
                continue
            try_git(self.path, "submodule", "sync", "--", path)
            if not self._update(path, tracked[path]):
                remove_tree(self.path / path)  # The folder may still hold another commit's files.
                if theirs.is_dir():  # The build may not need a submodule that the user lacks.
                    raise Untestable(f"its submodule {path} cannot be had at {tracked[path]}")

    def _update(self, path: str, commit: str) -> bool:
        try:
            git(self.path, "submodule", "update", "--init", "--recursive", "--force", "--", path)
            git(self.path / path, "clean", "-ffdxq")
            return git(self.path / path, "rev-parse", "HEAD") == commit
        except GitFailed:
            return False
