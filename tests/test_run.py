"""`run` on a test server with known timings."""

import json
import re
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

from tests.conftest import ROOT
from tests.support.world import linux, regbisect, server_options, servers

FAST, SLOW = {"delay": 0.004}, {"delay": 0.08}


def test_the_step_is_located_between_neighbours():
    ran = regbisect("run", *servers(a=FAST, b=FAST, c=SLOW, d=SLOW), *server_options(), "--json")
    result = json.loads(ran.stdout)
    jsonschema.validate(result, json.loads((ROOT / "docs/result.schema.json").read_bytes()))
    step = result["steps"][0]
    assert [Path(step[side]).name for side in ("baseline", "target")] == ["b", "c"]
    assert step["interval"][0] < step["ratio"] < step["interval"][1]
    assert 80 < step["target_value"] < 160
    rows = [each for each in result["comparisons"] if each["metric"] == "ttft"]
    assert [each["verdict"] == "worse" for each in rows] == [False, True, True]
    assert "first_gpu_activity" not in {each["metric"] for each in result["comparisons"]}


def test_each_round_launches_every_target_once_in_a_seeded_order():
    def order(seed):
        options = [*servers(a={}, b={}, c={}), *server_options(), "--max-rounds", 3]
        return [
            (each.round, each.target)
            for each in regbisect("run", *options, "--seed", seed).launches
        ]

    first = order(1)
    assert len(first) == 9 and set(Counter(first).values()) == {1}
    assert order(1) == first != order(5)


def test_a_crashing_version_is_untestable_and_the_rest_go_on():
    ran = regbisect("run", *servers(a=FAST, b={"fault": "crash"}, c=SLOW), *server_options())
    (broken,) = ran.result["untestable"]
    assert broken["reason"].splitlines()[1:] == [
        "GGML_ASSERT(prev != ggml_uncaught_exception) failed"
    ]
    assert re.search("./c has .* worse .* than ./a", ran.stdout)


@pytest.mark.parametrize(
    ("new", "rounds", "status"), [(SLOW, 30, 1), (FAST, 2, 3), ({"fault": "crash"}, 30, 1)]
)
def test_check_sets_the_exit_code(new, rounds, status):
    options = [*servers(a=FAST, b=new), *server_options(), "--max-rounds", rounds]
    regbisect("run", *options, "--check", status=status)
    regbisect("run", *options, status=0)


def test_nothing_measured_is_exit_4():
    regbisect(
        "run", *servers(a={"fault": "crash"}, b={"fault": "crash"}), *server_options(), status=4
    )


def test_a_version_named_twice_is_a_control():
    servers(a={"delay": 0.05})
    options = ["--versions", "./a, ./a", "--metric", "ttft", "--margin", "50%", "--check"]
    ran = regbisect("run", *options, *server_options())
    assert ran.row("ttft")["verdict"] == "same"
    assert "No change beyond 50%" in ran.stdout


def test_one_slow_request_among_many_is_found():
    one_slow = {"delay": 0.01, "slow_when": "number 3", "tokens": 1}
    targets = servers(a={"delay": 0.01, "tokens": 1}, b=one_slow)
    ran = regbisect("run", *targets, *server_options(requests=8), "--margin", "100%")
    assert ran.row("ttft")["verdict"] != "worse"
    assert ran.result["steps"][0]["request"] == "4. generate"
    assert regbisect("bisect").result["culprits"][0]["comparison"]["request"] == "4. generate"


def test_an_openai_server_needs_only_a_profile():
    ran = regbisect(
        "run", *servers(a={"per_token": 0.002}, b={"per_token": 0.03}), *server_options("openai")
    )
    assert ran.row("decode_tps")["verdict"] == "worse"
    assert ran.row("decode_tps")["target_value"] == pytest.approx(1 / 0.03, rel=0.3)
    assert "/v1/chat/completions" in (ran.folder / ran.launches[0].log).read_text()


def test_differences_in_work_are_named_with_their_pins():
    old = {"delay": 0.05, "timer": 0.045, "log": "loaded CPU backend, threads 2"}
    new = {"delay": 0.05, "timer": 0.001, "log": "threads 8", "prompt_tokens": 7, "tokens": 6}
    ran = regbisect("run", *servers(old=old, new=new), *server_options(), "--max-rounds", 4)
    assert (
        "`./new` differs from `./old` in prompt tokens for the same requests: 10 → 7"
        in ran.warnings["prompt_tokens"]
    )
    assert ran.warnings["threads"].endswith(
        "`2` → `8`. Pin it with `--env THREADS=1`. This hint is untested."
    )
    assert {"output_tokens", "backend", "timer_changed"} <= ran.warnings.keys()


def test_a_timer_that_moves_with_the_clock_is_not_flagged():
    targets = servers(a={"delay": 0.005, "timer": 0.005}, b={"delay": 0.1, "timer": 0.1})
    ran = regbisect("run", *targets, *server_options())
    assert "timer_changed" not in ran.warnings
    assert ran.result["breakdown"]["target_ms"]["prompt"] == 100


