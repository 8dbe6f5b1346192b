"""Whether two targets answer alike, and everything that works on that."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from regbisect.domain.launch import Answer
from regbisect.servers.client import Response
from regbisect.servers.protocols import PROTOCOLS
from regbisect.servers.reply import reply_to
from regbisect.stats.answers import Reference
from tests.support.github import release
from tests.support.repos import Repo
from tests.support.world import posix, regbisect, server_options, servers, shared_text

USUAL = {"says": "usual", "tokens": 12, "per_token": 0, "delay": 0}
OTHER = USUAL | {"says": "other"}


def built_in():
    return [*server_options()[:2], "--model", "synthetic"]


def answers(old, new, *options, status=0):
    named = [*servers(a=old, b=new), *built_in(), "--metric", "answers"]
    return regbisect("run", *named, *options, status=status)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "shown"),
    [
        (USUAL, USUAL, "same", "The answers stay the same"),
        (USUAL, OTHER, "worse", "other0 other1"),
        (USUAL | {"logprob": -0.1}, USUAL | {"logprob": -0.11}, "same", "log-probabilities moved"),
        (USUAL | {"logprob": -0.1}, USUAL | {"logprob": -0.9}, "worse", "with other chances"),
        (USUAL | {"logprob": -0.1}, OTHER, "worse", "replies parted"),
        (USUAL, USUAL | {"fail_when": "cellar"}, "worse", "refused: "),
        (
            USUAL | {"prompt_tokens": 900},
            USUAL | {"prompt_tokens": 128},
            "worse",
            "read 128 tokens",
        ),
        (USUAL | {"fail_when": "logprobs"}, USUAL, "same", "agree in 14 requests"),
        (USUAL | {"fail_when": "cellar"}, USUAL | {"fail_when": "cellar"}, "same", "13 requests"),
    ],
)
def test_answers_are_judged_in_four_launches(old, new, verdict, shown):
    ran = answers(old, new, "--check", status=int(verdict == "worse"))
    assert (ran.row("answers")["verdict"], ran.result["launches"]) == (verdict, 4)
    assert shown in ran.stdout and ran.warnings == {}


def test_what_a_harmless_change_does_to_the_baseline_is_no_difference():
    server_options(harmless={"num_batch": 32})
    options = [*servers(a=USUAL | {"unsteady": True}, b=OTHER), "--server", "fake.yaml"]
    row = regbisect("run", *options, "--model", "synthetic", "--metric", "answers").row("answers")
    assert row["verdict"] == "same" and row["answers"]["drifts"][0]["harmless"] == 1


@pytest.mark.parametrize(("vector", "verdict"), [([2, 0.001], "same"), ([1, 1], "worse")])
def test_an_embedding_model_gets_texts_and_is_judged_by_direction(vector, verdict):
    options = [*servers(a={"vector": [1, 0]}, b={"vector": vector}), *server_options()[:2]]
    ran = regbisect(
        "run", *options, "--model", "synthetic-embedding", "--answers", "--max-rounds", 2
    )
    assert ran.row("answers")["verdict"] == verdict and ran.row("latency")["primary"]


def test_before_an_upgrade_it_ends_with_four_lines_and_times_no_answer():
    options = [*servers(a=USUAL, b=OTHER), *server_options(requests=3), "--max-rounds", 2]
    ran = regbisect("run", *options, "--answers")
    heads = [line.split(":")[0].strip() for line in ran.stdout.splitlines()]
    assert heads[heads.index("Speed") :][:4] == ["Speed", "Memory", "Errors", "Answers"]
    assert "Answers: they differ in 3 of 3 requests." in ran.stdout
    own = [launch for launch in ran.launches if launch.stage.phase != "look-alike"]
    assert len(own) == 8 and ran.row("ttft")["rounds"] == 2
    assert [setup["launches"] for setup in ran.result["setups"]] == [2, 2]


def test_one_slower_request_is_named_as_one_and_stays_in_the_line_on_speed():
    old, new = USUAL | {"delay": 0.08}, USUAL | {"delay": 0.025, "slow_when": "number 0"}
    options = [*servers(a=old, b=new), *server_options(requests=4), "--metric", "ttft"]
    ran = regbisect("run", *options, "--answers")
    assert "than ./a in one request" in ran.stdout and "But 1 request got slower." in ran.stdout


def test_a_gate_fails_before_any_timing():
    options = [*servers(a=USUAL, b=OTHER), *built_in(), "--answers", "--check"]
    ran = regbisect("run", *options, status=1)
    assert ran.result["launches"] == 4 and ran.warnings == {}


@pytest.mark.parametrize(
    ("new", "is_tested"), [({"text": ",", "tokens": 12}, True), (OTHER, True), (USUAL, False)]
)
def test_replies_that_plainly_differ_start_the_test_of_the_answers(new, is_tested):
    options = [*servers(a=USUAL, b=new), *server_options(requests=3), "--max-rounds", 2]
    ran = regbisect("run", *options)
    assert ("answers" in {launch.stage.phase for launch in ran.launches}) == is_tested
    assert (ran.result["conclusion"]["outcome"] == "other_answers") == is_tested


def test_a_setting_that_changes_seeded_replies_is_told_as_other_answers():
    behaviour = USUAL | {"settings": {"MODE": "a"}, "with": {"MODE=b": {"says": "other"}}}
    options = [*servers(a=behaviour), *server_options(requests=6), "--max-rounds", 2]
    ran = regbisect("run", *options, "--vary", "env.MODE=a,b")
    assert ran.result["conclusion"]["outcome"] == "other_answers"


@posix
def test_releases_are_bisected_to_the_change_and_to_its_fix(github):
    release(github, USUAL, USUAL, OTHER, USUAL | {"says": "third"}, USUAL, USUAL)
    options = ["bisect", "--from", "release", "--model", "synthetic", "--versions"]
    ran = regbisect(*options, "0.1.0..0.4.0", "--answers")
    assert ran.blamed == ["0.3.0"] and "0.3.0 changed the answers" in ran.stdout
    assert regbisect("verify", ran.folder / "report.zip").result["verified"] == "reproduced"
    assert regbisect(*options, "0.3.0..0.6.0", "--metric", "answers", "--find-fix").blamed == [
        "0.5.0"
    ]


def test_a_commit_is_blamed_proved_and_cut_down_to_its_request():
    def behaving(**how):
        return {"behaviour.json": json.dumps(USUAL | {"logprob": -0.1} | how)}

    repo = Repo(files=behaving())
    repo.idle(2)
    culprit = repo.commit("Mistake one word", behaving(says="other", says_when="lighthouse"))
    repo.idle(2)
    ran = regbisect("bisect", *repo.ends(), *built_in(), "--metric", "answers")
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["revert"]["recovered"] == 1
    explained = regbisect("explain", "--only", "requests")
    assert explained.result["explanation"]["requests"] == 1
    assert "lighthouse" in next(explained.folder.glob("smallest.*")).read_text()


def test_a_culprit_that_only_tips_the_drift_over_the_limit_is_not_said_to_agree():
    def behaving(logprob):
        return {"behaviour.json": json.dumps(USUAL | {"logprob": logprob})}

    repo = Repo(files=behaving(-0.1))
    repo.commit("Drift", behaving(-0.14))
    culprit = repo.commit("Drift further", behaving(-0.18))
    ran = regbisect("bisect", *repo.ends(), *built_in(), "--metric", "answers")
    assert ran.blamed == [culprit] and "they agree" not in ran.stdout


def test_the_setting_that_changes_the_answers_is_found():
    behaviour = USUAL | {"settings": {"B": "0"}, "with": {"B=1": {"says": "other"}}}
    configs = ["--config", "old=", "--config", "new=A=1 B=1 C=1"]
    ran = regbisect("bisect", *servers(a=behaviour), *built_in(), *configs, "--answers")
    assert ran.result["culprits"][0]["settings"] == ["B=1"]


@posix
def test_an_upgrade_that_answers_differently_has_that_as_its_cost(github):
    timed = {"tokens": 4, "delay": 0.01}
    release(github, USUAL | timed, USUAL | timed | {"delay": 0.1}, OTHER | timed)
    work = [*server_options(requests=3)[2:], "--metric", "ttft"]
    ran = regbisect("investigate", "--from", "release", "--versions", "0.1.0..0.2.0", *work)
    found = {one["action"]: one["answers"] for one in ran.result["advice"]}
    assert found == {"stay": "same", "upgrade": "worse"} and next(iter(found)) == "stay"
    assert "its answers differ in 3 of 3 requests" in ran.stdout


def test_replies_are_private_and_stay_text():
    ran = answers(USUAL, USUAL | {"says": "<script>Zanzibar"})
    page = (ran.folder / "report.html").read_text()
    assert "&lt;script&gt;Zanzibar0" in page and '"pieces"' not in shared_text(ran.folder)
    regbisect("report", "--no-prompts")
    assert "Zanzibar" not in shared_text(ran.folder)
    again = regbisect("report", ran.folder / "report.zip", "--out", "again")
    assert "answers differently" in again.stdout and Path("again/report.md").exists()


@pytest.mark.parametrize(
    ("change", "kind"), [({"tools": ()}, "tool_call"), ({"is_valid": False}, "validity")]
)
def test_a_tool_call_that_is_not_made_or_not_valid_is_a_difference(change, kind):
    call = Answer("1. tool", "key", tools=("forecast",), is_valid=True)
    other = [replace(call, **change)]
    assert [one.kind for one in Reference([call], [[call]]).agreement(other).partings] == [kind]
    assert not Reference([call], [other]).agreement(other).differing


def test_the_parts_of_a_streamed_tool_call_are_joined():
    functions = [{"name": "forecast", "arguments": '{"city"'}, {"arguments": ': "Porto"}'}]
    deltas = [{"tool_calls": [{"index": 0, "function": function}]} for function in functions]
    lines = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas]
    stream = "".join(f"data: {line}\n" for line in (*lines, "[DONE]")).encode()
    response = Response(chunks=[(1, stream)])
    reply = reply_to("/v1/chat/completions", {"stream": True}, response, PROTOCOLS["openai"].read)
    assert list(reply.calls.values()) == [["forecast", '{"city": "Porto"}']]


def replies(word, first_tokens):
    """Each begins with its entry of `first_tokens`, which may be missing."""
    rest = [f" {word}{number}" for number in range(20)]
    return [
        Answer(str(at), str(at), (*filter(None, [first]), *rest))
        for at, first in enumerate(first_tokens)
    ]


def test_a_baseline_whose_first_token_slips_hides_no_other_answers():
    usual, slipping = ["A"] * 13, ["A"] * 3 + ["", "x"] * 5
    reference = Reference(replies("usual", usual), [replies("usual", slipping)])
    assert reference.agreement(replies("other", ["A", "B"] * 6 + ["B"])).verdict == "differ"
    alike = reference.agreement(replies("usual", ["y"] * 13))
    assert (alike.verdict, alike.slips) == ("same", 13)
    steady = Reference(replies("usual", usual), [replies("usual", usual)])
    assert steady.agreement(replies("usual", slipping)).verdict == "differ"


@pytest.mark.parametrize(("with_logprobs", "verdict"), [(13, "same"), (1, "unsure"), (0, "unsure")])
def test_one_parted_reply_leaves_doubt_unless_more_log_probabilities_agree(with_logprobs, verdict):
    chances = {0: {"A": -0.1}}
    alike = [Answer(str(at), str(at), ("A",), chances) for at in range(with_logprobs)]
    reference = Reference([*alike, Answer("tool", "tool", ("Paris",))])
    assert reference.agreement([*alike, Answer("tool", "tool", ("Lyon",))]).verdict == verdict


def streamed(*chunks):
    """Each chunk has its text, and for each of its tokens the name and the likeliest tokens."""
    lines = []
    for text, *tokens in chunks:
        logprobs = [
            {"token": name, "top_logprobs": [{"token": one, "logprob": top[one]} for one in top]}
            for name, top in tokens
        ]
        lines.append(json.dumps({"response": text, "logprobs": logprobs, "done": True}))
    response = Response(chunks=[(1, "\n".join(lines).encode())])
    reply = reply_to("/api/generate", {}, response, PROTOCOLS["ollama"].read)
    return [Answer("tea", "tea", tuple(reply.pieces), reply.logprobs)]


def word(text, logprob=-0.1):
    return text, (text, {text: logprob, "?": -9})


CUT = "\ufffd"


@pytest.mark.parametrize(
    ("every_token", "last_token"),
    [
        pytest.param(
            ("茶", (CUT * 2, {CUT * 2: -0.9, "水": -1.1}), (CUT, {CUT: -0.01})),
            ("茶", ("茶", {CUT: -0.01, "": -7})),
            id="a character of two tokens",
        ),
        pytest.param(
            (" ☕", (f" {CUT}", {f" {CUT}": -0.9, " ": -1.1}), (CUT, {CUT: -0.01})),
            (" ☕", (" ☕", {CUT: -0.01, " ": -7})),
            id="a space in the first of them",
        ),
        pytest.param(
            ("a", ("a", {"a": -0.7, f" {CUT}": -0.8, CUT * 2: -3, "b": -9})),
            ("a", ("a", {"a": -0.7, " ": -0.8, "": -3, "b": -9})),
            id="unfinished runners-up",
        ),
        pytest.param(
            ("<b", ("<", {"<": -0.5, "x": -4}), ("b", {"b": -0.1})),
            ("<b", ("<b", {"b": -0.1, "i": -5})),
            id="text held back for a stop word",
        ),
    ],
)
def test_only_the_chances_of_one_token_are_held_against_each_other(every_token, last_token):
    old, new = (streamed(word("A"), chunk, word(".")) for chunk in (every_token, last_token))
    for first, second in ((old, new), (new, old)):
        agreement = Reference(first).agreement(second)
        (drift,) = agreement.drifts
        assert (agreement.verdict, drift.method, drift.size) == ("same", "logprobs", 0)
    drifted = streamed(word("A"), last_token, word(".", -0.9))
    assert Reference(old).agreement(drifted).verdict == "differ"


def test_a_token_that_is_named_without_its_space_is_still_compared():
    old, new = (streamed((" tea", ("tea", {"tea": logprob}))) for logprob in (-0.1, -0.9))
    assert Reference(old).agreement(new).verdict == "differ"
