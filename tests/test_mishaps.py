"""Odd folders, settings and options give a result or a true message."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.repos import BENCH, Repo
from tests.support.world import (
    REGBISECT,
    lines_of,
    linux,
    posix,
    regbisect,
    server_options,
    servers,
)


def quick(*options, **how):
    return regbisect(
        "run", *servers(a={}, b={}), *server_options(), "--max-rounds", 1, *options, **how
    )


@pytest.mark.parametrize("kind", ["plan", "workload", "target"])
def test_a_journal_without_one_of_its_lines_is_refused_clearly(kind):
    journal = quick().folder / "journal.jsonl"
    lines = lines_of(journal)
    journal.write_text("".join(line for line in lines if f'"type":"{kind}"' not in line))
    assert "anew" in (said := regbisect("report", status=2).stderr) or "again" in said


@linux
def test_a_folder_whose_name_is_not_utf_8(monkeypatch):
    (folder := Path(os.fsdecode(b"caf\xe9"))).mkdir()
    monkeypatch.chdir(folder)
    assert quick("--out", "out").result["launches"] == 2
    assert "Not sure yet" in regbisect("report").stdout


@linux
@pytest.mark.parametrize(("command", "status"), [("report", 4), ("judge", 128)])
def test_too_little_address_space_is_no_verdict(command, status):
    ran = subprocess.run(
        ["sh", "-c", 'ulimit -v 400000; exec "$@"', "-", *REGBISECT, command],
        capture_output=True,
        text=True,
    )
    assert ran.returncode == status and "ulimit" in ran.stderr


def test_a_time_in_an_unknown_unit_is_refused_with_an_example():
    assert "1h30m" in quick("--max-time", "1 hour", status=2).stderr


def test_options_without_effect_are_told():
    told = [
        one["message"] for one in quick("--image", "x", "--higher-is-better").result["warnings"]
    ]
    assert "`--image` has no effect with local binaries." in told
    assert "`--higher-is-better` has no effect without `--command`." in told


def test_a_model_beside_a_folder_of_its_name():
    regbisect("synthetic", "own-models")
    library = Path("own-models/manifests/registry.ollama.ai/library")
    (library / "synthetic").rename(library / "smol")
    Path("smol").mkdir()
    assert quick("--model", "smol").result["workloads"][0]["model"] == "smol:latest"


@posix
def test_the_users_git_settings_do_not_matter(monkeypatch):
    repo = Repo()
    repo.commit("Café", {})
    Path("config").write_text(
        "[safe]\nbareRepository=explicit\n[i18n]\nlogOutputEncoding=ISO-8859-1"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path("config").absolute()))
    ran = regbisect(
        "run",
        "--repo",
        repo.path,
        "--versions",
        "main~1,main",
        "--command",
        BENCH,
        "--max-rounds",
        1,
    )
    assert "Café" in [one["subject"] for one in ran.result["targets"].values()]


@pytest.mark.pictures
def test_a_picture_of_the_users_is_left_alone():
    Path("out").mkdir()
    Path("out/timeline.png").write_text("mine")
    quick("--out", "out")
    regbisect("report")
    assert (
        Path("out/timeline.png").read_text() == "mine"
        and Path("out/regbisect-timeline.png").exists()
    )


def test_a_key_at_the_wrong_level_is_told_as_that():
    Path("a.yaml").write_text("repeat: 2\nsteps: [{chat: x}]")
    assert "another level" in regbisect("scenarios", "a.yaml", status=2).stderr
