"""The commit without a compiler: suspects, published binaries, and the way through a pin."""

import json
import shutil
from pathlib import Path

import pytest

from regbisect.artifacts.sources import conda
from regbisect.domain.launch import Launch
from regbisect.domain.records import Ranked
from regbisect.domain.target import Delivery, Program
from regbisect.jobs.lab.journalled import JournalledLab
from tests.support.github import release, release_build
from tests.support.hosted import Hosted
from tests.support.repos import Repo
from tests.support.world import lines_of, posix, processes, regbisect, server_options, shared_text

pytestmark = posix
FAST, SLOW = {"delay": 0.015}, {"delay": 0.09}
TELLING = SLOW | {"log": "checking every token twice"}
OLLAMA, LLAMA = "ollama/ollama", "ggml-org/llama.cpp"
PAGE = f"https://github.com/{OLLAMA}"


def investigate(versions, *options, status=0):
    Path("requests.jsonl").write_text(json.dumps({"prompt": "a question"}))
    work = ["--scenario", "requests.jsonl", "--metric", "ttft", "--model", "synthetic"]
    return regbisect("investigate", "--versions", versions, *work, *options, status=status)


def others(repo, number):
    return [
        repo.commit(f"Tidy {at}", {f"{len(repo.git('ls-files'))}.go": "x\n"})
        for at in range(number)
    ]


def slowed(github, before=5, after=5, **hosting):
    """The culprit between 0.1.0 and 0.2.0 adds a log line. Its builds are the test server too."""
    release(github, FAST, TELLING)
    repo = Repo(files={"behaviour.json": json.dumps(FAST)})
    repo.git("tag", "v0.1.0")
    others(repo, before)
    files = {"behaviour.json": json.dumps(TELLING), "a.go": 'log("checking every token twice")\n'}
    culprit = repo.commit("Check `twice` <b>", files)
    others(repo, after)
    repo.git("tag", "-a", "-m", "Release", "v0.2.0")
    repo.git("remote", "add", "origin", PAGE)
    github.histories[OLLAMA] = Hosted(repo, OLLAMA, **hosting)
    return repo, culprit


def api_calls(github):
    return [path for path, _ in github.seen if "/compare/" in path or "/commits/" in path]


def test_a_job_without_builds_lists_its_suspects_on_the_first_page_and_blames_none(github):
    repo, culprit = slowed(github)
    ran = investigate("0.1.0..0.2.0", "--from", "release", "--repo", repo.path, "--no-build")
    (suspect,) = ran.result["suspects"]
    assert suspect["target"] == culprit and 0.1 < suspect["chance"] < 0.4
    assert suspect["reasons"] == ["It adds a line of `a.go` that only the newer side logs."]
    assert ran.blamed == ["0.2.0"] and not ran.result["builds"]
    headline, page = (ran.folder / "report.md").read_text().split("<details>")[0].split("\n", 1)
    assert "0.2.0" in headline and culprit[:10] not in headline + ran.stdout.split("\n")[0]
    assert "Suspects, not confirmed" in page and "No profile could be used" in page
    assert f"{PAGE}/commit/{culprit}" in page and "`Check 'twice' <b>`" in page
    assert f"Of 11 commits, the first suspect is {culprit[:10]}" in " ".join(ran.stdout.split())
    assert not any(launch.stage.phase == "requests" for launch in ran.launches)
    assert "--no-build" in ran.result["command"] and "bisect --good 0.1.0" in ran.stdout


def test_the_commit_behind_a_setting_that_helps_is_the_first_suspect(github):
    fast = FAST | {"settings": {"OLLAMA_NUM_PARALLEL": "2"}}
    slow = fast | {"settings": {"OLLAMA_NUM_PARALLEL": "1"}}
    repo, _ = slowed(github)
    github.releases.clear()
    release(github, fast, slow | {"slow_with": slow["settings"], "log": TELLING["log"]})
    culprit = repo.commit("Use one slot", {"config.go": "var NumParallel = 1\n"})
    repo.git("tag", "--force", "v0.2.0")
    first, _ = investigate("0.1.0..0.2.0", "--from", "release").result["suspects"]
    assert first["target"] == culprit and "the speed comes back" in first["reasons"][0]


