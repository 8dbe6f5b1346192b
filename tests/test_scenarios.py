"""Input as people really save it."""

import json
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from regbisect import scenario
from regbisect.errors import InputError
from regbisect.scenario.prose import prose
from tests.conftest import ROOT
from tests.support.world import regbisect

CHAT = {"messages": [{"role": "user", "content": 'it\'s "naïve" 日本語 🙂\u2028#1'}]}
GENERATE = {"prompt": "a\nb", "options": {"seed": 7}}
LINES = [
    json.dumps({"path": path, "body": body}, ensure_ascii=False)
    for path, body in (("/api/chat", CHAT), ("/api/generate", GENERATE))
]


def load(content, name="my requests.jsonl"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return scenario.load(name)


def quoted(body):
    return "'" + json.dumps(body, indent=1, ensure_ascii=False).replace("'", "'\\''") + "'"


def for_cmd(body):
    return subprocess.list2cmdline([json.dumps(body)])


FORMS = {
    "mark": "\ufeff" + "\n".join(LINES),
    "powershell": "\r\n".join(LINES).encode("utf-16"),
    "utf-16 unmarked": "\n".join(LINES).encode("utf-16-le"),
    "comments": f"# mine\n\n{LINES[0]}\n// more\n\n  {LINES[1]}  \n\n",
    "array": json.dumps([*map(json.loads, LINES)], indent=2),
    "fenced": "```json\n" + "\n".join(LINES) + "\n```",
    "with a load request": "\n".join(['{"model": "m", "prompt": "", "system": ""}', *LINES]),
    "bare bodies": f"{json.dumps(CHAT)}\n{json.dumps(GENERATE)}",
    "array of bodies": json.dumps([CHAT, GENERATE]),
    "curl": (
        f"It's slow when I run\n```sh\n$ curl -s http://example.invalid:11434/api/chat \\\n"
        f" -H 'A: b/c' -d {quoted(CHAT)} | jq\n```\n"
        f"curl localhost:11434/api/ps\n"
        f"time curl --data-raw {quoted(GENERATE)} $HOST/api/generate; touch ran\n"
    ),
    "curl.exe": (
        f"curl.exe http://h/api/chat ^\r\n -d {for_cmd(CHAT)}\r\n"
        f"curl h:1/api/generate -d@- <<'EOF'\r\n{json.dumps(GENERATE)}\r\nEOF\r\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_requests(form):
    steps = load(FORMS[form]).requests
    assert steps == load("\n".join(LINES) + "\n").requests
    assert [each.body["options"]["seed"] for each in steps] == [1, 7]
    assert steps[0].body["messages"] == CHAT["messages"] and not Path("ran").exists()


def test_ollamas_request_log_folder():
    Path("log").mkdir()
    Path("log/20260101T000000.1Z-000001_v1_chat_completions_body.json").write_text(
        json.dumps(CHAT | {"model": "m"})
    )
    Path("log/20260101T000000.1Z-000001_v1_chat_completions_request.sh").write_text("exit 1")
    Path("log/20260101T000001.1Z-000002_api_generate_body.json").write_text(json.dumps(GENERATE))
    found = scenario.load("log")
    assert [each.path for each in found.requests] == ["/v1/chat/completions", "/api/generate"]
    assert found.model == "m"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.jsonl",
            LINES[0] + '\n\n{"prompt": "x"\n' + LINES[1],
            "a.jsonl, line 3: not valid JSON",
        ),
        (
            "a.jsonl",
            '{"pth": "/api/chat", "body": {}}',
            "line 1: unknown key pth. Did you mean path?",
        ),
        ("a.jsonl", '{"promt": "x"}', "Did you mean prompt?"),
        (
            "a.jsonl",
            '{"path": "/api/genrate", "body": {"prompt": "x"}}',
            "Did you mean /api/generate?",
        ),
        (
            "a.jsonl",
            '{"path": "/api/delete", "body": {"prompt": "x"}}',
            "cannot replay /api/delete",
        ),
        ("a.jsonl", '{"model": "m", "promt": "x"}', "Did you mean prompt?"),
        ("a.jsonl", '{"prompt": "x", "options": {"num_ctx": "8"}}', "num_ctx must be a number"),
        ("a.jsonl", "# nothing\n", "holds no request"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.txt", "\ncurl h/api/chat -d '{", "line 2: a quote is never closed"),
        (
            "a.yaml",
            "steps:\n- chat: x\n  repat: 2",
            "a.yaml, line 3: unknown key repat. Did you mean repeat?",
        ),
        ("a.yaml", "steps:\n- chat:\n    wrds: 2", "line 3: unknown key wrds. Did you mean words?"),
        (
            "a.yaml",
            "metrics: [tft]\nsteps: [{chat: x}]",
            "line 1: metrics: there is no metric tft. Did you mean ttft?",
        ),
        ("a.yaml", "steps:\n- chat: x\n  chat: y", 'line 3: found duplicate key "chat"'),
        ("a.jsonl", b'{"prompt": "x"}\n{"prompt": "caf\xe9"}', "line 2: not UTF-8"),
        ("a.yaml", "steps:\n- {chat: x, generate: y}", "line 2: steps: a step needs exactly one"),
        ("a.yaml", "steps:\n- {chat: x, repeat: 99999999}", "line 2: repeat"),
        (
            "a.yaml",
            "steps:\n- {chat: {words: 5000000, lines: 5000000}}",
            "more than 5,000,000 words",
        ),
        ("a.yaml", "steps:\n- {chat: x, images: [absent.png]}", "absent.png is missing"),
        (
            "a.yaml",
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_gets_its_file_line_and_cause(name, content, expected):
    began = time.process_time()
    with pytest.raises(InputError) as raised:
        load(content, name)
    assert expected in f"{raised.value.cause} {raised.value.next_step}"
    assert time.process_time() - began < 10  # a refusal that expanded its input would take hours


@given(
    st.text(st.sampled_from("{}[]\"':,-#\\\n &*|x0") | st.characters(codec="utf-8"), max_size=40),
    st.sampled_from(["", "steps: ", "curl h/api/chat -d "]),
    st.sampled_from(["a.yaml", "a.jsonl"]),
)
def test_any_text_is_a_scenario_or_a_clear_error(text, opening, name):
    try:
        assert load(opening + text, name).requests
    except InputError as error:
        assert name in error.cause and error.next_step


def test_yaml_steps_become_requests():
    Path("dot.png").write_bytes(b"\x89PNG")
    text = """
model: 0.10
max_tokens: 9
options: {num_ctx: 512}
steps:
  - system: 0.10
    chat: {messages: 2, words: 3, then: "Why?"}
    images: [dot.png]
    schema: {type: integer}
  - {embed: [one, {words: 2}]}
  - raw: {path: /v1/completions, body: {prompt: x}}
"""
    found = load(text, "a.yaml")
    chat, embed, raw = (each.body for each in found.requests)
    assert found.model == chat["messages"][0]["content"] == "0.10"
    assert [each["role"] for each in chat["messages"]] == ["system", "assistant", "user"]
    assert chat["messages"][2]["content"].endswith("\nWhy?") and chat["messages"][2]["images"] == [
        "iVBORw=="
    ]
    assert (chat["options"]["num_predict"], chat["options"]["num_ctx"], chat["format"]) == (
        9,
        512,
        {"type": "integer"},
    )
    assert len(embed["input"][1].split()) == 2 and raw == {"prompt": "x"}


def test_generated_text_never_changes():
    assert (
        prose(6, 2, "text 1/0")
        == "square again cloud dance ground station\ntable voice mountain plain cloud minute"
    )


@pytest.mark.parametrize("name", scenario.built_in())
def test_the_library_follows_the_published_schema(name):
    schema = (ROOT / "scenarios/schema.json").read_text()
    assert schema == regbisect("scenarios", "--schema").stdout
    jsonschema.validate(YAML(typ="safe").load(ROOT / f"scenarios/{name}.yaml"), json.loads(schema))
    assert "is valid" in regbisect("scenarios", name).stdout


def test_yaml_merges_keys_and_keeps_dates_as_text():
    text = """
steps:
  - {chat: 2026-01-01, options: &a {top_k: 1, 7: .inf}}
  - {chat: =, options: {<<: [*a, {top_p: 0.5}], top_k: 2}}
"""
    first, second = (request.body for request in load(text, "a.yaml").requests)
    assert [body["messages"][0]["content"] for body in (first, second)] == ["2026-01-01", "="]
    assert {"top_k": 2, "top_p": 0.5, "7": ".inf"}.items() <= second["options"].items()


@pytest.mark.parametrize("comment", ["", "# mine\n"])
def test_prompts_may_be_json_strings_as_a_refusal_advises(comment):
    prompts = ['Mend {"model": "m", "prompt": 1}', "What does curl -d @a h/api/chat do?"]
    found = load(comment + "\n".join(map(json.dumps, prompts)))
    assert [each.body["messages"][0]["content"] for each in found.requests] == prompts


def test_a_plain_prompt_keeps_its_opening_quotation():
    (request,) = load('"To be" means what?', "prompts.txt").requests
    assert request.body["messages"][0]["content"] == '"To be" means what?'


def dialogue(*speakers):
    return json.dumps({"conversations": [{"from": who, "value": "x"} for who in speakers]})


def test_a_data_sets_speakers_may_have_capitals():
    (request,) = load(dialogue("human", "GPT", "Human ", "Assistant")).requests
    assert [each["role"] for each in request.body["messages"]] == ["user", "assistant", "user"]


def test_an_unknown_speaker_is_refused():
    with pytest.raises(InputError, match="line 1: unknown speaker humen"):
        load(dialogue("human", "gpt", "humen"))


def test_an_overlap_that_is_text_is_refused():
    with pytest.raises(InputError, match="line 1: overlap must be true or false"):
        load(json.dumps({"body": GENERATE, "overlap": "true"}))


def test_an_archives_method_may_be_in_small_letters():
    sent = {"method": "post", "url": "http://h/api/chat", "postData": {"text": json.dumps(CHAT)}}
    (request,) = load(json.dumps({"log": {"entries": [{"request": sent}]}}), "a.har").requests
    assert request.body["messages"] == CHAT["messages"]
