"""`bisect` on histories as they really are."""

import json
import subprocess
from dataclasses import replace

import pytest

from regbisect.domain.events import Progress
from regbisect.domain.spec import SourceSpec
from regbisect.files.journal_lines import encode
from regbisect.jobs.planning import inherit
from regbisect.jobs.storage.journals import Stored
from tests.support.repos import BENCH, Repo, fingerprint
from tests.support.world import REGBISECT, posix, regbisect


def bisect(repo, *options, good=None, status=0):
    return regbisect("bisect", *repo.ends(good), "--command", BENCH, *options, status=status)


@pytest.fixture
def repo():
    return Repo()


def test_the_culprit_is_confirmed_and_proved_and_the_checkout_is_untouched(repo):
    previous = repo.idle(40)[-1]
    culprit = repo.cost("slow", 100)
    repo.idle(23)
    (repo.path / "costs/base").write_text("uncommitted work")
    before = fingerprint(repo.path)
    ran = bisect(repo)
    (found,) = ran.result["culprits"]
    assert (found["target"], found["previous"], found["candidates"]) == (
        culprit,
        previous,
        [culprit],
    )
    assert found["confirmed"] and found["ratio"] == pytest.approx(2, rel=0.05)
    assert found["revert"]["recovered"] == pytest.approx(1, abs=0.1)
    assert ran.result["builds"] <= 2 + 7 + 1
    assert fingerprint(repo.path) == before


def test_no_change_blames_nothing_after_two_builds(repo):
    repo.idle(30)
    ran = bisect(repo)
    assert (ran.blamed, ran.result["builds"]) == ([], 2)
    assert "Nothing to blame" in ran.stdout


@posix
def test_a_bare_bisect_follows_the_newest_run_with_its_settings(repo):
    repo.git("tag", "v0.9.1")
    repo.idle(3)
    repo.git("tag", "-a", "-m", "Release", "v0.9.2")
    repo.idle(3)
    repo.git("tag", "v0.10.0-rc1")
    culprit = repo.cost("slow", 100)
    repo.git("tag", "v0.10.0")
    command = f'test "$MODE" = on && {BENCH}'
    options = [
        "--repo",
        repo.path,
        "--command",
        command,
        "--env",
        "MODE=on",
        "--out",
        "../elsewhere",
    ]
    run = regbisect("run", "--versions", "v0.9.1..0.10.0", *options)
    assert [each["target"] for each in run.result["comparisons"]] == ["0.9.2", "0.10.0"]
    ran = regbisect("bisect", "--no-revert-proof")
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["revert"] is None
    assert ran.row("value")["baseline"] == "0.9.2"
    assert "The versions before the search" in (ran.folder / "report.md").read_text()


def test_a_bare_bisect_without_a_run_says_what_to_give(repo):
    assert "--good and --bad" in regbisect("bisect", "--repo", repo.path, status=2).stderr


def test_several_culprits_each_get_their_share(repo):
    repo.idle(9)
    small = repo.cost("small", 50)
    repo.idle(14)
    large = repo.cost("large", 300)
    repo.idle(5)
    ran = bisect(repo, "--no-revert-proof")
    assert ran.blamed == [large, small]
    assert [each["share"] for each in ran.result["culprits"]] == pytest.approx(
        [0.73, 0.27], abs=0.04
    )


@pytest.mark.parametrize("before", [3, 12])
def test_a_culprit_that_was_reverted_and_landed_again(repo, before):
    repo.idle(before)
    first = repo.cost("slow", 100)
    repo.idle(16 - before)
    repo.git("revert", "--no-edit", first)
    repo.idle(2)
    again = repo.commit("Land it again", {"costs/slow": "100\n"})
    repo.idle(4)
    assert bisect(repo).blamed == [again]


def test_find_fix(repo):
    repo.idle(6)
    fix = repo.cost("base", 40)
    repo.idle(9)
    options = ["--repo", repo.path, "--versions", f"{repo.first}..main", "--command", BENCH]
    assert regbisect("bisect", *options).blamed == []
    ran = regbisect("bisect", *options, "--find-fix")
    assert ran.blamed == [fix]
    assert ran.result["culprits"][0]["revert"]["recovered"] == pytest.approx(1, abs=0.1)
    assert regbisect("bisect", *options, "--higher-is-better").blamed == [fix]