def test_a_bisection_ranks_its_commits_only_where_builds_are_slow(github, monkeypatch):
    repo, culprit = slowed(github, before=20, after=43)
    options = [*repo.ends(), *server_options(), "--metric", "ttft", "--no-revert-proof"]
    quick = regbisect("bisect", *options)
    monkeypatch.setattr(JournalledLab, "build_cost", lambda lab: 100)
    slow = regbisect("bisect", *options)
    assert quick.blamed == slow.blamed == [culprit] and not quick.journal.of(Ranked)
    assert max(slow.journal.of(Ranked)[0].suspects, key=lambda one: one.chance).target == culprit
    assert len(slow.journal.targets) < len(quick.journal.targets) and not slow.result["suspects"]


def test_a_private_report_hides_what_the_suspects_touch(github):
    repo, _ = slowed(github)
    options = ["--from", "release", "--repo", repo.path, "--no-build", "--no-prompts"]
    shared = shared_text(investigate("0.1.0..0.2.0", *options).folder)
    assert "Suspects, not confirmed" in shared and "a.go" not in shared and "twice" not in shared


def test_without_a_clone_the_files_of_all_commits_come_in_one_request(github):
    _, culprit = slowed(github)
    ran = investigate("0.1.0..0.2.0", "--from", "release")
    assert [suspect["target"] for suspect in ran.result["suspects"]] == [culprit]
    assert github.histories[OLLAMA].fetches == 2 and not api_calls(github)
    assert f"--repo {github.url}/{OLLAMA}" in ran.stdout and not ran.result["builds"]


def test_our_clone_learns_of_a_later_release(github):
    repo, _ = slowed(github)
    investigate("0.1.0..0.2.0", "--from", "release")
    release(github, {"delay": 0.5}, first=3)
    repo.git("tag", "v0.3.0", only := repo.commit("Later", {"b.go": "x\n"}))
    ran = investigate("0.2.0..0.3.0", "--from", "release")
    assert [suspect["target"] for suspect in ran.result["suspects"]] == [only]
    assert "This is the only commit or merge" in (ran.folder / "report.md").read_text()
    assert not api_calls(github)


@pytest.mark.parametrize("serves_git", [True, False])
def test_the_only_commit_is_no_suspect_where_the_old_release_had_a_fix_of_its_own(
    github, serves_git
):
    repo, _ = slowed(github, serves_git=serves_git)
    repo.git("checkout", "-b", "hotfix", "main~1")
    repo.git("tag", "--force", "v0.1.0", repo.commit("Speed it up", {"fix.go": "x\n"}))
    ran = investigate("0.1.0..0.2.0", "--from", "release")
    assert ran.result["ranking"]["commits"] == 1 and not ran.result["suspects"]
    assert "the loss of a commit that only `0.1.0` has" in (ran.folder / "report.md").read_text()


def test_builds_that_fail_neither_blame_the_packaging_nor_drop_the_suspects(github):
    repo, culprit = slowed(github)
    ran = investigate("0.1.0..0.2.0", "--from", "release", "--repo", repo.path, "--build", "false")
    assert "ends_unsure" in ran.warnings and "not_in_builds" not in ran.warnings
    assert ran.result["suspects"][0]["target"] == culprit


def test_a_zip_does_not_agree_to_a_toolchain_for_its_reader(github):
    slowed(github)
    ran = investigate("0.1.0..0.2.0", "--from", "release", "--toolchain")
    assert not regbisect("verify", ran.folder / "report.zip").journal.start.spec.sources.toolchain


