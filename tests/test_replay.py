"""What reaches a server, for requests in the forms that bug reports have."""

import base64
import json
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.execute.replay import arrivals
from tests.conftest import ROOT
from tests.support.repos import Repo
from tests.support.world import (
    REGBISECT,
    needs,
    posix,
    processes,
    regbisect,
    server_options,
    servers,
)

INPUTS = ROOT / "tests/fixtures/inputs"
PINS = {"seed": 1, "temperature": 0.8, "num_ctx": 4096, "num_predict": 32}


def wire(name="wire"):
    """The requests that the test server got, but for our own that load the model."""
    lines = (line.split(" ", 3) for line in Path(name).read_text().splitlines())
    got = [(float(time), path, json.loads(body or "{}")) for time, _, path, body in lines]
    return [one for one in got if one[2].get("prompt") != "" and one[2].get("input") != []]


def replayed(file, *options, protocol="ollama", **profile):
    targets = servers(a={"wire": str(Path("wire").absolute())}, b={})
    named = server_options(protocol, store="own", **profile)[:2]
    ran = regbisect("run", *targets, *named, "--scenario", file, "--max-rounds", 1, *options)
    return ran, [(path, body) for _, path, body in wire()]


def generate(prompt, model="default", **more):
    return "/api/generate", {"model": model, "prompt": prompt, "options": {"seed": 1}} | more


def chat(content, model="default", **options):
    messages = [{"role": "user", "content": content}]
    return "/api/chat", {"model": model, "messages": messages, "options": {"seed": 1} | options}


def embed(text, model, **options):
    return "/api/embed", {"model": model, "input": text, "options": options}