@posix
@pytest.mark.parametrize(
    "options",
    [["--build", "test ! -e broken"], ["--command", f"test -e broken && exit 125; {BENCH}"]],
)
def test_a_broken_stretch_gives_the_exact_range(repo, options):
    previous = repo.idle(5)[-1]
    stretch = [repo.commit("Break", {"broken": ""}), repo.cost("slow", 100), *repo.idle(1)]
    stretch.append(repo.commit("Mend", {"broken": None}))
    repo.idle(8)
    ran = bisect(repo, *options)
    (found,) = ran.result["culprits"]
    assert (found["target"], found["previous"], found["candidates"]) == (None, previous, stretch)
    assert {each["target"] for each in ran.result["untestable"]} == set(stretch[:3])


@posix
def test_a_timeout_is_evidence_of_slowness(repo):
    repo.idle(2)
    culprit = repo.commit("Hang", {"hang": ""})
    repo.idle(1)
    ran = bisect(
        repo,
        "--command",
        f"test -e hang && sleep 60; {BENCH}",
        "--timeout",
        "0.25",
        "--no-revert-proof",
    )
    assert ran.blamed == [culprit]
    assert ran.result["culprits"][0]["ratio"] is None and "timed out" in ran.stdout


def test_ends_on_different_branches_start_at_the_merge_base(repo):
    repo.git("checkout", "-b", "stable")
    repo.commit("Backport", {"notes": "x"})
    repo.git("checkout", "main")
    repo.idle(4)
    culprit = repo.cost("slow", 100)
    repo.idle(2)
    ran = bisect(repo, good="stable")
    assert ran.blamed == [culprit] and repo.first[:10] in ran.warnings["merge_base"]


def test_swapped_ends_are_refused(repo):
    repo.idle(2)
    options = ["--repo", repo.path, "--good", "main", "--bad", repo.first, "--command", BENCH]
    assert "--find-fix" in regbisect("bisect", *options, status=2).stderr


def test_a_culprit_inside_a_merged_branch(repo):
    repo.git("checkout", "-b", "feature")
    repo.idle(3)
    culprit = repo.cost("slow", 100)
    repo.idle(4)
    repo.git("checkout", "main")
    repo.commit("Meanwhile", {"notes": "x"})
    repo.git("merge", "--no-ff", "-m", "Merge", "feature")
    repo.idle(3)
    ran = bisect(repo)
    assert ran.blamed == [culprit] and "merged_branch" in ran.warnings


@posix
def test_a_merge_is_blamed_when_only_the_combination_is_slow(repo):
    repo.git("checkout", "-b", "feature")
    repo.commit("One half", {"one": ""})
    repo.git("checkout", "main")
    repo.commit("The other", {"other": ""})
    repo.git("merge", "--no-ff", "-m", "Merge", "feature")
    ran = bisect(repo, "--command", f"test -e one -a -e other && echo 300 || {{ {BENCH}; }}")
    assert ran.blamed == [repo.git("rev-parse", "HEAD")]
    assert f"Commit {ran.blamed[0][:10]} made" in ran.stdout  # not `main`, which will move
    assert ran.result["culprits"][0]["revert"]["recovered"] > 0.9


def test_a_path_filter_saves_builds_and_cannot_cause_wrong_blame(repo):
    repo.idle(50)
    repo.commit("Edit the manual", {"docs/a": "x"})
    repo.idle(50)
    culprit = repo.cost("slow", 100)
    repo.idle(50)
    filtered = bisect(repo, "--path", "costs", "--no-revert-proof")
    assert filtered.blamed == [culprit] and filtered.result["builds"] <= 5
    assert bisect(repo, "--path", "docs", "--no-revert-proof").blamed == [culprit]


def test_gradual_drift_has_no_culprit(repo):
    for step in range(1, 31):
        repo.cost("base", round(100 * 1.015**step, 2))
    ran = bisect(repo)
    assert ran.blamed == [] and "gradual" in ran.warnings


def test_a_conflicting_revert_is_said_and_not_forced(repo):
    culprit = repo.cost("base", 200)
    repo.cost("base", 201)
    ran = bisect(repo)
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["revert"] is None
    assert "revert_conflict" in ran.warnings


@posix
def test_a_command_can_print_several_numbers(repo):
    culprit = repo.cost("slow", 100)
    repo.idle(2)
    command = f'echo noise; echo "{{\\"size\\": 5, \\"time\\": $({BENCH})}}"'
    ran = bisect(repo, "--command", command)
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["comparison"]["metric"] == "time"
    assert (
        "prints only size, time"
        in bisect(repo, "--command", command, "--metric", "tim", status=4).stdout
    )