def test_without_git_the_api_serves_and_nothing_is_asked_twice(github, monkeypatch):
    _, culprit = slowed(github)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **how: name != "git" and which(name, **how))
    first = investigate("0.1.0..0.2.0", "--from", "release")
    assert [one["url"] for one in first.result["suspects"]] == [f"{PAGE}/commit/{culprit}"]
    assert len(api_calls(github)) == 12
    assert investigate("0.1.0..0.2.0", "--from", "release").result["suspects"]
    assert len(api_calls(github)) == 12


def test_a_long_range_is_paged_and_the_hours_calls_are_not_used_up(github):
    repo, culprit = slowed(github, after=0, serves_git=False)
    repo.git("tag", "--force", "v0.2.0", repo.idle(300)[-1])
    github.calls_left = 60
    ran = investigate("0.1.0..0.2.0", "--from", "release")
    assert ran.result["ranking"]["commits"] == 306 and github.calls_left == 25
    assert ran.result["suspects"][0]["target"] == culprit
    unread = ran.result["ranking"]["unread"]
    assert f"GitHub's limit left {unread} commits" in (ran.folder / "report.md").read_text()


def test_a_history_that_cannot_be_had_costs_only_the_suspects(github):
    release(github, FAST, SLOW)
    ran = investigate("0.1.0..0.2.0", "--from", "release")
    assert ran.blamed == ["0.2.0"] and ran.result["advice"] and not ran.result["ranking"]
    assert "has no v0.1.0...v0.2.0" in ran.warnings["no_history"]


def test_no_build_refuses_versions_that_only_builds_give(github):
    repo, _ = slowed(github)
    ran = investigate("main~3..main", "--repo", repo.path, "--no-build", status=2)
    assert "--no-build needs ready-made releases" in ran.stderr


def questions(ran):
    return [(launch.stage, launch.round, launch.target) for launch in ran.journal.of(Launch)]


def test_the_ranking_saves_builds_and_a_resumed_job_keeps_it(github):
    repo, culprit = slowed(github, before=20, after=43)
    options = ["--from", "release", "--repo", repo.path, "--build", "cp /bin/sh ollama"]
    ran = investigate("0.1.0..0.2.0", *options, "--no-revert-proof")
    built = {launch.target for launch in ran.launches if launch.stage.phase == "commits"}
    assert ran.blamed == [culprit] and not ran.result["suspects"] and len(built) <= 5

    asked, lines = questions(ran), lines_of(ran.folder / "journal.jsonl")
    cut = next(at for at, line in enumerate(lines) if '"phase":"commits"' in line)
    (ran.folder / "journal.jsonl").write_text("".join(lines[:cut]))
    shutil.rmtree(ran.folder / "logs")  # A second ranking would have no clue.
    regbisect("resume", ran.folder)
    assert len(ran.journal.of(Ranked)) == 1 and ran.blamed == [culprit]
    assert {target for _, _, target in questions(ran)} == {target for _, _, target in asked}


def builds_of_llama(github, slow_from=9406, lacking=(), **more):
    """Its commits are the builds from 9400 to 9416."""
    repo, commits = Repo("llama"), {}
    for number in range(9400, 9417):
        behaviour = (SLOW if number >= slow_from else FAST) | more
        files = {"behaviour.json": json.dumps(behaviour), "count.c": f"{number}\n"}
        commits[number] = repo.commit(f"Change {number}", files)
        if number not in lacking:
            repo.git("tag", f"b{number}")
            release_build(github, number, behaviour)
    github.histories[LLAMA] = Hosted(repo, LLAMA)
    return repo, commits


def moving_the_pin(github, log=""):
    release(github, FAST | {"log": log}, SLOW | {"log": log}, first=30)
    repo = Repo(files={"LLAMA_CPP_VERSION": "b9400\n"})
    repo.git("tag", "v0.30.0")
    others(repo, 3)
    bump = repo.commit("Bump llama.cpp", {"LLAMA_CPP_VERSION": "b9416\n"})
    repo.git("tag", "v0.31.0")
    github.histories[OLLAMA] = Hosted(repo, OLLAMA)
    return bump


