"""The output of benchmarks that users already have."""

import json
import sys
import time
from pathlib import Path

import pytest

from regbisect.domain import metrics
from regbisect.execute import printed
from tests.support.world import needs, posix, processes, regbisect, servers, shared_text

SAMPLES = Path(__file__).parent / "fixtures/benchmarks"
OLLAMA = "head -2 out; tail -n +3 out >&2"
GO = """goos: linux
cpu: Some CPU @ 2.20GHz
BenchmarkCacheHits/size=10-8   \t  1000\t  {} ns/op\t  749.37 MB/s\t  {} B/op\t  1 allocs/op
loaded in: 3 ms
BenchmarkChatty-8   \tloaded in: 3 ms
   2000\t  80.25 ns/op\t  12.00 tokens/op
PASS
ok  \texample.invalid/b\t0.289s
"""


def sample(name, side="old"):
    return (SAMPLES / side / f"{name}.txt").read_text("utf-8")


def values(output, errors=""):
    return printed.outcome(output, errors, ()).values


def compare(old, new, *options, command="cat out", status=1):
    chosen = servers(old={}, new={})
    Path("old/out").write_text(old, "utf-8")
    Path("new/out").write_text(new, "utf-8")
    return regbisect("run", *chosen, "--command", command, "--check", *options, status=status)


def decided(ran):
    rows = (row for row in ran.result["comparisons"] if row["primary"])
    return {row["metric"]: (row["verdict"], round(row["ratio"], 2)) for row in rows}


@posix
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llama-bench", {"pp512[tokens/s]": ("same", 1), "tg128[tokens/s]": ("worse", 0.5)}),
        (
            "ollama-verbose",
            {"prompt_eval_rate[tokens/s]": ("same", 1), "eval_rate[tokens/s]": ("worse", 0.5)},
        ),
        (
            "vllm-bench",
            {
                "output_token_throughput[tokens/s]": ("worse", 0.5),
                "median_ttft[ms]": ("same", 1),
                "median_tpot[ms]": ("worse", 2),
            },
        ),
        ("timeit", {"time[us/loop]": ("worse", 2)}),
    ],
)
def test_a_known_benchmark_is_judged_by_its_speeds(name, expected):
    command = OLLAMA if name == "ollama-verbose" else "cat out"
    ran = compare(sample(name), sample(name, "new"), command=command)
    assert decided(ran) == expected
    assert "./new has 2.00× worse" in ran.stdout and "what follows" not in ran.stdout
    assert all(metric in shared_text(ran.folder) for metric in expected)


@pytest.mark.parametrize("name", ["llama-bench", "ollama-verbose", "vllm-bench", "timeit"])
def test_colours_line_ends_and_logs_change_nothing(name):
    logs = [
        "INFO 08-28 22:41:28 [loader.py:241] Loading took: 3.2 s",
        "INFO warm-up: 3 s",
        "load_tensors: CPU model buffer size = 762.81 MiB",
        "model size: 762.81 MiB",
        "Traffic request rate: 10.0",
        "Request rate configured (RPS): 10.00",
        " 50%|##   | 20/40 [00:10<00:10,  2.00it/s]\r100%|#####| 40/40 [00:20<00:00,  2.00it/s]",
    ]
    lines = [line for own in sample(name).splitlines() for line in (f"\x1b[1m{own}\x1b[0m", *logs)]
    assert values("\r\n".join(lines), "Build time: 5 s") == values(sample(name)) != {}


@pytest.mark.parametrize("reply", ["42", '{"age": 42}', "Baking time: 20 min"])
def test_a_models_reply_is_no_result(reply):
    summary = sample("ollama-verbose").partition("\n\n")[2]
    expected = values(summary)
    assert expected["eval_rate[tokens/s]"] == 40
    assert values(f"{reply}\n\n", f"\x1b[?25l⠙ \x1b[?25h{summary}") == expected
    assert values(f"{reply}\n\n{summary}") == expected


