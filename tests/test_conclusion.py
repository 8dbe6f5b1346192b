"""One value decides the headline, result.json and the exit code."""

import json
import random
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from regbisect.domain import metrics
from regbisect.domain.launch import Answer, Outcome, Served, Timing
from regbisect.domain.spec import Spec
from regbisect.execute.probes import machine
from regbisect.jobs.lab.launcher import ServerLauncher
from tests.support.repos import BENCH, Repo
from tests.support.world import invoke, posix, regbisect, server_options, servers
from tests.test_verdicts import headline, printing

pytestmark = posix


@dataclass(frozen=True)
class Side:
    """The truth about a simulated server."""

    ttft: float = 100
    noise: float = 0.01
    rss: float = 500
    prompt_tokens: int = 400
    tokens: int = 32
    says: str = "usual"
    crashes: float = 0
    is_mute: bool = False

    def launch(self, workload, chance):
        if chance.random() < self.crashes:
            return Outcome(failure="the server ended")
        ttft = self.ttft * chance.lognormvariate(0, self.noise)
        values = {"ttft": ttft, "itl": 10, "decode_tps": 100, "latency": ttft + 10 * self.tokens}
        tokens = 0 if self.is_mute else self.tokens
        pieces = tuple(f" {self.says}{number}" for number in range(tokens))
        timings, answers = [], []
        for request in workload.requests:
            timing = Timing(request.label, 0, values, self.prompt_tokens, tokens)
            timings.append(replace(timing, empty=self.is_mute))
            answers.append(
                Answer(request.label, request.label, pieces, prompt_tokens=self.prompt_tokens)
            )
        return Outcome(values | {"rss": self.rss}, timings=tuple(timings), answers=tuple(answers))


def simulate(monkeypatch, seed, **sides):
    chance = random.Random(seed)

    def launch(self, artifact, target, workloads, terms):
        side = sides[Path(target.revision.name).name]
        terms.log.write_text("")
        return [Served(side.launch(workload, chance), 1) for workload in workloads]

    monkeypatch.setattr(ServerLauncher, "launch", launch)
    return [*servers(**{name: {} for name in sides}), *server_options(requests=3)]


def checked(*arguments):
    return invoke(*arguments, "--check")


def exit_code_by_the_words(title):
    """This reads the headline as a user would, and knows nothing of the conclusion."""
    title = title.removeprefix("## ").removeprefix("Nothing to blame. ")
    if title == "Nothing could be compared":
        return 4
    if re.search("^Not sure|did less work|as many (prompt )?tokens", title):
        return 3
    if re.search("^(No change|Nothing got slower|No reply was lost|The answers stay)", title):
        return 0
    if re.search(r" worse|answers differently|changed the answers| lost| fails", title):
        return 1
    assert " better" in title, title
    return 0


OUTCOMES = {
    0: {"same", "better"},
    1: {"worse", "other_answers"},
    3: {"unsure", "other_work"},
    4: {"unsure"},
}
CHANGES = {
    "ttft": [40, 97, 106, 300],
    "noise": [0.1, 0.6],
    "rss": [1500],
    "prompt_tokens": [300, 800],
    "tokens": [8, 90],
    "says": ["@@@@"],
    "crashes": [0.3, 1],
    "is_mute": [True],
}


@pytest.mark.parametrize("seed", range(90))
def test_the_headline_the_result_and_the_exit_code_agree(seed, monkeypatch):
    chance = random.Random(seed)
    changed = chance.sample(sorted(CHANGES), chance.choice([0, 1, 1, 2, 2, 3]))
    new = Side(**{name: chance.choice(CHANGES[name]) for name in changed})
    old = Side(noise=new.noise, crashes=chance.choice([0] * 9 + [1]))
    options = simulate(monkeypatch, seed, old=old, new=new)
    options += ["--max-rounds", chance.choice([1, 3, 8, 20])]
    options += chance.choice([[], [], ["--answers"], ["--metric", "latency"], ["--metric", "rss"]])
    ran = checked(chance.choice(["run", "run", "bisect", "investigate"]), *options)

    title, outcome = headline(ran), ran.result["conclusion"]["outcome"]
    assert ran.status == exit_code_by_the_words(title), title
    assert outcome in OUTCOMES[ran.status], title
    assert title.replace("`", "").removeprefix("## ") in " ".join(ran.stdout.split())
    if new.says != old.says or new.is_mute or new.crashes == 1 or old.crashes == 1:
        assert ran.status != 0, title
    if outcome == "better":
        assert new.prompt_tokens >= old.prompt_tokens and (new.ttft < 100 or new.noise > 0.01)


