"""Generated git repositories."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

# Sums the numbers in costs/, with 2% of noise.
BENCH = (
    "cat costs/* | awk -v seed=$$ 'BEGIN {srand(seed)} {s += $1} END {print s * (1 + rand() / 50)}'"
)
if sys.platform == "win32":
    BENCH = subprocess.list2cmdline([sys.executable, "-IS", Path(__file__).with_name("bench.py")])
FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]


class Repo:
    def __init__(self, path="repo", files=None):
        self.path = Path(path).absolute()
        self.path.mkdir()
        self.git("init", "-b", "main")
        self.first = self.commit("Begin", files or {"costs/base": "100\n"})

    def git(self, *arguments):
        command = ["git", *IDENTITY, *arguments]
        ran = subprocess.run(command, cwd=self.path, capture_output=True, text=True, check=True)
        return ran.stdout.strip()

    def commit(self, subject, files):
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if content is None else file.write_text(content, newline="")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def cost(self, name, amount):
        return self.commit(f"Change {name}", {f"costs/{name}": f"{amount}\n"})

    def idle(self, number):
        """This many commits that change nothing of note."""
        branch, head = self.git("symbolic-ref", "HEAD"), self.git("rev-parse", "HEAD")
        commit = f"commit {branch}\ncommitter Test <test@example.invalid> 1 +0000\ndata 4\nTidy\n"
        stream = commit + f"from {head}\n" + commit * (number - 1)
        subprocess.run(
            ["git", "fast-import", "--quiet"], cwd=self.path, input=stream.encode(), check=True
        )
        return self.git("rev-list", "--reverse", f"{head}..HEAD").split()

    def ends(self, good=None):
        return ["--repo", self.path, "--good", good or self.first, "--bad", "main"]


def fingerprint(folder):
    """Git touches a borrowed object when it would write the same one, so those have no time."""
    return {
        each: (
            "objects" in each.parts or each.stat().st_mtime_ns,
            hashlib.sha1(each.read_bytes()).digest(),
        )
        for each in Path(folder).rglob("*")
        if each.is_file()
    }


def tangled():
    """A slowdown that is reverted, and comes back on a merged branch. Its SHAs never change."""
    with patch.dict(os.environ, FIXED_DATES):
        repo = Repo()
        repo.idle(3)
        first = repo.cost("slow", 100)
        repo.idle(13)
        repo.git("revert", "--no-edit", first)
        repo.git("checkout", "-b", "feature")
        repo.idle(2)
        culprit = repo.commit("Land it again", {"costs/slow": "100\n"})
        repo.idle(2)
        repo.git("checkout", "main")
        repo.commit("Meanwhile", {"notes": "x"})
        repo.git("merge", "--no-ff", "-m", "Merge", "feature")
        repo.idle(3)
    return repo, culprit


def slowed_by_a_default():
    """Five releases of the test server. 1.2.0 changes a default, and 1.4.0 changes it back."""
    fast = {"delay": 0.015, "settings": {"OLLAMA_SLOTS": "2"}, "slow_with": {"OLLAMA_SLOTS": "1"}}
    slow = fast | {"settings": {"OLLAMA_SLOTS": "1"}}
    commits = []
    with patch.dict(os.environ, FIXED_DATES):
        repo = Repo(files={"README": ""})
        for number, behaviour in enumerate([fast, fast, slow, slow, fast]):
            files = {"behaviour.json": json.dumps(behaviour), "NEWS": f"1.{number}\n"}
            commits.append(repo.commit("Change", files))
            repo.git("tag", f"v1.{number}.0", repo.idle(2)[-1])
    return repo, commits[2]