def test_a_scripts_own_last_line_wins_over_what_its_tools_print():
    assert values("A reply\n\n7.5\n", sample("ollama-verbose")) == {"value": 7.5}
    assert values(sample("llama-bench") + '{"ms": 7.5}') == {"ms": 7.5}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Parse: 1m2.5s", {"parse[ms]": 62500}),
        ("Parse: 1h0m0s", {"parse[ms]": 3600000}),
        ("Parse = 250µs", {"parse[ms]": 0.25}),
        ("Parse (s): 1.1 ± 0.2", {"parse[ms]": 1100}),
        ("Parse: 1,200 requests per minute", {"parse[requests/s]": 20}),
        ("Peak memory: 1 GiB", {"peak_memory[MB]": 1073.741824}),
        ("1 loop, best of 5: 1.28e+06 nsec per loop", {"time[us/loop]": 1280}),
        ("Ratio: 3 apples", {}),
        ("It took: 3 ms or so", {}),
    ],
)
def test_units_are_converted(line, expected):
    assert values(line) == expected


def test_the_rows_of_a_table_are_named_by_what_tells_them_apart():
    lines = ["| model | size | threads | fa | test | t/s |", "|---|--:|--:|--:|--:|--:|"]
    lines += ["| m 1B | 1 GiB | 4 | 1 | tg 8 | 9.5 ± 1 |", "| m 1B | 1 GiB | 8 | 1 | tg 8 | 12 |"]
    lines += ["| m 3B | 2 GiB | 4 | 1 | tg 8 | 4.5 ± 1 |", "| model | test | t/s |", "|-|-|-|"]
    lines += ["| m 1B | pp8 @ d16 | 70.25 ± 0.00 |"]
    assert values("\n".join(lines)) == pytest.approx(
        {
            "tg8/model=m1B/threads=4[tokens/s]": 9.5,
            "tg8/model=m1B/threads=8[tokens/s]": 12,
            "tg8/model=m3B/threads=4[tokens/s]": 4.5,
            "pp8@d16[tokens/s]": 70.25,
        }
    )


@posix
def test_gos_time_decides_and_its_repeats_are_requests():
    ran = compare(GO.format(133.4, 112) * 2, GO.format(266.8, 448) * 2)
    assert decided(ran) == {
        "BenchmarkCacheHits/size=10[ns/op]": ("worse", 2),
        "BenchmarkChatty[ns/op]": ("same", 1),
    }
    assert ran.row("BenchmarkCacheHits/size=10[bytes/op]")["verdict"] == "worse"
    assert [*ran.result["not_measured"]] == ["BenchmarkChatty[tokens/op]"]


@posix
def test_a_gain_that_allocates_nothing_is_a_gain():
    ran = compare(GO.format(133.4, 112), GO.format(66.7, 0), status=0)
    assert "./new has 2.00× better BenchmarkCacheHits/size=10[ns/op]" in ran.stdout


@posix
def test_a_tail_that_alone_got_worse_leads():
    old = sample("vllm-bench")
    ran = compare(old, old.replace("300.00", "900.00"))
    assert "./new has 3.00× worse p99_ttft[ms]" in ran.stdout


@posix
def test_a_server_that_fails_half_of_its_requests_is_not_faster():
    old = sample("vllm-bench")
    ran = compare(old, old.replace("8000", "4000").replace("110.00", "55.00"), status=3)
    assert "./new did less work than ./old" in ran.stdout


@posix
def test_a_longer_reply_at_the_same_speed_is_no_slowdown():
    old = sample("ollama-verbose")
    new = old.replace("710ms", "1.21s").replace("500ms", "1s")
    new = new.replace("eval count:           20", "eval count:           40")
    compare(old, new, command=OLLAMA, status=0)


@posix
def test_a_slightly_other_prompt_hides_no_large_slowdown():
    new = sample("ollama-verbose", "new").replace("count:    20", "count:    18")
    ran = compare(sample("ollama-verbose"), new, command=OLLAMA)
    assert "2.00× worse eval_rate" in ran.stdout and "20 → 18" in ran.warnings["prompt_tokens"]


@posix
def test_a_count_is_no_speed_and_fewer_tokens_are_no_gain():
    old = {"tokens": 200, "iterations": 10, "model_size": 5, "ms": 100.1}
    ran = compare(json.dumps(old), json.dumps(old | {"iterations": 90, "model_size": 50}), status=0)
    assert [*decided(ran)] == ["ms"]
    ran = compare(json.dumps(old), json.dumps(old | {"tokens": 100, "ms": 50.1}), status=3)
    assert "it writes 50% fewer tokens" in ran.stdout
    ran = compare(json.dumps(old), json.dumps(old | {"tokens": 400}), "--metric", "tokens")
    assert decided(ran) == {"tokens": ("worse", 2)}