def test_a_real_gain_is_called_one(monkeypatch):
    ran = checked("run", *simulate(monkeypatch, 0, old=Side(), new=Side(ttft=50, noise=0)))
    assert (ran.status, ran.result["conclusion"]["outcome"]) == (0, "better")
    assert re.search(r"has (1\.9|2\.0)\d× better time to first token", headline(ran))
    assert not re.search(r"(49|50|51)% better", (ran.folder / "report.md").read_text("utf-8"))


def test_a_gate_that_still_doubts_another_metric_names_the_gain():
    options = servers(old={}, new={})
    Path("old/out").write_text('{"a": 500.1, "b": 100.1}\n' * 4)
    lines = (json.dumps({"a": 100.1, "b": cost}) for cost in (60.1, 170.1, 150.1, 70.1))
    Path("new/out").write_text("\n".join(lines))
    command = "echo >> n; sed -n $(wc -l < n)p out"
    ran = regbisect("run", *options, "--command", command, "--max-rounds", 4, "--check", status=3)
    assert headline(ran) == (
        "## Not sure yet: `./new` has 5.00× better `a` than `./old`, but its `b` may have suffered"
    )


def test_twice_the_prompt_tokens_at_the_same_speed_blame_no_speed(monkeypatch):
    new = Side(ttft=179, prompt_tokens=800)
    ran = checked("investigate", *simulate(monkeypatch, 0, old=Side(), new=new))
    assert ran.status == 3 and "`./new` reads 2.00× as many prompt tokens" in headline(ran)
    assert ran.result["culprits"] == ran.result["advice"] == [] and "Go back" not in ran.stdout


def test_a_slowdown_beyond_what_more_tokens_explain_stands_and_the_screen_names_them(monkeypatch):
    new = Side(ttft=1000, prompt_tokens=440)
    ran = checked("investigate", *simulate(monkeypatch, 0, old=Side(), new=new))
    assert ran.status == 1 and "1,200 → 1,320" in " ".join(ran.stdout.split())


def test_fewer_prompt_tokens_are_less_work(monkeypatch):
    ran = checked(
        "run", *simulate(monkeypatch, 0, old=Side(), new=Side(ttft=82, prompt_tokens=312))
    )
    assert ran.status == 3
    assert "did less work than `./old`: it reads 22% fewer prompt tokens" in headline(ran)


def test_three_times_the_memory_fails_a_check(monkeypatch):
    ran = checked("run", *simulate(monkeypatch, 0, old=Side(), new=Side(rss=1500)))
    assert ran.status == 1 and "3.00× worse peak resident memory" in headline(ran)


@pytest.mark.parametrize("metric", ["answers", "lost_replies"])
def test_a_job_that_judges_no_speed_clears_none(metric, monkeypatch):
    options = simulate(monkeypatch, 0, old=Side(), new=Side(ttft=1000))
    ran = checked("investigate", *options, "--metric", metric)
    assert "Nothing got slower" not in ran.stdout
    assert ran.status == 1 or "Speed was not judged" in ran.stdout


def test_replies_of_which_none_is_lost_are_counted(monkeypatch):
    options = simulate(monkeypatch, 0, old=Side(), new=Side())
    ran = checked("run", *options, "--metric", "lost_replies", "--max-rounds", 4)
    sent = sum(len(launch.outcome.timings) for launch in ran.launches) // 2
    assert (
        headline(ran) == f"## No reply was lost from `./old` to `./new`, in {sent} requests to each"
    )


