"""Uncommitted work as a target."""

import subprocess

import pytest

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git import pins
from regbisect.artifacts.sources.git.repository import GitFailed, Repository
from regbisect.artifacts.sources.git.tree import WorkTree
from regbisect.files import remove_tree
from tests.support.repos import BENCH, Repo, fingerprint
from tests.support.world import regbisect


@pytest.fixture
def repo():
    return Repo(files={"costs/base": "100\n", "costs/gone": "50\n", ".gitignore": "ignored\n"})


def run(path, *options, status=0):
    chosen = ["--repo", path, "--versions", "HEAD,worktree", "--command", BENCH]
    return regbisect("run", *chosen, *options, status=status)


@pytest.mark.parametrize("is_split", ["false", "true"])
def test_all_that_git_would_add_is_measured_and_the_clone_is_untouched(repo, is_split):
    (repo.path / "costs/staged").write_text("1\n")
    repo.git("add", "costs/staged")
    repo.git("config", "core.splitIndex", is_split)
    (repo.path / ".git/info").mkdir(exist_ok=True)
    (repo.path / ".git/info/exclude").write_text("excluded\n")
    for name, cost in dict(base=200, staged=100, new=150, ignored=999, excluded=999).items():  # noqa: C408
        (repo.path / "costs" / name).write_text(f"{cost}\n")
    (repo.path / "costs/gone").unlink()
    before = fingerprint(repo.path)
    ran = run(repo.path / "costs", "--check", status=1)
    assert ran.row("value")["ratio"] == pytest.approx(3, rel=0.03)
    assert "worktree (" in ran.stdout and "2000-01-01" not in str(ran.result)
    assert fingerprint(repo.path) == before


def test_a_clean_tree_is_head_also_beside_earlier_results(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    assert "same_commit" in run(".", "--max-rounds", 1).warnings
    assert "HEAD and worktree are one commit" in run(".", "--check", status=2).stderr


def test_a_resumed_job_measures_the_same_snapshot_or_refuses(repo, cache):
    work = repo.path / "costs/new"
    work.write_text("150\n")
    run(repo.path, "--max-rounds", 1)
    work.write_text("900\n")
    assert regbisect("resume", "--max-rounds", 2).row("value")["target_value"] < 310
    remove_tree(cache / "work")
    remove_tree(cache / "builds")
    refused = regbisect("resume", "--max-rounds", 8, status=2)
    assert "The uncommitted work has changed" in refused.stderr
    work.write_text("150\n")
    row = regbisect("resume", "--max-rounds", 8).row("value")
    assert row["verdict"] == "worse" and row["target_value"] < 310


def test_later_jobs_follow_the_snapshot(repo):
    (repo.path / "costs/new").write_text("150\n")
    (repo.path / "notes").write_text("harmless\n")
    taken = run(repo.path).row("value")["target"]
    (repo.path / "costs/new").unlink()
    assert regbisect("bisect").blamed == [taken]
    patch = (regbisect("explain", "--only", "hunks").folder / "undo.patch").read_text()
    assert "costs/new" in patch and "notes" not in patch


def test_files_outside_a_sparse_checkout_are_not_taken_for_deleted(repo):
    repo.git("sparse-checkout", "set", "--no-cone", "/*", "!gone")
    assert "are one commit" in run(repo.path, "--check", status=2).stderr


def test_a_linked_work_tree_has_its_own_work(repo):
    repo.git("worktree", "add", "../linked")
    linked = repo.path.with_name("linked")
    (linked / "costs/new").write_text("150\n")
    assert run(linked).row("value")["ratio"] == pytest.approx(2, rel=0.03)


def test_work_within_a_submodule_is_refused(repo):
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", Repo("inner").path, "lib")
    repo.commit("Add a library", {})
    (repo.path / "lib/costs/base").write_text("900\n")
    before = fingerprint(repo.path)
    assert "submodule lib has uncommitted work" in run(repo.path, status=2).stderr
    assert fingerprint(repo.path) == before


def test_a_branch_of_that_name_and_a_bare_clone_are_refused(repo):
    subprocess.run(["git", "clone", "--quiet", "--bare", repo.path, "bare"], check=True)
    assert "has no checkout" in run("bare", status=2).stderr
    repo.git("branch", "worktree")
    assert "Write refs/heads/worktree" in run(repo.path, status=2).stderr


def test_a_submodule_with_a_space_in_its_name_is_checked_out():
    inner, repo = Repo("inner"), Repo()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "my lib")
    commit = repo.commit("Add it", {})
    repository = Repository(str(repo.path), Cache())
    with (tree := WorkTree(repository)).at(commit):
        tree.check_out_submodules()
        assert (tree.path / "my lib/costs/base").exists()
    assert pins.of(repository, commit)["my lib"].revision == inner.first


def test_git_never_runs_in_the_users_folder_when_ours_is_gone(repo, monkeypatch):
    tree = WorkTree(Repository(str(repo.path), Cache()))
    (repo.path / "unsaved").touch()
    monkeypatch.chdir(repo.path)
    with pytest.raises(GitFailed):
        tree.clean()
    assert (repo.path / "unsaved").exists()
