"""What a user reads fits what was measured, and what they typed."""

import json
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.cli.terminal import _table
from regbisect.domain.messages import Difference
from regbisect.domain.target import Configuration, Revision, Target
from regbisect.errors import InputError
from regbisect.report.render.document import Table
from regbisect.report.text.warnings import warning
from tests.conftest import ROOT
from tests.support.github import release
from tests.support.world import posix, regbisect, server_options, servers, shared_text

INPUTS = ROOT / "tests/fixtures/inputs"


@posix
def test_a_step_in_one_of_two_releases_is_a_sentence(github):
    release(github, {"delay": 0.01}, {"fault": "crash"}, {"delay": 0.1})
    work = [*server_options()[2:], "--metric", "ttft"]
    ran = regbisect("bisect", "--from", "release", "--versions", "0.1.0..0.3.0", *work)
    assert "One of the 2 Ollama releases after 0.1.0 made time to first token" in ran.stdout


def test_a_memory_finding_has_a_reproducer_that_prints_memory():
    options = [*servers(a={}, b={"leak": 60_000_000}), *server_options(), "--metric", "rss"]
    ran = regbisect("run", *options)
    report = (ran.folder / "report.md").read_text()
    assert "worse peak resident memory" in report and "slower" not in report.partition("<")[0]
    assert "ps -A -o rss=" in shared_text(ran.folder)


def test_a_table_that_is_too_wide_keeps_its_cells_whole():
    row = ["ttft", "scenario=structured-output", "1,234 ms", "0.82–1.86", "not sure yet"]
    table = Table(["Metric", "Variant", "0.9.0", "Interval", "Verdict"], [row], ())
    lines = _table(table, 50).plain.splitlines()
    assert max(map(len, lines)) <= 50
    assert all(any(cell in line for line in lines) for cell in row)


def test_a_reply_of_one_token_without_text_is_not_lost():
    silent = {"tokens": 1, "text": ""}
    ran = regbisect("run", *servers(a=silent, b=silent), *server_options(), "--max-rounds", 2)
    assert [launch.outcome.lost for launch in ran.launches] == [0] * 4


def test_a_log_without_a_secret_raises_no_alarm():
    log = {"log": "{'encoder_cudagraph_token_budgets': [], 'max_num_batched_tokens': 2048}"}
    ran = regbisect(
        "run", *servers(a=log, b=log), *server_options(), "--max-rounds", 1, "--with-prompts"
    )
    assert "credentials" not in ran.stdout and "token_budgets': []" in shared_text(ran.folder)


def test_a_request_is_named_without_its_number():
    options = [*servers(a={}, b={}), *server_options()[:2], "--max-rounds", 1]
    Path("two.yaml").write_text("steps: [{name: try, chat: Hi}, {name: retry, chat: Ho}]")
    ran = regbisect("run", *options, "--scenario", "two.yaml", "--request", "retry")
    assert {row["request"] for row in ran.result["requests"]} >= {"2. retry"}
    assert "2. retry" in ran.result["command"]


@posix
def test_a_json_object_over_several_lines_is_a_commands_output():
    command = f"cat {INPUTS / 'vllm-throughput.json'}"
    ran = regbisect("run", *servers(a={}, b={}), "--command", command, "--max-rounds", 1)
    assert ran.row("tokens_per_second")["target_value"] == pytest.approx(320)
    assert "gh issue" not in ran.stdout and "record" not in ran.stdout


def test_a_trace_of_lengths_is_replayed_with_text_that_shares_its_blocks():
    bodies = [
        request.body for request in scenario.load(str(INPUTS / "length-trace.jsonl")).requests
    ]
    prompts = [body["prompt"].split() for body in bodies]
    assert [len(words) for words in prompts] == [675, 1050, 750, 1125]
    assert prompts[0][:384] == prompts[2][:384] != prompts[1][:384]
    assert [body["options"]["num_predict"] for body in bodies] == [12, 5, 20, 4]


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("cassette.yaml", "VCR cassette"),
        ("guidellm-scenario.json", "GuideLLM scenario"),
        ("llama-bench.jsonl", "llama-bench's output"),
    ],
)
def test_another_tools_file_is_named_for_what_it_is(name, told):
    with pytest.raises(InputError, match=told):
        scenario.load(str(INPUTS / name))


def test_a_text_is_cut_down_to_the_word_in_its_middle_that_matters():
    options = [*servers(a={"delay": 0.01}, b={"delay": 0.01, "slow_when": "zebra"})]
    options += [*server_options(), "--metric", "ttft"]
    prompt = " ".join(["some"] * 100 + ["zebra"] + ["more"] * 100)
    Path("requests.jsonl").write_text(json.dumps({"prompt": prompt}))
    regbisect("run", *options)
    smallest = (regbisect("explain", "--only", "requests").folder / "smallest.jsonl").read_text()
    assert "zebra" in smallest and smallest.count("some") + smallest.count("more") < 20


def test_a_warning_names_a_kind_of_work_once_and_in_words():
    work = Configuration(name="scenario=tools")
    old, new = (Target(0, Revision("conda", name, name), work) for name in ("1.0", "2.0"))
    told = warning(Difference("parallel slots", old, new, "2", "1")).message
    assert told.startswith("`2.0` in tool calls differs from `1.0` in parallel slots")