def test_leaks_and_creep_are_metrics():
    targets = servers(a={"tokens": 1}, b={"tokens": 1, "leak": 3_000_000, "creep": 0.002})
    ran = regbisect(
        "run", *targets, *server_options(requests=12), "--metric", "rss_growth,latency_drift"
    )
    assert ran.row("rss_growth")["verdict"] == "worse"
    assert ran.row("rss_growth")["difference"] == pytest.approx(3, rel=0.1)
    assert ran.row("rss_growth")["ratio"] is None
    assert ran.row("latency_drift")["difference"] > 1


def test_a_sweep_on_one_version_compares_its_variants():
    target = servers(a={"delay": 0.01, "slow_when": '"num_batch": 16'})
    ran = regbisect("run", *target, *server_options(), "--vary", "num_batch=512,16")
    row = ran.row("ttft")
    assert (row["baseline_variant"], row["variant"], row["verdict"]) == (
        "num_batch=512",
        "num_batch=16",
        "worse",
    )


@linux
def test_a_sweep_over_folders_copies_the_model_and_tells_of_the_page_cache(tmp_path):
    Path("disk").mkdir()
    memory = "/dev/shm"  # its files have nowhere else to be
    options = [*servers(a={}, b={}), *server_options()[:2], "--scenario", "cold-load"]
    ran = regbisect("run", *options, "--vary", f"model_dir=disk,{memory}", "--max-rounds", 1)
    assert {each["variant"] for each in ran.result["comparisons"]} == {
        "model_dir=disk",
        f"model_dir={memory}",
    }
    assert memory in ran.warnings["page_cache"]
    assert not list(Path("disk").iterdir())


def test_servers_get_tuning_but_no_token_proxy_or_store(monkeypatch):
    given = {"OLLAMA_FLASH_ATTENTION": "1", "HIP_VISIBLE_DEVICES": "0"}
    withheld = {"OLLAMA_API_KEY": "k", "HF_TOKEN": "t", "HTTP_PROXY": "http://127.0.0.1:1"}
    for name, value in (
        given | withheld | {"OLLAMA_HOST": "127.0.0.1:1", "ALL_PROXY": "http://127.0.0.1:1"}
    ).items():
        monkeypatch.setenv(name, value)
    targets = servers(a={"print_environment": True}, b={"print_environment": True})
    ran = regbisect("run", *targets, *server_options(), "--max-rounds", 1, "--env", "MINE=2")
    seen = json.loads((ran.folder / ran.launches[0].log).read_text().splitlines()[1])
    assert (given | {"MINE": "2"}).items() <= seen.items()
    assert not withheld.keys() & seen.keys()
    assert seen["HOME"] != str(Path.home()) and "own-models" not in seen["OLLAMA_MODELS"]
    assert (given | {"MINE": "2"}).items() <= ran.result["environment"].items()


def test_every_target_gets_the_same_bytes_and_each_repeat_a_new_opening():
    Path("s.yaml").write_text(
        "steps: [{chat: {words: 5}, repeat: 6, warmup: 1, concurrency: 3, prompt_cache: defeat}]"
    )
    options = [*servers(a={"delay": 0.1}, b={"delay": 0.1}), *server_options()[:2]]
    ran = regbisect("run", *options, "--scenario", "s.yaml", "--max-rounds", 1)
    sent = [
        sorted(re.findall(r"(?m)^request .*", (ran.folder / each.log).read_text()))
        for each in ran.launches
    ]
    assert [len(set(each)) for each in sent] == [7, 7]
    assert sent[0] == sent[1]
    starts = sorted(reply.sent for reply in ran.launches[0].outcome.timings)
    assert len(starts) == 6 and starts[2] - starts[0] < 0.09 < starts[3] - starts[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "tft"], "Did you mean ttft?"),
        (["--metric", "rss_growth"], "at least 10 requests"),
        (["--vary", "num_bach=1,2"], "Did you mean num_batch?"),
        (["--scenario", "long-promt"], "Did you mean long-prompt?"),
        (["--model", "absent.gguf"], "There is no file absent.gguf"),
        (["--versions", "./a"], "One version gives nothing to compare"),
        (["--versions", "./a,./absent"], "There is no file ./absent"),
        (["--max-time", "soon"], "Write it like 90s"),
        (["--server", "olama"], "Did you mean ollama?"),
        (["--repo", "."], "Name a git clone"),
    ],
)
def test_mistakes_are_refused_before_anything_is_made(options, message):
    usual = server_options()
    if options[0] in usual:
        del usual[usual.index(options[0]) : usual.index(options[0]) + 2]
    ran = regbisect("run", *servers(a={}, b={}), *usual, *options, status=2)
    assert message in ran.stderr
    assert not Path("regbisect-results").exists()


def test_results_are_never_overwritten():
    options = [
        "run",
        *servers(a={}, b={}),
        *server_options(),
        "--max-rounds",
        1,
        "--out",
        "my results",
    ]
    regbisect(*options)
    before = Path("my results/journal.jsonl").read_bytes()
    assert "already holds results" in regbisect(*options, status=2).stderr
    assert Path("my results/journal.jsonl").read_bytes() == before


def test_a_variant_whose_replies_are_empty_is_not_dropped_in_silence():
    options = [*servers(a={}, b={}), *server_options(), "--max-rounds", 1]
    ran = regbisect("run", *options, "--metric", "ttft", "--vary", 'env.BEHAVIOUR={},{"tokens": 0}')
    assert "no reply held generated text" in ran.warnings["metric_missing"]