@posix
@pytest.mark.parametrize("how", [[], ["--no-checkout"]])
@pytest.mark.slow
def test_judge_serves_a_plain_git_bisect_run(repo, how):
    repo.idle(2)
    culprit = repo.cost("slow", 100)
    repo.idle(3)
    repo.git("bisect", "start", *how, "main", repo.first)
    assert f"{culprit} is the first" in repo.git(
        "bisect", "run", *REGBISECT, "judge", "--command", BENCH
    )


@posix
def test_judge_skips_the_untestable_and_stops_when_the_ends_agree(repo):
    broken = repo.commit("Break", {"broken": ""})
    repo.commit("Mend", {"broken": None})
    judge = [*REGBISECT, "judge", "--good", repo.first, "--bad", "main", "--command", BENCH]
    repo.git("checkout", broken)
    assert subprocess.run([*judge, "--build", "test ! -e broken"], cwd=repo.path).returncode == 125
    assert subprocess.run(judge, cwd=repo.path).returncode == 128


@posix
@pytest.mark.parametrize(
    ("printed", "status"), [({"x": 0, "y": 100}, 125), ({"y": 100}, 125), ({"x": 100, "y": 300}, 0)]
)
def test_judge_goes_by_the_metric_on_which_the_ends_differ(printed, status, monkeypatch):
    repo = Repo(files={"out": json.dumps({"x": 100, "y": 100})})
    middle = repo.commit("Change", {"out": json.dumps(printed)})
    repo.commit("Slow down", {"out": json.dumps({"x": 200, "y": 100})})
    repo.git("checkout", middle)
    monkeypatch.chdir(repo.path)
    regbisect("judge", "--good", repo.first, "--bad", "main", "--command", "cat out", status=status)


def test_a_mistyped_option_stops_git_and_is_no_verdict():
    regbisect("judge", "--margin", "five", status=128)


def test_a_branch_that_shows_little_of_a_merges_change_does_not_take_the_blame(repo):
    repo.git("checkout", "-b", "feature")
    repo.cost("small", 30)
    repo.git("checkout", "main")
    repo.idle(1)
    repo.git("merge", "--no-ff", "--no-commit", "feature")
    merge = repo.commit("Merge", {"costs/small": None, "costs/large": "300\n"})
    assert bisect(repo).blamed == [merge]


def test_a_slowdown_that_was_undone_without_a_word_is_looked_past(repo):
    repo.cost("old", 200)
    repo.idle(12)
    repo.commit("Tune", {"costs/old": None})
    culprit = repo.cost("new", 200)
    assert bisect(repo).blamed == [culprit]


def test_a_fix_on_the_good_ends_own_branch_is_pointed_to(repo):
    repo.git("checkout", "-b", "stable")
    repo.cost("base", 30)
    repo.git("checkout", "main")
    repo.idle(3)
    ran = bisect(repo, "--check", good="stable", status=1)
    assert ran.blamed == [] and "other_branch" in ran.warnings


@posix
def test_a_metric_that_one_side_lacks_does_not_pass_a_check(repo):
    repo.commit("Report less", {"less": ""})
    command = """test -e less && echo '{"x": 1}' || echo '{"x": 100, "y": 100}'"""
    assert (
        "not compared on `y`"
        in bisect(repo, "--command", command, "--check", status=3).warnings["metric_missing"]
    )


@posix
def test_a_merge_base_that_cannot_be_built_is_passed_by(repo):
    repo.commit("Break", {"broken": ""})
    repo.git("checkout", "-b", "stable")
    repo.commit("Mend it here", {"broken": None, "notes": "x"})
    repo.git("checkout", "main")
    repo.idle(1)
    repo.commit("Mend", {"broken": None})
    repo.idle(3)
    culprit = repo.cost("slow", 100)
    repo.idle(2)
    ran = bisect(repo, "--build", "test ! -e broken", good="stable")
    assert ran.blamed == [culprit] and "other_branch" not in ran.warnings
    assert ran.result["culprits"][0]["revert"]["recovered"] > 0.9


@posix
def test_a_change_hidden_behind_an_untestable_merge_base_is_not_called_absent(repo):
    repo.commit("Break", {"broken": ""})
    repo.git("checkout", "-b", "stable")
    repo.commit("Mend it here", {"broken": None})
    repo.git("checkout", "main")
    repo.commit("Mend it, slowly", {"broken": None, "costs/slow": "100\n"})
    repo.idle(2)
    ran = bisect(repo, "--build", "test ! -e broken", good="stable")
    assert ran.blamed == [] and ran.warnings.keys() == {"merge_base", "untestable_base"}