HI, FERRY = [{"role": "user", "content": "Hi"}], "when does the ferry leave"
WHY = [generate("Why blue?", "m")]
RIGHT = {
    "unload-after.txt": [
        generate(f"Name a {it}.", "tiny", keep_alive=0) for it in ("lake", "river")
    ],
    "two-on-a-line.txt": [
        ("/api/generate", {"model": "tiny", "keep_alive": 0}),
        generate("Name a river.", "tiny"),
    ],
    "two-models.txt": [
        request
        for text in (FERRY, "what does a ticket cost")
        for request in (
            embed(text, "synthetic-embedding", num_thread=1),
            chat(text, "synthetic", num_predict=4, num_thread=1),
        )
    ],
    "per-step-model.yaml": [
        embed([FERRY], "synthetic-embedding"),
        chat(FERRY, "synthetic", **PINS),
    ],
    **dict.fromkeys(("andand.txt", "second-prompt.txt"), (generate("first"), generate("second"))),
    "atfile.txt": [generate("A"), generate("B")],
    **dict.fromkeys(("bash-prompt.txt", "zsh-prompt.txt", "cmd-prompt.txt", "chrome-cmd.txt"), WHY),
    **dict.fromkeys(("cmd-doubled.txt", "ps-curl-exe.txt", "ps-irm.txt", "browser.har"), WHY),
    **dict.fromkeys(
        ("quoted.txt", "inline.txt", "md-link-first.txt", "echo-pipe.txt"), (generate("first"),)
    ),
    "firefox.txt": [generate("Café it's blue!", "m")],
    "iwr.txt": [generate("Name a river.", "tiny", stream=False)],
    "ps-apostrophe.txt": [generate("It's Ann's turn", "m")],
    "batch.jsonl": [
        ("/v1/chat/completions", {"model": "m", "messages": HI, "max_tokens": 10, "seed": 1})
    ],
    "sharegpt.json": [chat("Hi", num_predict=32)],
    "alpaca.json": [chat("Translate to French\n\nGood morning", num_predict=32)],
    "plain.txt": [
        chat(text, num_predict=32) for text in ("Why is the sky blue?", "Name three rivers.")
    ],
    "responses.txt": [("/v1/responses", {"model": "tiny", "input": "Name a river."})],
    "responses-bare.json": [
        ("/v1/responses", json.loads((INPUTS / "responses-bare.json").read_text()))
    ],
    "messages.txt": [
        (
            "/v1/messages",
            {"model": "tiny", "max_tokens": 16, "messages": chat("Name a river.")[1]["messages"]},
        )
    ],
    "rerank.txt": [
        (
            "/v1/rerank",
            {
                "model": "ranker",
                "query": "ferry times",
                "documents": ["It leaves at nine.", "Soup is hot."],
            },
        )
    ],
    "llama-embedding.txt": [
        ("/embedding", {"model": "default", "content": "The ferry leaves at nine."})
    ],
    "show.txt": [("/api/show", {"model": "tiny"})],
    "openai-bare.json": [
        ("/v1/chat/completions", json.loads((INPUTS / "openai-bare.json").read_text()))
    ],
    "defeat.yaml": [embed([f"{number}. same text"], "default") for number in (0, 1)],
    "hash.yaml": [chat("Summarise issue", **PINS)],
    "surrogate.jsonl": [generate("cut emoji \ud83d")],
    "merge-keys.yaml": [
        generate(prompt, options=PINS | own)
        for prompt, own in {
            "one": {"top_k": 5},
            "two": {"top_p": 0.5},
            "three": {"top_k": 5, "top_p": 0.5},
        }.items()
    ],
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_server_gets_what_the_file_says_and_the_listing_shows(name):
    ran, got = replayed(INPUTS / name)
    assert got == list(RIGHT[name])
    assert ran.row("latency")["target_value"] > 0 and not ran.launches[0].outcome.lost
    listed = regbisect("scenarios", INPUTS / name, "--server", "fake.yaml", "--json")
    rows = [*map(json.loads, listed.stdout.splitlines())]
    assert [(row["path"], row["body"]) for row in rows] == got[: len(rows)]
    assert all(change.replace("`", "") in listed.stderr for change in ran.result["changes"])


SCRIPT = "regbisect record recorded.jsonl -- "
REFUSED = {
    "lost-backslash.txt": (2, "end its line with"),
    "mixed-text.jsonl": (2, "no messages, prompt or input"),
    **dict.fromkeys(("shellvar.txt", "multiline-loop.txt", "irm.ps1"), (2, SCRIPT)),
    **dict.fromkeys(
        ("heredocvar.txt", "catvar.txt", "ladder-loop.txt", "image-b64.txt"), (1, SCRIPT)
    ),
    "snippet.py": (1, f"{SCRIPT}python"),
    "ollama-run.txt": (1, f"{SCRIPT}ollama run tiny"),
    "vllm-bench.txt": (1, f"{SCRIPT}vllm bench serve"),
    "gin.log": (1, "log, which holds no request bodies"),
    "smart.txt": (1, "typographic quotes"),
    "trailing-comma.txt": (5, "trailing comma"),
    "with-create.txt": (1, "/api/create makes a model"),
    "yes.yaml": (1, "num_ctx must be a number"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_replayed_is_refused_by_its_line(name):
    (line, cause), said = REFUSED[name], regbisect("scenarios", INPUTS / name, status=2).stderr
    assert f"{name}, line {line}: " in said and cause in said


URL, BODY = "localhost:11434/api/generate", """'{"prompt":"a b"}'"""
CURL = f"curl {URL} -d {BODY}"


@pytest.mark.parametrize(
    "text",
    [
        f"(venv) [me@box src]$ time {CURL} 2>&1 | jq -r .response",
        f"root@box:/# sudo /usr/bin/{CURL} > /dev/null",
        f"➜  app git:(main) ✗ {CURL}",
        f"curl isn't slow. It's the server's fault:\n\n1. {CURL}\n\nThat's all.",
        f"curl -sXPOST --json{' '}{BODY} --url http://[::1]:11434/api/generate/",
        f"curl\xa0{URL}\xa0-d\xa0{BODY}",
        f"curl {URL} \\  \n  -d {BODY}",
        f"curl {URL} > out -d {BODY}",
        f"curl {URL} -d @- <<< {BODY}",
        f'cat <<EOF | curl {URL} --data-binary @-\n{{"prompt":\n"a b"}}\nEOF',
        f'cat > r.json <<\'EOF\'\n{{"prompt":"a b"}}\nEOF\ncurl {URL} -d @r.json',
        f"$ curl {URL} \\\n> -d {BODY}\n" + '{"response":"It\'s"}',
        f'reply=$(curl "$HOST/api/generate" -H "Authorization: Bearer $KEY" -d {BODY})',
        f"$r = irm http://{URL} -Me Post -Body @'\n{BODY[1:-1]}\n'@",
        f'Measure-Command {{\n iwr "http://{URL}" -Method POST -Body "{{`"prompt`":`"a b`"}}"\n}}',
        f'curl.exe --% {URL} -d "{{\\"prompt\\":\\"a b\\"}}"',
        f'C:\\>curl {URL} ^\nMore? -d "{{\\"prompt\\":\\"a b\\"}}" > nul & echo done',
        f"```python\nimport ollama\n```\n# {CURL}\n{CURL}",
        f"Here's what I do\n{CURL}  <- slow\nIt's `curl -N` that hangs.",
        f"MacBook:~ bob$ {CURL} --trace /tmp/t --max-redirs 3 -H Content-Type: application/json",
        f"curl --version\n```curl http://<ip>:11434/api/generate -d {BODY}```",
        f"irm http://{URL} -Method Post -Body {BODY} -ErrorAction Stop",
        f"<#\nirm http://{URL} -Method Post -Body {BODY}\n#>\ncurl.exe {URL} -d{BODY}",
        CURL + "\n| 0.1 | 3 s |" * 200,
    ],
)
def test_other_spellings_of_one_request(text):
    Path("a.txt").write_text(text, "utf-8")
    (request,) = scenario.load("a.txt").requests
    assert (request.path, request.body["prompt"]) == ("/api/generate", "a b")


@pytest.mark.parametrize(
    "text",
    [
        f"while true; do\n{CURL}\ndone",
        f"for i in (seq 9)\n  {CURL}\nend",
        f"ask() {{\n{CURL}\n}}",
        f"seq 9 | xargs -P4 -I@ \\\n{CURL}",
        f"1..9 | ForEach-Object {{\ncurl.exe {URL} -d {BODY}\n}}",
        f"foreach ($i in 1..9) {{\nirm http://{URL} -Method Post -Body {BODY}\n}}",
        f'for /L %i in (1,1,9) do (\ncurl {URL} -d "{{}}"\n)',
        f"jq -n '{{prompt: 1}}' |\n  curl {URL} -d @-",
        f"cd bodies\ncurl {URL} -d @req.json",
        f'true\nhyperfine "curl {URL} -d @req.json"',
        f'true\nC:\\>curl {URL} -d "{{\\"prompt\\":\\"%TEXT%\\"}}"',
        f'true\ncurl {URL} -d "{{\\"prompt\\":\\"`date`\\"}}"',
        f"true\n{CURL} $MORE",
        f"true\ncurl '{URL}?n=[1-9]' -d {BODY}",
        f"true\n{CURL} || {CURL}",
        f"time for i in 1 2; do\n{CURL}\ndone",
        f"repeat 5 {{\n{CURL}\n}}",
        f"while test $i -lt 5\n{CURL}\nend",
        f":again\n{CURL}\ngoto again",
        f"Start-Job {{\nirm http://{URL} -Method Post -Body {BODY}\n}}",
        f"cp big.json req.json\ncurl {URL} -d @req.json",
        f"./make-body > req.json\ncurl {URL} -d @req.json",
    ],
)
def test_other_spellings_of_a_script(text):
    Path("req.json").write_text(BODY[1:-1])
    Path("a.txt").write_text(f"{CURL}\n{text}")
    said = regbisect("scenarios", "a.txt", status=2).stderr
    assert SCRIPT in said and re.search("line [23]: ", said)


@pytest.mark.parametrize(
    "stop",
    [
        "sudo ollama stop m",
        "docker exec -it x ollama stop m",
        "date; ollama stop m",
        "2. `ollama stop m`",
    ],
)
def test_other_spellings_of_an_unload(stop):
    Path("a.txt").write_text(f"{CURL}\n{stop}\nsleep 1m 30s\n{CURL}")
    requests = scenario.load("a.txt").requests
    assert [(one.unloads, one.pause) for one in requests] == [(False, 0), (True, 0), (False, 90)]


@pytest.mark.parametrize("text", ["Run `curl -s localhost/x` now", "Is %PATH% set? foreach \n> a"])
def test_a_prompt_may_look_like_a_command(text):
    Path("a.txt").write_text(f"""curl {URL} -d '{{"prompt":"{text}"}}'""")
    assert [one.body["prompt"] for one in scenario.load("a.txt").requests] == [text]


def test_a_body_is_not_taken_for_a_row_of_a_data_set():
    bodies = [
        {"query": "q", "documents": ["a"], "instruction": "i"},
        {"input": "2+2?", "output": "4"},
    ]
    Path("a.json").write_text(json.dumps(bodies))
    assert [one.path for one in scenario.load("a.json").requests] == ["/v1/rerank", "/api/chat"]


def test_sampling_keys_reach_an_openai_server_and_the_rest_is_told():
    Path("s.yaml").write_text(
        "options: {repeat_penalty: 1.1, n_probs: 10, top_k: 3, num_gpu: 2}\n"
        "steps: [{chat: Hi, images: [a.webp]}]"
    )
    Path("a.webp").write_bytes(image := b"RIFF\0\0\0\0WEBP")
    ran, [(_, body)] = replayed("s.yaml", protocol="openai")
    assert {"repeat_penalty": 1.1, "n_probs": 10, "top_k": 3, "seed": 1}.items() <= body.items()
    url = body["messages"][0]["content"][1]["image_url"]["url"]
    assert url == f"data:image/webp;base64,{base64.b64encode(image).decode()}"
    assert "no place for it: `num_gpu` (line 2)" in (ran.folder / "report.md").read_text("utf-8")
    assert not any("Ollama knows" in change for change in ran.result["changes"])


def test_typos_cuts_and_what_is_passed_over_are_told():
    Path("a.txt").write_text(
        'curl h/api/pull -d \'{"model":"m"}\'\ncurl h/api/ps\n'
        """curl h/api/generate -d '{"prompt":"x","num_ctx":8,"options":{"temprature":0}}'"""
    )
    said = regbisect("scenarios", "a.txt", INPUTS / "hash.yaml").stdout
    for told in (
        "/api/pull (line 1)",
        "/api/ps (line 2)",
        "Did you mean temperature?",
        "ignores num_ctx",
        "A # starts a comment",
    ):
        assert told in said


def test_model_sends_all_to_one_and_a_single_model_server_refuses_two():
    ran, got = replayed(INPUTS / "two-models.txt", "--model", "mine")
    assert {body["model"] for _, body in got} == {"mine"} and "`--model` takes" in str(
        ran.result["changes"]
    )
    said = regbisect("scenarios", INPUTS / "two-models.txt", "--server", "llama.cpp", status=2)
    assert "serves one model" in said.stderr


@pytest.mark.parametrize("name", ["unload-after.txt", "two-on-a-line.txt", "two-models.txt"])
def test_a_slower_load_shows_where_the_user_met_it(name):
    options = [*servers(a={"load": 0.01}, b={"load": 0.12}), *server_options(store="own")[:2]]
    ran = regbisect("run", *options, "--scenario", INPUTS / name, "--metric", "ttft")
    assert ran.row("ttft")["verdict"] == "worse" and ran.row("ttft")["target_value"] > 120
    assert "--model" not in ran.result["command"] or name != "two-models.txt"


def test_the_users_context_length_wins_over_our_pin():
    Path("s.yaml").write_text("steps: [{chat: Hi}, {chat: Hi, options: {num_ctx: 99}}]")
    ran, got = replayed("s.yaml", "--env", "CONTEXT=8192", same_as={"num_ctx": ["CONTEXT"]})
    assert [body["options"].get("num_ctx") for _, body in got] == [None, 99]
    assert "We did not set `num_ctx`" in str(ran.result["changes"])


def test_replies_without_text_fall_back_to_latency():
    options = (
        servers(a={"tokens": 0}, b={"tokens": 0, "delay": 0.1}) + server_options(store="own")[:2]
    )
    ran = regbisect("run", *options, "--scenario", INPUTS / "one-token.txt")
    assert ran.row("latency", primary=True)["verdict"] == "worse" and "fell_back" in ran.warnings


def timed(file, **behaviour):
    targets = servers(a=behaviour | {"wire": str(Path("wire").absolute())}, b={})
    ran = regbisect(
        "run", *targets, *server_options(store="own")[:2], "--scenario", file, "--max-rounds", 1
    )
    return ran, [later[0] - earlier[0] for earlier, later in pairwise(wire())]


@processes
def test_background_requests_go_at_once_and_a_sleep_is_kept():
    Path("a.txt").write_text((INPUTS / "background.txt").read_text() + f"sleep 0.5\n{CURL}")
    _, gaps = timed("a.txt", delay=0.4)
    assert gaps[0] < 0.3 and gaps[0] + gaps[1] > 0.9


@processes
def test_arrivals_do_not_wait_for_the_server_and_goodput_counts_those_in_time():
    Path("s.yaml").write_text("slo: {ttft: 300ms}\nsteps: [{generate: x, repeat: 30, rate: 50}]")
    ran, gaps = timed("s.yaml", delay=0.5)
    assert sum(gaps) == pytest.approx([*arrivals(50, 30, 0)][-1], abs=0.25)
    goodput = {
        ran.journal.targets[one.target].revision.label: one.outcome.values["goodput"]
        for one in ran.launches
    }
    assert goodput["./a"] == 0 and goodput["./b"] > 20


@processes
def test_a_client_that_fell_behind_says_so():
    Path("s.yaml").write_text("steps: [{generate: x, repeat: 300, rate: 100000}]")
    assert "fell behind" in timed("s.yaml")[0].warnings["client_behind"]


def test_thinking_is_no_answer_and_a_tail_needs_enough_requests():
    options = servers(a={"tokens": 20}, b={"tokens": 20, "thoughts": 19}) + server_options()
    ran = regbisect("run", *options, "--metric", "time_to_answer,ttft_p99")
    assert ran.row("time_to_answer")["verdict"] == "worse" and ran.row("itl")["target_value"] > 1
    assert "needs 100 requests" in ran.result["not_measured"]["ttft_p99"]


@pytest.mark.pictures
def test_a_stall_in_one_request_of_twenty_is_bisected_on_its_tail():
    quick = {"delay": 0.001, "tokens": 1}
    repo = Repo(files={"behaviour.json": json.dumps(quick)})
    repo.idle(2)
    culprit = repo.commit(
        "Stall", {"behaviour.json": json.dumps(quick | {"stall_every": 20, "stall": 300})}
    )
    repo.idle(2)
    Path("s.yaml").write_text("steps: [{generate: x, repeat: 100, rate: 400}]")
    options = [
        *server_options()[:2],
        "--scenario",
        "s.yaml",
        "--build",
        "true",
        "--no-revert-proof",
    ]
    ran = regbisect("bisect", *repo.ends(), *options, "--metric", "ttft_p99")
    assert ran.blamed == [culprit] and (ran.folder / "distributions.png").exists()


CLIENT = """
import ollama, openai, threading, time
ollama.Client().ps()
ollama.generate("m", "first")
time.sleep(0.5)
ask = lambda: openai.OpenAI().responses.create(model="m", input="together")
threads = [threading.Thread(target=ask) for _ in "ab"]
[thread.start() for thread in threads]
"""


def record(*command, status=0):
    named = [*servers(a={"delay": 1}), *server_options(store="own")[:2]]
    ran = subprocess.run(
        [*REGBISECT, "record", *named, "--", *command], capture_output=True, text=True
    )
    assert ran.returncode == status, ran.stderr
    return ran


def test_a_recording_keeps_pauses_and_overlaps_and_tells_the_rest():
    assert "/api/ps" in record(sys.executable, "-c", CLIENT).stdout
    first, second, third = scenario.load("recorded.jsonl").requests
    assert (first.body["prompt"], third.path) == ("first", "/v1/responses")
    assert second.pause >= 0.5 and not second.overlap and third.overlap


@posix
@needs("curl")
def test_a_hard_coded_address_is_recorded_and_no_request_is_an_error(monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost,example.invalid")
    assert (
        "made no request" in record("true", status=4).stderr and not Path("recorded.jsonl").exists()
    )
    record(
        "sh",
        "-c",
        'for i in 1 2; do curl -s localhost:1/api/generate -d "{\\"prompt\\":\\"$i\\"}"; done',
    )
    assert [one.body["prompt"] for one in scenario.load("recorded.jsonl").requests] == ["1", "2"]


def test_throughput_decides_too_where_whole_replies_overlap():
    def deciding(stream):
        body = {"prompt": "x", "stream": stream}
        step = {"raw": {"path": "/api/generate", "body": body}, "repeat": 2, "concurrency": 2}
        Path("s.yaml").write_text(json.dumps({"steps": [step]}))
        options = [*servers(a={}, b={}), *server_options()[:2], "--scenario", "s.yaml"]
        rows = regbisect("run", *options, "--max-rounds", 1).result["comparisons"]
        return {row["metric"] for row in rows if row["primary"]}

    assert "throughput" in deciding(stream=False) - deciding(stream=True)