def test_answers_among_other_metrics_are_judged_beside_them(monkeypatch):
    options = simulate(monkeypatch, 0, old=Side(), new=Side(says="other"))
    ran = regbisect("run", *options, "--metric", "ttft,answers")
    assert ran.row("answers")["verdict"] == "worse"
    assert ran.row("ttft")["verdict"] == "same" and "answers" in ran.result["command"]


@pytest.mark.parametrize(("requests", "status"), [(1, 3), (6, 1)])
def test_a_quick_wrong_answer_is_no_gain(requests, status):
    old = {"delay": 0.1, "text": "Paris", "tokens": 1}
    options = servers(old=old, new=old | {"delay": 0.02, "text": "@@@@"})
    options += server_options(requests=requests)
    ran = regbisect("run", *options, "--metric", "ttft", "--check", status=status)
    assert "answers" in headline(ran) and "better" not in headline(ran)
    asked = regbisect("run", *options, "--metric", "answers", "--check", status=status)
    assert "stay the same" not in headline(asked)


@pytest.mark.parametrize(
    ("gauges", "values"),
    [({}, {}), ({"still_cached": 1}, {"load": 50})],
    ids=["one side has no value", "the loads were warm"],
)
def test_a_metric_that_was_not_really_measured_gets_no_verdict(gauges, values, monkeypatch):
    class Loading(Side):
        def launch(self, workload, chance):
            outcome = super().launch(workload, chance)
            own = {"load": 500} if self.says == "usual" and self.rss == 500 else values
            return replace(outcome, values=outcome.values | own, gauges=gauges)

    options = simulate(monkeypatch, 0, old=Loading(), new=Loading(rss=501))
    ran = checked("run", *options, "--metric", "ttft,load", "--max-rounds", 8)
    assert ran.status == 3 and headline(ran).startswith("## Not sure")


@pytest.mark.parametrize(("flags", "status"), [([], 3), (["--server-args", "-ngl 0"], 0)])
def test_an_unused_gpu_bars_the_all_clear_unless_the_user_asked_for_it(flags, status, monkeypatch):
    class OnTheCpu(Side):
        def launch(self, workload, chance):
            outcome = super().launch(workload, chance)
            return replace(outcome, facts={"backend": "CPU", "layers on the GPU": "0/7"})

    describe = machine.describe
    monkeypatch.setattr(
        machine, "describe", lambda probes: replace(describe(probes), gpus=("A GPU",))
    )
    options = simulate(monkeypatch, 0, old=OnTheCpu(), new=OnTheCpu())
    ran = checked("investigate", *options, *flags)
    assert ran.status == status
    assert ("THE GPU WAS NOT USED" if status else "ran on the CPU") in " ".join(ran.stdout.split())


def test_a_warning_that_weakens_the_verdict_stays_on_a_full_screen(monkeypatch):
    monkeypatch.setattr("regbisect.report.summary.MOST_LINES", 3)
    new = Side(ttft=1000, prompt_tokens=440)
    ran = checked("investigate", *simulate(monkeypatch, 0, old=Side(), new=new))
    assert ran.warnings["prompt_tokens"].replace("`", "") in " ".join(ran.stdout.split())


def test_a_version_that_differs_from_its_copy_fails_no_gate():
    options = printing(a=[100, 100, 300, 300])
    regbisect("investigate", *options, "--versions", "./a,./a", "--check", status=3)


def benchmarks(old, new):
    options = servers(old={}, new={})
    for name, numbers in (("old", old), ("new", new)):
        Path(name, "out").write_text(json.dumps(numbers))
    return ["run", *options, "--command", "cat out", "--check"]


@pytest.mark.parametrize("flags", [[], ["--higher-is-better"]])
@pytest.mark.parametrize("change", [{"tokens_per_s": 1032}, {"tokenize_ms": 40.01}])
def test_each_key_has_its_own_direction(change, flags):
    usual = {"tokenize_ms": 20.01, "tokens_per_s": 2065}
    ran = regbisect(*benchmarks(usual, usual | change), *flags, status=1)
    assert "2.00× worse" in headline(ran)
    assert "Lower is better for tokenize_ms, and higher is better for tokens_per_s" in ran.stdout


