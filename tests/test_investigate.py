"""From "it got slower" to advice that was measured."""

import json
import math
import os
import shlex
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from benchmarks import minimiser
from regbisect import findings
from regbisect.artifacts.sources import aliases, versions
from regbisect.domain.launch import processes
from regbisect.domain.metrics import METRICS
from regbisect.domain.records import Line
from regbisect.domain.result import Conclusion
from regbisect.jobs.storage.journals import Stored
from regbisect.report.pictures import across
from regbisect.report.result import worded
from regbisect.report.text.advice import what_to_do
from regbisect.report.text.next_steps import next_steps
from regbisect.search.minimise import Minimiser
from regbisect.servers import profile, tuning
from tests.support.repos import Repo
from tests.support.world import lines_of, posix, regbisect, server_options, servers

FAST, SLOW = {"delay": 0.015}, {"delay": 0.09}


def released(*behaviours):
    """A repository with the tags 1.0.0, 1.1.0 and so on, and the commit of each change."""
    repo, commits = Repo(files={"README": ""}), []
    for number, behaviour in enumerate(behaviours):
        commits.append(repo.commit("Change", {"behaviour.json": json.dumps(behaviour)}))
        repo.git("tag", f"v1.{number}.0", repo.idle(2)[-1])
    return ["--repo", repo.path, *server_options(), "--metric", "ttft"], commits


def advice(ran):
    """It leaves out a patch, which every investigation of a repository may end with."""
    remedies = [one for one in ran.result["advice"] if one["action"] != "patch"]
    return [(one["action"], one["target"], *one["settings"]) for one in remedies]


def test_a_lasting_slowdown_ends_with_the_release_to_stay_on_and_the_commit():
    options, commits = released(FAST, FAST, SLOW, SLOW, {"delay": 0.07})
    ran = regbisect("investigate", *options, "--versions", "1.0..1.3")
    advised = [("stay", "1.1.0"), ("report", "1.2.0")]
    assert advice(ran) == advised and ran.result["advice"][0]["commands"] == [
        "git apply undo.patch"
    ]
    assert ran.blamed == [commits[2]] and ran.result["culprits"][0]["revert"]["recovered"] > 0.8
    assert "The newest that could be tested, 1.4.0, is still" in ran.stderr
    assert "apply undo.patch" in ran.stdout.lower() and "go back to 1.1.0" in ran.stdout
    assert "copy it from the results into your checkout" in ran.stdout
    said = [
        ran.stderr.index(text)
        for text in (
            "is compared with",
            "First figures",
            "Which work",
            "Which release",
            "Is it fixed",
            "What should you do",
            "Which commit",
        )
    ]
    assert said == sorted(said)

    stored = Stored(ran.folder).journal
    result = worded(findings.of(stored), stored)
    dots = across.search(result, stored, result.lead).axes[0].lines[0].get_xdata()
    tried = [stored.targets[one.target] for one in ran.launches]
    on_the_line = [one for one in tried if one.revision.name in stored.of(Line)[-1].revisions]
    assert len(dots) == sum(not one.derived for one in on_the_line) < len(on_the_line)

    journal = ran.folder / "journal.jsonl"
    lines = lines_of(journal)
    cut = next(at for at, line in enumerate(lines) if '"phase":"newest"' in line) + 1
    journal.write_text("".join(lines[:cut]))
    assert "Go back to 1.1.0" in regbisect("report").stdout
    assert advice(regbisect("resume")) == advised
    assert journal.read_text().startswith("".join(lines[:cut]))


def test_a_cure_beyond_the_range_is_found_past_a_partial_one():
    options, _ = released(FAST, SLOW, SLOW, {"delay": 0.04}, FAST, FAST, FAST)
    ran = regbisect("investigate", *options, "--versions", "1.0.0..1.1.0", "--no-revert-proof")
    assert advice(ran) == [("upgrade", "1.4.0"), ("upgrade", "1.6.0")]


def tagged(*scripts):
    """Releases 1.0.0 and on, each a script that prints its cost."""
    repo = Repo(files={"README": ""})
    for number, script in enumerate(scripts):
        repo.git("tag", f"v1.{number}.0", repo.commit("Change", {"cost.sh": script}))
    return ["investigate", "--repo", repo.path, "--command", "sh cost.sh", "--no-revert-proof"]


