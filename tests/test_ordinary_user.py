"""The main jobs on real Ollama, run by a user who is not root, on a service's model store."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.repos import Repo, fingerprint
from tests.support.world import Ran, regbisect

pytestmark = pytest.mark.user
USER, SERVICE = 65534, 65533
PYTHON = Path(sys.base_prefix)
CLOSED = [folder for folder in PYTHON.parents if not folder.stat().st_mode & stat.S_IXOTH]
# The checkout and Python may lie in a home that the user cannot enter. Within the job's own mount
# namespace, that home becomes an open folder which holds Python alone.
OPEN_PYTHON = """(
cd {python} && mount -t tmpfs -o mode=755 none {home} && mkdir -p {python}
mount --no-canonicalize --bind . {python}
)"""
AS_USER = f"""
mount --bind "$0" /mnt
{OPEN_PYTHON.format(python=PYTHON, home=CLOSED[-1]) if CLOSED else ""}
export PYTHONPATH=/mnt/src
exec setpriv --reuid {USER} --regid {USER} --clear-groups /mnt/.venv/bin/python -m regbisect "$@"
"""
GO_PROGRAM = """package main

import "runtime"

func main() {{
    println(runtime.Version())
    println({})
}}
"""


@pytest.fixture
def machine(monkeypatch):
    """It is laid out as Ollama's installer leaves it, on a disk and not in memory."""
    root = Path(tempfile.mkdtemp(dir="/var/tmp"))
    root.chmod(0o755)
    home, service = root / "home", root / "ollama"
    regbisect("synthetic", service / ".ollama/models")
    home.mkdir()
    subprocess.run(["chown", "-R", str(SERVICE), service], check=True)
    os.chown(home, USER, USER)
    service.chmod(0o750)
    monkeypatch.chdir(home)
    monkeypatch.setenv("OLLAMA_MODELS", str(service / ".ollama/models"))
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("REGBISECT_CACHE", str(home / "cache"))
    yield service
    shutil.rmtree(root)


def as_user(*arguments, status=0):
    command = ["unshare", "--mount", "sh", "-ec", AS_USER, ROOT, *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return Ran(ran.returncode, ran.stdout, ran.stderr)


def test_the_main_jobs_work_once_the_store_is_opened_as_we_say(machine):
    ends = ["--from", "conda", "--versions", "0.9.0,0.9.6"]
    refusal = as_user("investigate", *ends, status=2).stderr
    assert "You may not read" in refusal and "synthetic one" not in refusal
    advised = refusal.split("`")[1].removeprefix("sudo ")
    subprocess.run(advised, shell=True, check=True, env=os.environ | {"USER": str(USER)})
    before = fingerprint(machine)

    cold = as_user("run", *ends, "--scenario", "cold-load", "--max-rounds", 1)
    assert "Using your newest chat model" in cold.stderr and "page_cache" not in cold.warnings
    Path("chat.yaml").write_text(
        "steps: [{chat: {messages: 5, lines: 2, words: 6}, max_tokens: 8}]"
    )
    options = ["--scenario", "chat.yaml", "--metric", "ttft", "--max-rounds", 8]
    found = as_user("bisect", *ends, *options)
    assert found.blamed == ["0.9.6"]
    assert as_user("verify", found.folder / "report.zip").result["verified"] == "reproduced"
    assert as_user("explain", found.folder, "--only", "functions", "--max-rounds", 4).result[
        "complete"
    ]
    ran = as_user("investigate", *ends, *options)
    advice = [(step["action"], step["target"]) for step in ran.result["advice"]]
    assert ("stay", "0.9.0") in advice, ran.stderr
    assert fingerprint(machine) == before


def test_without_go_a_repository_is_bisected_with_the_go_that_it_asks_for(machine, monkeypatch):
    module = "module example.org/app\n\ngo 1.24.1\n"
    repo = Repo(files={"go.mod": module, "main.go": GO_PROGRAM.format(100)})
    commits = [
        repo.commit("Change", {"main.go": GO_PROGRAM.format(cost)}) for cost in (101, 300, 301)
    ]
    subprocess.run(["chown", "-R", str(USER), repo.path], check=True)
    Path("bin").mkdir()
    for tool in ("git", "sh", "unshare", "mount", "mkdir", "setpriv"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    job = ["bisect", *repo.ends(), "--command", "./app 2>&1"]
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(Path("bin").absolute()))
        for name in ("GOROOT", "GOPATH", "GOCACHE", "GOTOOLCHAIN"):
            bare.delenv(name, raising=False)
        assert "--toolchain" in as_user(*job, status=4).stderr
        ran = as_user(*job, "--toolchain")
    assert ran.blamed == [commits[1]]
    assert ran.result["targets"][commits[1]]["packages"]["go-nocgo"].startswith("1.24.")
    assert "go1.24." in (ran.folder / ran.launches[-1].log).read_text()
    assert not Path("go").exists() and not Path(".cache/go-build").exists()