def test_the_user_can_set_the_direction_of_a_key():
    job = benchmarks({"uptime_s": 200.1, "x": 100.1}, {"uptime_s": 100.1, "x": 100.1})
    regbisect(*job)
    ran = regbisect(*job, "--better", "uptime_s=higher", status=1)
    assert "uptime_s=higher" in ran.result["command"] and not ran.row("x")["higher_is_better"]
    assert "names no direction" in regbisect(*job, "--better", "uptime_s", status=2).stderr


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("higher", "tokens_per_s tok/s tokensPerSecond decode_tps avg_ts gb_s MB/s tokens_per_ms"),
        (
            "higher",
            "eval_rate memory_bandwidth throughput_mb cache_hits free_mb TFLOPS qps p50_rps",
        ),
        ("lower", "tokenize_ms ms_per_token ns/op wall_time errors_per_s error_rate rss_mb eval_s"),
        ("lower", "speed_test_ms latency_p99 TimeToFirstToken cache_misses perplexity allocs/op"),
        ("higher", "throughput_min score_min drop_table_ops_per_s requests_per_min requests_sec"),
        ("lower", "cache_hit_latency_p99 score_ms_mean rate_limit_wait_time cost_per_hour"),
        ("lower", "cpu_ms_per_s request_sec min_ms"),
        (None, "value commit x generate tokens 速度"),
    ],
)
def test_a_name_gives_its_direction(direction, names):
    found = {name: metrics.direction_of(name) for name in names.split()}
    assert found == dict.fromkeys(found, direction)


def test_a_key_that_only_the_new_side_prints_fails_nothing():
    ran = regbisect(*benchmarks({"a": 100.1}, {"a": 100.1, "b": 5.1}))
    assert "`b` is new in `./new`" in ran.warnings["new_metric"]
    regbisect(*benchmarks({"a": 100.1, "b": 5.1}, {"a": 100.1}), status=3)


def test_a_gain_in_one_metric_does_not_carry_another_through_a_gate():
    *job, check = benchmarks({"t_ms": 100.1, "tps": 100.1}, {"t_ms": 50.1, "tps": 25.025})
    assert "4.00× worse `tps`" in headline(regbisect(*job, "--metric", "t_ms", check, status=1))
    told = regbisect(*job, "--metric", "t_ms")
    assert "better `t_ms`" in headline(told) and "But ./new has 4.00× worse tps" in told.stdout


def test_a_small_price_beside_a_gain_is_told_and_fails_no_gate():
    job = benchmarks({"t_ms": 100.1, "tps": 110.1}, {"t_ms": 50.1, "tps": 100.1})
    assert "But ./new has 1.10× worse tps" in regbisect(*job, "--metric", "t_ms").stdout


def test_a_direction_for_a_key_that_is_not_printed_is_told():
    ran = regbisect(*benchmarks({"x": 100.1}, {"x": 100.1}), "--better", "typo=higher")
    assert "`typo` has no effect" in ran.warnings["ignored"]


@pytest.mark.parametrize("key", ["noise", "threads"])
def test_a_key_keeps_its_name_in_a_warning(key):
    ran = regbisect(*benchmarks({"a": 100.1, key: 5.1}, {"a": 100.1}), "--metric", key, status=4)
    assert f"was not compared on `{key}`" in ran.warnings["metric_missing"]


def test_one_more_line_of_results_is_no_slowdown():
    job = benchmarks({"ms": 10.1}, {})
    Path("new/out").write_text('{"ms": 10.1}\n{"ms": 900.1}')
    ran = regbisect(*job, status=3)
    assert headline(ran) == "## `./new` did other work than `./old`: it prints 2 results, and not 1"


def gate(repo, command, status):
    ends = ["--repo", repo.path, "--versions", "HEAD^,HEAD"]
    return regbisect("run", *ends, "--command", command, "--check", status=status)


