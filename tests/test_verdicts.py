"""Worlds in which a plain comparison would be confidently wrong, or would never decide."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from regbisect import findings
from regbisect.domain.result import Comparison, Conclusion
from regbisect.errors import MachineError
from regbisect.jobs.storage.journals import Stored
from regbisect.report.text import words
from regbisect.report.text.advice import what_to_do
from regbisect.report.text.finding import finding
from regbisect.report.text.next_steps import next_steps
from regbisect.servers import profile
from tests.support.repos import BENCH, Repo
from tests.support.world import HANDED, posix, processes, regbisect, server_options, servers

# Prints the next of the numbers in the file `values`, over and over.
CYCLE = "echo >> count; awk -v n=$(wc -l < count) '{a[NR] = $1} END {print a[n % NR + 1]}' values"


def printing(**values):
    chosen = servers(**{name: {} for name in values})
    for name, numbers in values.items():
        Path(name, "values").write_text("".join(f"{number}\n" for number in numbers))
    return [*chosen, "--command", CYCLE]


def headline(ran):
    return (ran.folder / "report.md").read_text("utf-8").splitlines()[0]


@pytest.mark.pictures
def test_lost_replies_lead_the_report_and_fail_a_check():
    slow = {"delay": 0.01, "slow_when": "number 1"}
    targets = servers(a=slow, b=slow | {"mute_when": "number 1"})
    ran = regbisect("run", *targets, *server_options(requests=2), "--check", status=1)
    assert headline(ran) == "## `./b` lost 50.0% of its replies, while `./a` lost 0%"
    assert "better" not in {row["verdict"] for row in ran.result["comparisons"]}
    assert 0.5 < ran.row("ttft")["ratio"] < 2  # of the request that both answered
    assert "tokenizer" not in ran.stdout


def test_a_server_that_says_nothing_is_worse():
    ran = regbisect("run", *servers(a={}, b={"tokens": 0}), *server_options(), "--check", status=1)
    assert ran.row("lost_replies")["target_value"] == 100
    assert "better" not in {row["verdict"] for row in ran.result["comparisons"]}


@pytest.mark.parametrize("metric", ["latency", "throughput"])
def test_shorter_replies_are_no_improvement_and_no_slowdown(metric):
    targets = servers(a={"tokens": 30, "delay": 0.03}, b={"tokens": 2, "delay": 0.03})
    ran = regbisect("run", *targets, *server_options(), "--metric", metric, "--check", status=3)
    assert ran.row(metric)["less_work"] and "did less work" in headline(ran)


def test_longer_replies_are_no_gain_in_throughput():
    # The gaps between tokens are left out, so that the longer reply takes no longer.
    quick = {"delay": 0.2, "per_token": 0}
    targets = servers(a=quick | {"tokens": 2}, b=quick | {"tokens": 8})
    ran = regbisect("run", *targets, *server_options(), "--metric", "throughput")
    assert headline(ran) == "## `./b` writes 4.00× as many tokens as `./a`"


@pytest.mark.parametrize("protocol", ["ollama", "openai"])
@pytest.mark.parametrize("request_", [{"input": "x"}, {"prompt": "x", "stream": False}])
def test_a_reply_of_another_shape_is_untestable(request_, protocol):
    options = [*servers(a={}, b={"fault": "detail"}), *server_options(protocol)]
    Path("requests.jsonl").write_text(json.dumps(request_))
    ran = regbisect("run", *options)
    (broken,) = ran.result["untestable"]
    assert Path(broken["target"]).name == "b" and "out of memory" in broken["reason"]


@posix
@pytest.mark.pictures
def test_a_stall_in_every_fourth_run_is_found_and_never_ruled_out():
    options = printing(a=[100, 101, 102], b=[100, 101, 102, 1000])
    early = regbisect("run", *options, "--max-rounds", 16, "--check", status=3)
    assert "ruled out" not in early.stdout and "stalled in 4 of 16" in headline(early)
    ran = regbisect("run", *options, "--check", status=1)
    assert ran.row("value")["intermittent"] and ran.row("value")["ratio"] == pytest.approx(10, 0.05)
    assert "intermittently" in headline(ran)


@posix
def test_an_intermittent_slowdown_is_bisected(tmp_path):
    repo = Repo()
    repo.cost("a", 0)
    culprit = repo.commit("Stall", {"stalls": ""})
    repo.cost("b", 0)
    count = f"{tmp_path}/count-$(basename $PWD)"
    stall = f"echo >> {count}; test -e stalls && test $(($(wc -l < {count}) % 4)) = 0"
    ran = regbisect("bisect", *repo.ends(), "--command", f"{stall} && echo 1000 || {{ {BENCH}; }}")
    (found,) = ran.result["culprits"]
    assert found["target"] == culprit and found["comparison"]["intermittent"]
    assert found["revert"]["recovered"] == pytest.approx(1, abs=0.2)


def test_a_slow_tail_is_a_finding_and_blocks_same():
    steady = {"delay": 0.004, "tokens": 1}
    options = [*servers(a=steady, b=steady | {"stall_every": 20}), *server_options()[:2]]
    Path("s.yaml").write_text("metrics: [ttft]\nsteps: [{generate: x, repeat: 20}]")
    ran = regbisect("run", *options, "--scenario", "s.yaml", "--margin", "100%")
    assert ran.result["steps"][0]["request"] == "slowest" and "slowest request" in ran.stdout
    assert ran.row("ttft")["verdict"] == "inconclusive"


@posix
@pytest.mark.pictures
def test_an_undecided_job_says_so_and_its_command_goes_on():
    options = printing(a=[100, 130, 85, 115, 95], b=[170, 105, 150, 118, 140, 125, 160])
    first = regbisect("run", *options, "--max-rounds", 4, "--out", "out")
    assert re.match(r"## Not sure yet: `./b` has about 1\.\d\d× worse `value`", headline(first))
    assert re.search(r"more rounds, or .* s, should settle it", first.stdout)
    before = first.launches
    assert "has had 4 rounds" in regbisect("resume", "--max-rounds", 3, status=2).stderr
    ran = regbisect(*re.search(r"regbisect (resume .*)", first.stdout)[1].split())
    assert ran.row("value")["verdict"] == "worse" and ran.launches[:8] == before


@posix
def test_an_extended_bisection_concludes_anew():
    repo = Repo()
    repo.cost("a", 0)
    culprit = repo.cost("slow", 100)
    options = ["bisect", *repo.ends(), "--command", BENCH]
    assert regbisect(*options, "--max-rounds", 2).blamed == []
    assert regbisect("resume", "--max-time", "10m").blamed == [culprit]


def test_an_interval_that_tells_nothing_is_a_word():
    wide = (3.29e-9, 10_221_386)
    row = Comparison(
        "a", "b", "ttft", True, None, "ms", 1, 2, 2, wide, "worse", None, 2, 1, 0.05, False
    )
    assert (words.interval(row), words.movement(row)) == ("too wide", "1.00 ms → 2.00 ms, 2.00×")


@posix
def test_llama_benchs_lines_are_requests_and_its_speed_is_judged():
    chosen = servers(a={}, b={})
    for name, build, speed in (("a", 5649, 100), ("b", 5000, 50)):
        tests = [(512, 0, 900), (0, 128, speed)]
        rows = [dict(build_number=build, n_prompt=p, n_gen=g, avg_ts=ts) for p, g, ts in tests]  # noqa: C408
        Path(name, "out").write_text("loading\n" + "\n".join(map(json.dumps, rows)))
    ran = regbisect("run", *chosen, "--command", "cat out")
    assert {(row["metric"], row["verdict"]) for row in ran.result["comparisons"]} == {
        ("avg_ts", "worse")
    }
    assert {row["request"]: row["ratio"] for row in ran.result["requests"]} == pytest.approx(
        {"1. pp512": 1, "2. tg128": 0.5}
    )
    assert "higher is better" in ran.warnings["chosen_key"] and "build_number" not in ran.stdout


@posix
def test_two_names_of_one_commit_and_a_backward_range_are_told():
    repo = Repo()
    repo.git("tag", "1.0")
    repo.git("branch", "v1.0", repo.cost("slow", 100))
    options = ["run", "--repo", repo.path, "--command", BENCH, "--max-rounds", 1, "--versions"]
    for versions in ("1.0,v1.0", "main,HEAD"):
        assert "compared with itself" in regbisect(*options, versions).warnings["same_commit"]
    for versions in ("main,main", "1.0,refs/heads/v1.0"):
        assert "same_commit" not in regbisect(*options, versions).warnings
    assert "runs backwards" in regbisect(*options, "main..1.0", status=2).stderr


def test_a_busy_machine_is_told_before_the_first_round(monkeypatch):
    monkeypatch.setattr(HANDED, "bench", None)
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 60: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count() // 3 + 1)]
    try:
        said = regbisect("run", *servers(a={}, b={}), *server_options(), "--max-rounds", 1).stderr
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert said.index("num_thread=1") < said.index("Round 1")


@processes
def test_a_hung_request_shows_progress_and_keeps_to_max_time():
    began = time.monotonic()
    options = [*servers(a={}, b={"fault": "hang"}), *server_options(), "--timeout", "200"]
    ran = regbisect("run", *options, "--max-time", "2s", status=4)
    assert time.monotonic() - began < 100 and "./b is still running" in ran.stderr
    assert "out_of_time" in ran.warnings and ran.result["untestable"] == []


@pytest.mark.parametrize(("step", "passes"), [("", 8), (", cold: true", 1)])
def test_a_slow_load_is_shared_by_several_passes_that_change_no_other_metric(step, passes):
    costly = {"load": 1, "first": 0.01, "delay": 0.001, "tokens": 2}
    options = [*servers(a=costly, b=costly), *server_options()[:2], "--scenario", "s.yaml"]
    Path("s.yaml").write_text(f"steps: [{{generate: x{step}}}]")
    ran = regbisect("run", *options, "--max-rounds", 2)
    sent = [(ran.folder / launch.log).read_text().count("request /") for launch in ran.launches]
    assert sent == [1, 1, passes, passes] and "A round takes" in ran.stderr
    assert all(launch.outcome.values["ttft"] > 11 for launch in ran.launches)


def test_time_that_moved_into_loading_is_no_changed_timer():
    old = {"delay": 0.05, "timer": 0.045}
    new = {"delay": 0.05, "timer": 0.001, "load_timer": 0.044}
    ran = regbisect("run", *servers(old=old, new=new), *server_options(), "--max-rounds", 4)
    assert "timer_changed" not in ran.warnings


def test_a_load_that_is_logged_twice_counts_once():
    log = 'msg="starting runner" cmd="ollama runner --port 1"\n'
    log += 'msg="starting runner" cmd="ollama runner --model m --port 2"\n'
    log += 'msg="llama runner started in 0.37 seconds"\n' * 2
    assert profile.load("ollama").read_facts(log)["model loads"] == "1"


@posix
def test_a_steady_gain_hides_no_stall():
    ran = regbisect("run", *printing(a=[1000, 1001], b=[800, 801, 802, 8000]), "--check", status=1)
    assert ran.row("value")["intermittent"]


@posix
def test_a_gain_that_frequent_stalls_obscure_passes_no_check():
    regbisect("run", *printing(a=[1200, 1201], b=[1000, 1001, 3000]), "--check", status=3)


@posix
def test_a_version_that_always_prints_zero_passes_no_check():
    options = [*printing(a=[100, 101], b=[100, 101], c=[0]), "--check"]
    ran = regbisect("run", *options, "--higher-is-better", status=1)
    assert Path(ran.result["steps"][0]["target"]).name == "c"
    assert "zero" in regbisect("run", *options, status=3).warnings


@posix
def test_a_command_that_loses_its_slow_line_is_not_better():
    chosen = servers(a={}, b={})
    Path("a/out").write_text('{"ms": 10}\n{"ms": 1000}')
    Path("b/out").write_text('{"ms": 10}')
    ran = regbisect("run", *chosen, "--command", "cat out", "--check", status=3)
    assert ran.row("ms")["less_work"] and "2 → 1" in ran.warnings["result_lines"]


@posix
def test_only_a_key_that_describes_the_run_is_left_out():
    chosen = servers(a={}, b={})
    for name, time_ in (("a", 1), ("b", 9)):
        Path(name, "out").write_text(json.dumps({"ms": 5, "get_by_id": time_, "run_id": time_}))
    ran = regbisect("run", *chosen, "--command", "cat out")
    assert ran.row("get_by_id")["verdict"] == "worse" and [*ran.result["not_measured"]] == [
        "run_id"
    ]


def test_a_judged_request_is_still_judged_beside_lost_replies():
    mute = {"mute_when": "number 1"}
    options = [*servers(a=mute, b=mute | {"delay": 0.1}), *server_options(requests=2)]
    ran = regbisect("run", *options, "--request", "1. generate", "--max-rounds", 2)
    assert "of the request 1. generate" in ran.stdout


def test_an_extension_that_cannot_start_keeps_the_findings(monkeypatch):
    ran = regbisect("run", *servers(a={}, b={"delay": 0.2}), *server_options())
    before = ran.result

    def fail(*_):
        raise MachineError("The model is gone.")

    monkeypatch.setattr("regbisect.jobs.lab.launcher.ServerLauncher.equip", fail)
    regbisect("resume", "--max-rounds", 99, status=4)
    assert before["complete"] and ran.result == before


def test_a_later_version_that_is_not_worse_is_named_in_the_advice():
    options = [*servers(a={"delay": 0.02}, b={"delay": 0.2}, c={"delay": 0.02}), *server_options()]
    result = findings.of(
        Stored(regbisect("run", *options, "--metric", "ttft").folder).journal
    ).result
    said = str(what_to_do(replace(result, source="conda")))
    assert "`./c` was not shown to be worse than `./a`" in said


def test_an_estimate_that_drowns_in_noise_gets_no_direction_and_no_more_rounds():
    ran = regbisect("run", *servers(a={}, b={}), *server_options(), "--max-rounds", 2)
    result = findings.of(journal := Stored(ran.folder).journal).result
    row = replace(result.deciding[0], ratio=0.94, interval=(0.13, 3.1), more_rounds=4000)
    row = replace(row, baseline_stalls=0, target_stalls=0)
    result = replace(result, comparisons=(row,), conclusion=Conclusion("unsure", "noise", row))
    assert "no change has shown" in str(finding(result)) and "vary too much" in str(finding(result))
    assert "resume" not in str(next_steps(result, journal, ran.folder, "private"))
