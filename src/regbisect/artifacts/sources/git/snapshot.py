"""The user's uncommitted work, as a commit that exists only in our own git directory."""

import re
import shutil
import tempfile
from pathlib import Path

from regbisect.artifacts.sources.git.repository import Repository, git, try_git
from regbisect.errors import InputError

NAME = "worktree"
SUBJECT = "Uncommitted work"
_DIRTY_SUBMODULE = re.compile(r"(?m)^1 \S\S S.(?:M.|.U)(?: \S++){5} (.*)")


def take(repository: Repository) -> str:
    """The same files on the same HEAD give the same commit. A clean tree gives HEAD itself."""
    theirs = repository.theirs
    _check(theirs)
    head = git(theirs, "rev-parse", "--verify", "HEAD")
    index = theirs / git(theirs, "rev-parse", "--git-path", "index")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "index")
        if index.exists():
            shutil.copy2(index, copy)  # Git tells by the index's time which files to read again.
        # Git runs in their clone for its settings and ignore rules, and writes to our places.
        env = {
            "GIT_INDEX_FILE": str(copy),
            "GIT_OBJECT_DIRECTORY": str(repository.ours.absolute() / "objects"),
        }
        git(theirs, "add", "--all", env=env)
        tree = git(theirs, "write-tree", "--missing-ok", env=env)
    if tree == git(theirs, "rev-parse", f"{head}^{{tree}}"):
        return head
    return git(repository.ours, "commit-tree", "-p", head, "-m", SUBJECT, tree)


def find(repository: Repository, name: str) -> str | None:
    """The snapshot with this SHA, if our directory has it."""
    if not re.fullmatch(r"[0-9a-f]{7,64}", name):
        return None
    said = try_git(repository.ours, "log", "-1", "--format=%H %ae %s", name, "--")
    commit, _, origin = said.partition(" ")
    return commit if origin == f"regbisect@localhost {SUBJECT}" else None


def _check(theirs: Path) -> None:
    if try_git(theirs, "rev-parse", "--is-inside-work-tree") != "true":
        cause = f"{NAME} stands for uncommitted work, and this repository has no checkout."
        raise InputError(cause, "Give --repo the folder that you work in.")
    if ref := try_git(theirs, "rev-parse", "--verify", "--quiet", "--symbolic-full-name", NAME):
        cause = f"{NAME} stands for uncommitted work, and is also the name of {ref}."
        raise InputError(cause, f"Write {ref} to measure that, or rename it.")
    status = git(theirs, "status", "--porcelain=v2", "--no-renames", "--ignore-submodules=none")
    if dirty := _DIRTY_SUBMODULE.search(status):
        cause = f"The submodule {dirty[1]} has uncommitted work, which {NAME} cannot include."
        raise InputError(cause, "Commit it within the submodule.")