@processes
def test_one_command_goes_through_the_pin_to_the_guilty_build(github):
    _, commits = builds_of_llama(github)
    moving_the_pin(github, log="llama-server -c 512 -np 2")
    github.calls_left = 60
    ran = investigate("0.30.0..0.31.0", "--from", "release", "--max-rounds", 30)
    inside = ran.result["culprits"][0]["inside"]
    assert (inside["name"], inside["previous"], inside["target"]) == ("llama.cpp", "9405", "9406")
    assert inside["url"].endswith(commits[9406]) and inside["comparison"]["ratio"] > 2
    assert ran.blamed == ["0.31.0"] and not ran.result["builds"] and not ran.result["suspects"]
    assert "from build 9406 on" in " ".join(ran.stdout.split())
    stock = next(launch for launch in ran.launches if launch.stage.phase == "inside search")
    assert "--ctx-size 512 --parallel 2" in (ran.folder / stock.log).read_text()
    assert not github.histories[LLAMA].fetches


def test_a_slowdown_that_the_stock_builds_lack_stops_at_the_pin(github):
    builds_of_llama(github, slow_from=9999)
    moving_the_pin(github)
    ran = investigate("0.30.0..0.31.0", "--from", "release")
    assert "does not hold between those two stock builds" in ran.warnings["not_behind_the_pin"]
    assert not ran.result["culprits"][0]["inside"] and not ran.result["suspects"]
    assert len({one.target for one in ran.launches if one.stage.phase == "inside search"}) == 2


def test_stock_builds_that_cannot_run_neither_blame_nor_clear_the_pin(github):
    builds_of_llama(github, fault="crash")
    bump = moving_the_pin(github)
    ran = investigate("0.30.0..0.31.0", "--from", "release", "--check", status=1)
    assert "pin_untested" in ran.warnings and "not_behind_the_pin" not in ran.warnings
    assert ran.blamed == ["0.31.0"] and ran.result["suspects"][0]["target"] == bump


def test_stock_builds_on_another_device_do_not_clear_the_pin(github):
    builds_of_llama(github, slow_from=9999)
    bump = moving_the_pin(github, log="offloaded 33/33 layers to GPU")
    ran = investigate("0.30.0..0.31.0", "--from", "release")
    assert {"pin_elsewhere", "unsure_of_the_pin"} <= ran.warnings.keys()
    assert "not_behind_the_pin" not in ran.warnings and ran.result["suspects"][0]["target"] == bump


def test_a_resumed_job_takes_back_what_it_could_not_test(github):
    moving_the_pin(github)
    ran = investigate("0.30.0..0.31.0", "--from", "release")
    assert "pin_untested" in ran.warnings
    builds_of_llama(github)
    journal = ran.folder / "journal.jsonl"
    journal.write_text("".join(lines_of(journal)[:-1]))
    regbisect("resume", ran.folder)
    assert ran.result["culprits"][0]["inside"]["target"] == "9406"
    assert "pin_untested" not in ran.warnings


def test_no_build_stops_before_the_pin(github):
    builds_of_llama(github)
    bump = moving_the_pin(github)
    ran = investigate("0.30.0..0.31.0", "--from", "release", "--no-build")
    assert "moves the pin of `llama.cpp`" in ran.result["suspects"][0]["reasons"][0]
    assert ran.result["suspects"][0]["target"] == bump
    assert not any("/download/b9" in path for path, _ in github.seen)