@pytest.mark.parametrize("key", ["count_tokens", "failed_requests", "error_count", "size"])
def test_a_key_that_only_resembles_a_count_is_judged(key):
    assert values(json.dumps({key: 5})) == {key: 5}


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_json_may_be_spread_over_lines(indent):
    rows = [{"n_gen": 8, "avg_ts": speed, "note": "}]", "all": [{"a": 1}]} for speed in (10, 40)]
    apart = "\n".join(json.dumps(row, indent=indent) for row in rows)
    for text in (json.dumps(rows, indent=indent), apart):
        outcome = printed.outcome(f"[1/2] loading {{\n{text}\n", "", ())
        assert outcome.values == pytest.approx({"avg_ts": 20})
        assert [timing.request for timing in outcome.timings] == ["1. tg8", "2. tg8"]


def test_the_unit_gives_the_direction_whatever_the_label():
    assert metrics.direction_of("BenchmarkFreeHits[bytes/op]") == "lower"
    assert metrics.direction_of("BenchmarkErrors[MB/s]") == "higher"
    assert metrics.direction_of("free_memory[MB]") == "higher"


@pytest.mark.parametrize("piece", ["1", "a ", "a: 1,000", "{\n", "}\n", '"\\', "| a ", "(", "1m"])
def test_a_flood_is_read_in_linear_time(piece):
    started = time.process_time()
    for text in (piece * 200_000, (piece * 200 + "\n") * 500):
        assert printed.outcome(f"x{text}\nx{piece}", "", ()).failure
    assert time.process_time() - started < 10


@posix
def test_wall_time_times_a_command_whatever_it_prints():
    ran = compare("0.17", "0.51", "--metric", "wall_time", command="cat out; sleep $(cat out)")
    (row,) = ran.result["comparisons"]
    assert (row["metric"], row["unit"], row["verdict"]) == ("wall_time", "s", "worse")
    assert 0.17 < row["baseline_value"] < 0.51 < row["target_value"]


@posix
@pytest.mark.parametrize("output", ["", "done", '{"tokens": 5}'])
def test_a_command_without_a_measurement_is_pointed_to_wall_time(output):
    assert "--metric wall_time" in compare(output, output, status=4).stdout


@posix
@pytest.mark.slow
def test_the_real_timeit():
    command = f'{sys.executable} -m timeit -n 3 -r 3 -s "import time" "time.sleep($(cat out))"'
    ran = compare("0.0005", "0.02", command=command)
    assert ran.row("time[us/loop]")["target_value"] >= 20_000


@needs("go")
@pytest.mark.slow
def test_the_real_go_benchmark():
    chosen = servers(old={}, new={})
    for name, pause in (("old", 1), ("new", 20)):
        loop = f"for i := 0; i < b.N; i++ {{ time.Sleep({pause} * time.Millisecond) }}"
        test = f'import ("testing"; "time")\nfunc BenchmarkWait(b *testing.B) {{ {loop} }}'
        Path(name, "wait_test.go").write_text(f"package wait\n{test}\n")
        Path(name, "go.mod").write_text("module wait\n")
    command = "go test -bench . -benchmem -count 2 -benchtime 3x"
    ran = regbisect("run", *chosen, "--command", command, "--check", status=1)
    assert ran.row("BenchmarkWait[ns/op]", primary=True)["target_value"] >= 20e6


@posix
@processes
@pytest.mark.parametrize(("options", "status"), [([8], 3), ([5], 3), ([8, "--metric", "value"], 0)])
def test_a_number_that_never_changes_does_not_clear_a_command_that_got_slower(options, status):
    command = "sleep $(cat out); echo 4200"
    ran = compare("0", "0.3", "--max-rounds", *options, command=command, status=status)
    assert ("--metric wall_time" in ran.stdout) == bool(status)


@posix
def test_a_report_says_where_the_lines_of_a_failure_are_that_it_leaves_out():
    ran = compare("echo 100", "echo Zanzibar >&2; exit 1", command="sh out")
    report = (ran.folder / "report.md").read_text("utf-8")
    assert "Zanzibar" in ran.stdout and "Zanzibar" not in report
    assert "The job's own output shows them" in report


@posix
def test_the_strict_report_hides_even_a_short_name_of_a_metric():
    ran = compare('{"zqx": 500, "b": 300}', '{"zqx": 0, "b": 300}', "--no-prompts", status=3)
    assert "zero for zqx" in ran.stdout and "zqx" not in shared_text(ran.folder, logs=False)
    assert "zqx" not in (ran.folder / "report.md").read_text("utf-8")