@posix
def test_a_crash_on_one_kind_of_work_is_no_all_clear():
    job = tagged("echo 100", '[ "$X" = a ] && echo 100')
    ran = regbisect(*job, "--versions", "1.0.0..1.1.0", "--vary", "X=a,b")
    assert "1.1.0 fails with X=b, where 1.0.0 works" in ran.stdout
    assert not ran.result["investigation"]["is_clear"]


@posix
def test_an_upgrade_names_the_other_work_that_it_leaves_slower():
    costs = [(100, 100), (100, 200), (900, 200), (100, 200)]
    job = tagged(*(f'[ "$X" = a ] && echo {a} || echo {b}' for a, b in costs))
    ran = regbisect(*job, "--versions", "1.0.0,1.2.0", "--vary", "X=a,b")
    assert advice(ran)[:2] == [("stay", "1.0.0"), ("upgrade", "1.3.0")]
    assert not ran.result["investigation"]["not_offered"]
    (upgrade,) = [remedy for remedy in ran.result["advice"] if remedy["action"] == "upgrade"]
    assert [(row["variant"], row["ratio"]) for row in upgrade["costs"]] == [
        ("X=b", pytest.approx(2))
    ]


@posix
def test_a_release_that_often_crashes_is_no_cure(tmp_path):
    flaky = f"echo >> {tmp_path}/n; [ $(($(wc -l < {tmp_path}/n) % 3)) != 0 ] && echo 100"
    ran = regbisect(*tagged("echo 100", "echo 300", flaky), "--versions", "1.0.0..1.1.0")
    assert advice(ran) == [("stay", "1.0.0"), ("report", "1.1.0")]
    assert "The newest release on offer, 1.2.0, does less work" in ran.stdout


@posix
def test_staying_names_the_smaller_step_before_it():
    job = tagged("echo 100", "echo 180", "echo 180", "echo 3000", "exit 1")
    ran = regbisect(*job, "--versions", "1.0.0..1.3.0")
    assert advice(ran) == [("stay", "1.2.0")]
    assert "smaller slowdown that came with 1.1.0: 1.80×" in ran.stdout


@posix
@pytest.mark.parametrize(("named", "cause"), [("1.1.0", "alone"), ("1.1.0,1.0.0", "is newer")])
def test_versions_that_would_give_a_false_all_clear_are_refused(named, cause):
    job = tagged("echo 100", "echo 300")
    assert cause in regbisect(*job, "--versions", named, status=2).stderr


def test_two_changed_defaults_are_found_among_new_switches_and_no_path_is_tried():
    before = {"OLLAMA_SLOTS": "2", "OLLAMA_CACHE_DIR": "a", "OLLAMA_BATCH": "8", "--chunks": "4"}
    after = {"OLLAMA_SLOTS": "1", "OLLAMA_CACHE_DIR": "b", "OLLAMA_BATCH": "9", "--chunks": "2"}
    after |= {"OLLAMA_TURBO": "false", "OLLAMA_API_KEY": "off"}
    usage = "  --chunks N   how many (default: {})\n".format
    old = FAST | {"settings": before, "help": usage(4)}
    new = FAST | {
        "settings": after,
        "help": usage(2) + "  --bogus      go faster",
        "slow_with": {"--chunks": "2"},
    }
    ran = regbisect(
        "investigate", *servers(old=old, new=new), *server_options(), "--metric", "ttft"
    )
    assert (
        advice(ran)[0][0::2] == ("set", "--chunks") and ran.result["advice"][0]["recovered"] > 0.9
    )
    tried = {" ".join(words) for words in ran.result["investigation"]["tried"]}
    assert tried == {
        "OLLAMA_SLOTS=2",
        "OLLAMA_BATCH=8",
        "--chunks 4",
        "OLLAMA_TURBO=true",
        "--bogus",
    }
    assert ran.result["untestable"] == [] and "Start the server with --chunks 4" in ran.stdout


def test_a_setting_that_does_not_help_is_not_advised():
    old, new = (
        FAST | {"settings": {"OLLAMA_SLOTS": "2"}},
        SLOW | {"settings": {"OLLAMA_SLOTS": "1"}},
    )
    ran = regbisect(
        "investigate", *servers(old=old, new=new), *server_options(), "--metric", "ttft"
    )
    assert [one[0] for one in advice(ran)] == ["stay"] and "None of these" in ran.stderr