def test_a_benchmark_that_a_pull_request_adds_fails_nothing():
    repo = Repo()
    repo.commit("Add a benchmark", {"bench.sh": "echo 100.1"})
    assert headline(gate(repo, "sh bench.sh", 0)) == "## The benchmark is new"
    repo.commit("Break it", {"bench.sh": "exit 1"})
    gate(repo, "sh bench.sh", 1)
    repo.commit("Repair it", {"bench.sh": "echo 100.1"})
    gate(repo, "sh bench.sh", 3)


def test_a_gate_names_the_commits_behind_moving_names():
    repo = Repo()
    head = repo.cost("slow", 100)
    ran = gate(repo, BENCH, 1)
    assert head[:7] in headline(ran) and repo.first[:7] in headline(ran)
    (command,) = re.findall(r"(?m)^regbisect run .*", (ran.folder / "report.md").read_text("utf-8"))
    assert head[:7] in command and "HEAD" not in command


def test_a_gate_refuses_two_names_for_one_commit():
    ends = ["--repo", Repo().path, "--versions", "main,HEAD", "--command", BENCH]
    assert "are one commit" in regbisect("run", *ends, "--check", status=2).stderr


def test_two_commits_that_each_slow_one_metric_are_both_found_from_commit_ends():
    repo = Repo(files={"out": '{"a": 10.01, "b": 10.01}'})
    repo.idle(2)
    first = repo.commit("Slow a", {"out": '{"a": 30.01, "b": 10.01}'})
    repo.idle(2)
    second = repo.commit("Slow b", {"out": '{"a": 30.01, "b": 20.01}'})
    head = repo.idle(2)[-1]
    ends = ["--repo", repo.path, "--versions", f"{repo.first}..{head}"]
    ran = regbisect("investigate", *ends, "--command", "cat out")
    found = [(one["comparison"]["metric"], one["target"]) for one in ran.result["culprits"]]
    assert found == [("a", first), ("b", second)] and ran.result["also"] == []
    assert "still has the smaller slowdown" not in (ran.folder / "report.md").read_text("utf-8")


def test_a_culprit_of_half_of_a_second_slowdown_is_not_given_all_of_it():
    repo = Repo(files={"out": '{"a": 10.01, "b": 10.01}'})
    repo.commit("Slow both", {"out": '{"a": 90.01, "b": 20.02}'})
    repo.idle(1)
    second = repo.commit("Slow b", {"out": '{"a": 90.01, "b": 40.04}'})
    ran = regbisect("bisect", *repo.ends(), "--command", "cat out")
    assert second in ran.blamed and ran.result["also"] == []


def test_a_half_played_round_is_played_again_whole():
    first = regbisect("run", *printing(a=[100, 101], b=[300, 301]))
    journal = first.folder / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    launches = [at for at, line in enumerate(lines) if '"type":"launch"' in line]
    journal.write_text("".join(lines[: launches[2] + 1]))
    resumed = time.time()
    ran = regbisect("resume")
    rounds = [ran.journal.rounds(ran.journal.plan.stage, side.id) for side in ran.journal.planned]
    assert all(side[0].started < resumed < side[1].started for side in rounds)


def test_a_variable_that_only_a_build_reads_cannot_be_varied():
    options = ["--repo", Repo().path, "--versions", "main", "--command", BENCH]
    said = regbisect("run", *options, "--vary", "env.CFLAGS=-O0,-O2", status=2).stderr
    assert "Only a build reads CFLAGS" in said


def test_a_misspelt_option_of_a_job_is_an_error():
    with pytest.raises(TypeError, match="marign"):
        Spec.of("run", marign=0.5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --versions 1,2 --model a --model b", "--model is given twice"),
        ("run --versions 1,2 --server a --server b", "--server is given twice"),
        ("run --versions 1,2 --scenario a --scenario b", "--scenario is given twice"),
        ("report --format csv --out folder", "--format"),
        ("investigate --survey", "No such option"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(words, cause):
    assert cause in regbisect(*words.split(), status=2).stderr
