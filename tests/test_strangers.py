"""A stored command runs only for the user who made it, and nothing of theirs is written over."""

import shutil
import stat
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.github import TGZ, release
from tests.support.repos import BENCH, Repo
from tests.support.world import posix, regbisect, server_options
from tests.test_verdicts import printing

pytestmark = posix


@pytest.fixture
def marked(tmp_path):
    """Returns the options of a job whose command leaves the file `ran` here."""
    repo = Repo()
    repo.idle(1)
    repo.cost("slow", 100)
    Path("bench.sh").write_text(f"touch {tmp_path}/ran; {BENCH}")
    Path("build.sh").write_text(f"touch {tmp_path}/ran")
    scripts = ["--command", f"sh {tmp_path}/bench.sh", "--build", f"sh {tmp_path}/build.sh"]
    return ["--repo", repo.path, *scripts]


def become_another_user(monkeypatch):
    Path("ran").unlink()
    monkeypatch.setenv("REGBISECT_CACHE", str(Path("another cache").absolute()))


@pytest.mark.parametrize("command", ["explain", "resume --max-rounds 30", "bisect"])
def test_an_unpacked_zip_runs_nothing_unasked(command, marked, monkeypatch):
    theirs = regbisect("run", *marked, "--versions", "main~2,main", "--max-rounds", 4).folder
    archive = shutil.move(theirs / "report.zip", "report.zip")
    shutil.rmtree(theirs)
    zipfile.ZipFile(archive).extractall(theirs)
    become_another_user(monkeypatch)
    said = regbisect(*command.split(), status=2).stderr
    assert "--command sh" in said and "--build sh" in said and "add --trust" in said
    assert not Path("ran").exists()


def test_a_folder_is_the_users_own_only_while_it_holds_their_options(marked):
    folder = regbisect("run", *marked, "--versions", "main~2,main", "--max-rounds", 1).folder
    regbisect("resume", "--max-rounds", 2)
    journal = folder / "journal.jsonl"
    journal.write_text(journal.read_text().replace("bench.sh", "other.sh"))
    assert "other.sh" in regbisect("resume", "--max-rounds", 3, status=2).stderr


def test_a_folder_of_someone_else_goes_on_once_it_is_trusted(marked, monkeypatch):
    regbisect("run", *marked, "--versions", "main~2,main")
    become_another_user(monkeypatch)
    assert regbisect("bisect", "--trust").blamed and Path("ran").exists()


def test_a_strangers_job_on_official_releases_needs_no_trust(github, monkeypatch):
    release(github, {"delay": 0.01}, {"delay": 0.1})
    monkeypatch.delenv("VK_DRIVER_FILES")  # A stranger may not choose a driver.
    Path("requests.jsonl").write_text('{"prompt": "Hello"}')
    work = ["--scenario", "requests.jsonl", "--max-rounds", 1]
    regbisect("run", "--from", "release", "--versions", "0.1.0,0.2.0", *work)
    monkeypatch.setenv("REGBISECT_CACHE", str(Path("another cache").absolute()))
    assert regbisect("resume", "--max-rounds", 2).row("ttft")["rounds"] == 2


def test_a_strangers_history_runs_only_what_the_command_line_names(marked, monkeypatch):
    regbisect("watch", *marked)
    become_another_user(monkeypatch)
    subprocess.run(["git", "-C", "repo", "branch", "-f", "other", "main~1"], check=True)
    assert "--command sh" in regbisect("watch", "--versions", "other", status=2).stderr
    assert not Path("ran").exists()
    regbisect("watch", *marked, "--versions", "other")
    assert Path("ran").exists()


def test_a_release_without_a_checksum_is_told_in_the_report(github):
    release(github, {}, {})
    github.releases["v0.2.0"] = {TGZ: github.releases["v0.2.0"][TGZ]}
    options = ["--from", "release", "--versions", "0.1.0,0.2.0", *server_options()[2:]]
    for _ in ("downloaded", "cached"):
        ran = regbisect("run", *options, "--max-rounds", 1)
        assert "0.2.0" in ran.warnings["no_checksum"]
        assert "only the size" in (ran.folder / "report.md").read_text("utf-8")


def test_a_results_folder_ignores_itself_and_its_journal_is_the_owners_alone():
    repo = Repo()
    ran = regbisect("run", *printing(a=[1], b=[9]), "--env", "TOKEN=x", "--out", "repo/out")
    assert repo.git("status", "--porcelain") == ""
    assert stat.S_IMODE((ran.folder / "journal.jsonl").stat().st_mode) == 0o600


def test_a_report_is_not_written_over_the_users_files():
    folder = regbisect("run", *printing(a=[1], b=[9])).folder
    for name in ("report.md", "result.json"):
        Path(name).write_text("mine")
    regbisect("report", folder, "--out", ".", status=2)
    assert Path("report.md").read_text() == Path("result.json").read_text() == "mine"