def test_the_tags_between_the_ends_cost_no_git_calls(repo, monkeypatch):
    tags = "".join(f"create refs/tags/b{at} {sha}\n" for at, sha in enumerate(repo.idle(400), 1))
    subprocess.run(["git", "update-ref", "--stdin"], cwd=repo.path, input=tags.encode(), check=True)
    monkeypatch.setenv("GIT_TRACE", str(trace := repo.path.with_name("trace")))
    regbisect("bisect", "--repo", repo.path, "--good", "b1", "--bad", "b400", "--command", BENCH)
    assert 10 < trace.read_text().count("built-in: git") < 80


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"source": "conda"}, ("conda", None, None)),
        ({"repo": "clone"}, ("auto", None, "clone")),
        ({"image": "other"}, ("auto", "other", None)),
        ({}, ("docker", "mine", None)),
    ],
)
def test_a_newly_named_source_wins_over_the_runs(repo, given, expected):
    repo.cost("slow", 100)
    ran = regbisect("run", "--repo", repo.path, "--versions", "main~1,main", "--command", BENCH)
    start, *rest = ran.journal.records
    from_image = replace(start.spec, sources=SourceSpec(source="docker", image="mine"))
    (ran.folder / "journal.jsonl").write_bytes(encode([replace(start, spec=from_image), *rest]))
    sources = inherit.step_of(Stored(ran.folder), given, Progress())[0].sources
    assert (sources.source, sources.image, sources.repo) == expected


def levels(repo, changes, length=40):
    """Commits that each change a file of their own, and at these positions also other files."""
    return [repo.commit("Work", {f"src/{at}": "", **changes.get(at, {})}) for at in range(length)]


@posix
@pytest.mark.parametrize(
    ("temporary", "mend"),
    [
        ({"costs/t": "20\n"}, {"costs/t": "0\n"}),  # its revert conflicts
        ({"costs/t": "50\n"}, {"costs/u": "-50\n"}),
        ({"costs/t": "-50\n"}, {"costs/u": "50\n"}),
        ({"costs/t": "20\n"}, {"off": ""}),  # its revert does nothing
    ],
)
def test_a_temporary_change_is_told_and_the_lasting_step_is_blamed(repo, temporary, mend):
    commits = levels(repo, {5: temporary, 26: mend, 29: {"costs/real": "20\n"}})
    files = "$(ls costs/* | grep -v $(test -e off && echo costs/t || echo none))"
    ran = bisect(repo, "--command", BENCH.replace("costs/*", files))
    assert ran.blamed == [commits[29]] and commits[5][:10] in ran.warnings["temporary"]


@posix
def test_a_stretch_of_zeros_is_passed_over(repo):
    commits = levels(repo, {3: {"costs/real": "50\n"}, 15: {"zero": ""}, 25: {"zero": None}})
    ran = bisect(repo, "--command", f"test -e zero && echo 0 || {{ {BENCH}; }}")
    assert ran.blamed == [commits[3]] and "no_value" in ran.warnings


def test_a_step_like_those_between_any_two_builds_is_not_blamed(repo):
    luck = [100, 94, 103, 97, 106, 99, 93, 104, 110, 101, 95, 107, 98, 105, 96, 102, 109]
    for cost in luck[1:]:
        repo.cost("base", cost)
    ran = bisect(repo)
    assert ran.blamed == [] and ran.warnings.keys() & {"build_noise", "gradual"}


def test_a_culprit_is_told_at_once_and_a_small_remainder_waits_for_resume(repo):
    commits = levels(repo, {8: {"costs/large": "1200\n"}, 30: {"costs/small": "200\n"}})
    ran = bisect(repo, "--no-revert-proof")
    assert ran.blamed == [commits[8]] and f"Confirmed {commits[8][:10]}" in ran.stderr
    assert "regbisect resume" in ran.warnings["remainder"]
    ran = regbisect("resume")
    assert ran.blamed == [commits[8], commits[30]] and "remainder" not in ran.warnings


@posix
def test_commits_to_docs_and_ci_are_tried_last_but_can_be_blamed(repo):
    for at in range(30):
        repo.commit("Write", {["README.md", "docs/a.txt", ".github/ci.yml"][at % 3]: str(at)})
        if at == 7:
            culprit = repo.cost("slow", 100)
    ran = bisect(repo, "--no-revert-proof")
    assert ran.blamed == [culprit] and ran.result["builds"] <= 4
    ran = bisect(
        repo, "--command", "test -e README.md && echo 200 || echo 100", "--no-revert-proof"
    )
    assert ran.blamed == [repo.git("rev-list", "--reverse", "main").split()[1]]
