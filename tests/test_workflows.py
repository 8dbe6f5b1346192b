"""The workflows' own scripts, run in a fresh clone as a runner would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.conftest import ROOT
from tests.support.repos import BENCH, Repo
from tests.support.world import REGBISECT, posix

pytestmark = [posix, pytest.mark.slow]


def passes(workflow, origin, command=BENCH, **variables):
    """Runs the named steps. After a failure only those with a condition run."""
    runner = Path("runner").absolute()
    shutil.rmtree(runner, ignore_errors=True)
    origin.git("clone", ".", runner / "checkout")
    for name, script in {
        "regbisect": f'{" ".join(REGBISECT)} "$@" $LIMIT',
        "gh": "touch ../commented",
    }.items():
        (runner / name).write_text(f"#!/bin/sh\n{script}\n")
        (runner / name).chmod(0o755)
    variables |= {"COMMAND": command, "RUNNER_TEMP": str(runner), "GITHUB_REF_NAME": "main"}
    variables |= {
        "GITHUB_STEP_SUMMARY": f"{runner}/summary",
        "REGBISECT_CACHE": f"{runner}/cache",
        "PATH": f"{runner}:{os.environ['PATH']}",
    }
    (job,) = YAML(typ="safe").load(ROOT / "bisect" / workflow)["jobs"].values()
    has_failed = False
    for step in job["steps"]:
        condition = step.get("if", "success()")
        if "name" in step and ("success" if has_failed else "failure") not in condition:
            script = ["bash", "-ec", step["run"]]
            ran = subprocess.run(script, cwd=runner / "checkout", env=os.environ | variables)
            has_failed |= ran.returncode != 0
    return not has_failed


@pytest.mark.parametrize(("cost", "is_worse"), [(0, False), (100, True)])
def test_the_gate_comments_only_when_something_got_worse(cost, is_worse):
    repo = Repo()
    repo.cost("new", cost)
    assert passes("gate-pull-request.yml", repo) != is_worse
    assert Path("runner/commented").exists() == is_worse


@pytest.mark.parametrize(
    ("script", "is_passed"),
    [
        ("echo 0", False),
        ("echo >> $RUNNER_TEMP/n; echo $((40 + $(wc -l < $RUNNER_TEMP/n) % 4 * 60))", True),
    ],
    ids=["zero", "noise"],
)
def test_of_all_doubts_the_gate_passes_only_noise(script, is_passed):
    repo = Repo(files={"bench.sh": "echo 100.1"})
    repo.commit("Change", {"bench.sh": script})
    assert passes("gate-pull-request.yml", repo, "sh bench.sh", LIMIT="--max-rounds 4") == is_passed


def test_the_gate_needs_nothing_that_a_fork_is_denied():
    workflow = ROOT / "bisect/gate-pull-request.yml"
    assert not re.search(r"\b(vars|secrets)\.", workflow.read_text())
    assert "SOURCE" in YAML(typ="safe").load(workflow)["env"]


def test_the_nightly_step_keeps_its_history_on_a_branch():
    repo = Repo()
    assert passes("watch-nightly.yml", repo)
    culprit = repo.cost("slow", 100)
    assert not passes("watch-nightly.yml", repo)
    assert culprit in repo.git("show", "performance:site/alerts/1/report.md")
    assert passes("watch-nightly.yml", repo, ACCEPT="1")
    assert "no open alert" in Path("runner/summary").read_text()