def test_a_survey_follows_the_kind_of_work_that_got_slower():
    options = [*servers(old=FAST, new=FAST | {"slow_when": "tools"}), *server_options()[:2]]
    ran = regbisect("investigate", *options)
    assert ran.result["culprits"][0]["comparison"]["variant"] == "scenario=tools"
    surveyed = [launch for launch in ran.launches if launch.stage.phase == "ends"]
    rounds = len({launch.round for launch in surveyed})
    assert processes(surveyed) == 2 * rounds + 2 < len(surveyed) / 4
    assert ran.stdout.startswith("./new made") and "in tool calls" in ran.stdout.splitlines()[0]
    assert (
        "<summary>By request: time to first token in tool calls"
        in (ran.folder / "report.md").read_text()
    )


def test_a_slow_load_from_disk_is_not_repeated_in_every_round():
    loading = FAST | {"load": 40}
    ran = regbisect("investigate", *servers(a=loading, b=loading), *server_options()[:2])
    kinds = [ran.journal.targets[launch.target].configuration.scenario for launch in ran.launches]
    assert kinds.count("cold-load") <= 10 and "Nothing got steadily slower" in ran.stdout
    assert "freezes" in ran.warnings["frugal"]


def test_equal_versions_get_no_advice():
    options = [
        *servers(a={"delay": 0.05}, b={"delay": 0.05}),
        *server_options(),
        "--metric",
        "ttft",
    ]
    ran = regbisect("investigate", *options)
    assert ran.result["advice"] == [] and "Nothing got slower" in ran.stdout
    assert "Nothing got slower" not in regbisect("investigate", *options, "--max-rounds", 3).stdout


def test_bisect_finds_the_two_settings_that_only_matter_together():
    settings = {"A": "0", "B": "0", "--c": "0"}
    options = (
        servers(a=FAST | {"settings": settings, "slow_with": {"B": "1", "--c": "1"}})
        + server_options()
    )
    configs = ["--config", "old=D=1 -x", "--config", "new=A=1 B=1 top_k=3 --c 1 -y 2"]
    ran = regbisect("bisect", *options, *configs, "--metric", "ttft")
    assert [one["settings"] for one in ran.result["culprits"]] == [["B=1", "--c", "1"]]
    assert "B=1 --c 1 made time to first token" in ran.stdout


@pytest.mark.parametrize(("candidates", "guilty"), [(12, {1, 4, 7, 9}), (80, {3, 61}), (1, {0})])
def test_the_minimiser_finds_larger_sets_where_some_cannot_be_launched(candidates, guilty):
    def broken(subset):
        return 5 in subset and 6 not in subset

    _, rounds = minimiser.world(guilty, lambda share: 4 ** (share == 1), 0, candidates, broken)
    found = Minimiser(
        rounds, minimiser.number, [1] * candidates, minimiser.SCALE, math.log(4)
    ).smallest()
    assert found.subset == guilty and found.is_smallest


@pytest.mark.parametrize("seed", [18, 32, 77, 1050, 1127])  # noise can make a half look like most
def test_the_minimiser_does_not_take_one_of_two_halves_for_the_whole(seed):
    assert not minimiser.outcome("Two matter, 1.25× in all", seed)["wrong %"]


@pytest.mark.parametrize("seed", range(3))
def test_the_minimiser_makes_the_same_choices_however_the_last_bits_are_rounded(seed):
    def search(weights):
        machine, rounds = minimiser.world({3, 8}, lambda share: 2 ** (share == 1), seed)
        Minimiser(rounds, minimiser.number, weights, minimiser.SCALE, math.log(2)).smallest()
        return machine.built, machine.launches

    assert search([1] * 12) == search([1 + 1e-15 * at for at in range(12)])


def test_the_minimiser_keeps_a_change_that_the_guilty_one_needs_to_build():
    _, rounds = minimiser.world(
        {5}, lambda share: 4**share, 0, 12, lambda subset: 5 in subset and 6 not in subset
    )
    assert Minimiser(
        rounds, minimiser.number, [1] * 12, minimiser.SCALE, math.log(4)
    ).smallest().subset == {5, 6}