def test_a_job_that_was_cut_behind_the_pin_resumes(github):
    builds_of_llama(github, lacking=[9406])
    moving_the_pin(github)
    ran = investigate("0.30.0..0.31.0", "--from", "release")
    lines = lines_of(ran.folder / "journal.jsonl")
    cut = next(at for at, line in enumerate(lines) if '"phase":"inside search"' in line)
    (ran.folder / "journal.jsonl").write_text("".join(lines[: cut + 5]))
    regbisect("resume", ran.folder)
    inside = ran.result["culprits"][0]["inside"]
    assert (inside["previous"], inside["target"], inside["subject"]) == ("9405", "9407", None)
    assert "/compare/" in inside["url"]
    stock = [target for target in ran.journal.targets.values() if target.server == "llama.cpp"]
    assert len({target.workload for target in stock}) == 1


@pytest.fixture
def packaged(monkeypatch, github):
    """conda-forge has only the first build and the last."""

    def obtain(source, revision, pinned, log):
        folder = Path(revision.name).absolute()
        folder.mkdir(exist_ok=True)
        (folder / "behaviour.json").write_text(json.dumps(FAST if folder.name == "9400" else SLOW))
        return Delivery(Program(folder, folder / "llama-server"))

    offers = {name: {"flavour": "cpu", "size": 0} for name in ("9400", "9416")}
    monkeypatch.setattr(conda.Conda, "_list", lambda source, ends: offers)
    monkeypatch.setattr(conda.Conda, "obtain", obtain)
    return "9400..9416", "--server", "llama.cpp", "--from", "conda"


def test_published_binaries_name_the_commit_and_a_maintainer_verifies_it(github, packaged):
    _, commits = builds_of_llama(github, lacking=[9403, 9408])
    ran = investigate(*packaged)
    assert ran.blamed == [commits[9406]] and not ran.result["builds"]
    assert ran.stdout.startswith(f"llama.cpp commit {commits[9406][:10]} made")
    assert "To find the commit" not in ran.stdout and not ran.result["suspects"]
    assert regbisect("verify", ran.folder / "report.zip").result["verified"] == "reproduced"


def test_only_the_gap_between_two_binaries_is_built(github, packaged):
    repo, commits = builds_of_llama(github, lacking=[9406, 9407])
    gap = [commits[number] for number in (9406, 9407, 9408)]
    assert investigate(*packaged).result["culprits"][0]["candidates"] == gap
    build = ["--repo", repo.path, "--build", "cp /bin/sh llama-server", "--no-revert-proof"]
    ran = investigate(*packaged, *build)
    phases = ("builds", "commits")
    built = {launch.target for launch in ran.launches if launch.stage.phase in phases}
    assert ran.blamed == [commits[9406]]
    assert {ran.journal.targets[target].name for target in built} <= {commits[9405], *gap}


def test_binaries_that_lack_the_slowdown_blame_no_commit(github, packaged):
    builds_of_llama(github, slow_from=9999)
    ran = investigate(*packaged)
    assert ran.blamed == ["9416"] and "not_in_binaries" in ran.warnings


def test_binaries_that_crash_do_not_blame_the_packaging(github, packaged):
    builds_of_llama(github, fault="crash")
    ran = investigate(*packaged)
    assert "ends_unsure" in ran.warnings and "not_in_binaries" not in ran.warnings


def test_a_job_goes_on_without_binaries_once_the_hours_calls_are_used_up(github, packaged):
    builds_of_llama(github)
    github.calls_left = 0
    ran = investigate(*packaged)
    assert ran.result["complete"] and "GITHUB_TOKEN" in ran.warnings["no_binaries"]


@pytest.mark.parametrize("job", ["bisect", "investigate"])
def test_binaries_can_be_searched_by_name(github, job):
    _, commits = builds_of_llama(github)
    Path("requests.jsonl").write_text(json.dumps({"prompt": "a question"}))
    work = ["--server", "llama.cpp", "--scenario", "requests.jsonl", "--model", "synthetic"]
    ran = regbisect(job, "--versions", f"b9400..{commits[9416][:9]}", "--from", "binaries", *work)
    assert ran.blamed == [commits[9406]] and not ran.result["suspects"]