LLAMA_HELP = """
-h,    --help, --usage                  print usage and exit
-np,   --parallel N                     number of server slots (default: {})
-m,    --model FNAME                    model path (default: {})
"""
LLAMA_NEWS = """
--repack, -nr, --no-repack              whether to enable weight repacking (default: enabled)
--swa-full                              use full-size SWA cache (default: false)
                                        (env: LLAMA_ARG_SWA_FULL)
--gpt-oss-20b-default           use gpt-oss-20b (note: can download weights from the internet)
--tools TOOL1,TOOL2,...                 built-in tools (default: no tools)
"""


def test_candidates_come_from_facts_defaults_and_switches():
    old = tuning.SelfDescription({"context size": "4096"}, "", LLAMA_HELP.format(1, "a"))
    new = tuning.SelfDescription(
        {"context size": "8192"}, "", LLAMA_HELP.format(4, "b") + LLAMA_NEWS
    )
    found = tuning.candidates(profile.load("llama.cpp"), old, new, METRICS["ttft"])
    assert [*map(" ".join, found)] == [
        "--ctx-size 4096",
        "--parallel 1",
        "--no-repack",
        "--swa-full",
    ]


@posix
@pytest.mark.parametrize(
    ("own", "named", "meant"),
    [
        ("0.10.0", "0.9..installed", ("0.9.0", "0.10.0")),
        ("0.10.0", "0.9", ("0.9.6", "0.9.6")),
        ("0.10.0", "v0.9.6..latest", ("v0.9.6", "0.11.0")),
        ("0.10.0", "@recent..latest", ("0.9.0", "0.10.0")),
        ("0.9.6", "@recent..latest", ("0.9.0", "0.9.6")),
        ("0.11.0", "@recent..latest", ("0.9.6", "0.11.0")),
        ("0.10.0", f"@{date.today() - timedelta(99)}..latest", ("0.10.0", "0.11.0")),
    ],
)
def test_names_for_versions(own, named, meant, monkeypatch):
    ages = {"0.9.0": 400, "0.9.6": 200, "0.10.0": 100, "0.11.0": 10, "0.12.0-rc1": 1}
    dates = {name: str(date.today() - timedelta(days)) for name, days in ages.items()}
    Path("ollama").write_text(
        f'#!/bin/sh\n[ "${{OLLAMA_HOST%:*}}" = 127.0.0.1 ] && echo "client version is {own}"'
    )
    Path("ollama").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    assert aliases.spelt_out(versions.parse(named), dates, profile.load("ollama")) == (
        versions.Span(*meant),
    )


def test_versions_lists_what_is_on_offer():
    options, _ = released(FAST, FAST)
    listed = json.loads(regbisect("versions", *options[:4], "--json").stdout)
    assert [(one["version"], bool(one["date"])) for one in listed] == [
        ("1.0.0", True),
        ("1.1.0", True),
    ]


def test_an_all_clear_on_the_users_own_requests_offers_a_closer_look_that_runs():
    ran = regbisect("investigate", *servers(a={}, b={}), *server_options(), "--max-rounds", 1)
    assert "Which work got slower? Not sure yet." in ran.stderr and "gh issue" not in ran.stdout
    result = findings.of(journal := Stored(ran.folder).journal).result
    cleared = replace(result.investigation, is_clear=True)
    result = replace(result, investigation=cleared, conclusion=Conclusion("same", "cleared"))
    assert "regbisect record" not in str(what_to_do(result))
    line = next_steps(result, journal, ran.folder, "private")[1].text
    assert regbisect(*shlex.split(line)[1:]).result["kind"] == "run"


@posix
def test_a_later_version_may_be_fixed_only_if_it_looks_so():
    _, *options, _ = tagged("echo 100", "echo 300", "echo 100")
    ran = regbisect("run", *options, "--versions", "v1.0.0,v1.1.0,v1.2.0")
    result = findings.of(Stored(ran.folder).journal).result
    slow, later = result.comparisons

    def is_said(last):
        blocks = what_to_do(replace(result, source="conda", comparisons=[slow, last]))
        return "may be fixed" in str(blocks)

    undecided = replace(later, verdict="inconclusive")
    assert is_said(later) and is_said(undecided)
    assert not is_said(replace(undecided, ratio=2.9))
    assert is_said(replace(undecided, target_stalls=1))
    assert not is_said(replace(undecided, target_stalls=2))
