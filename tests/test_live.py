"""`diagnose --live` on simulated servers that an address names."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from regbisect.domain.events import Progress
from regbisect.domain.launch import Timing
from regbisect.domain.records import Diagnosed
from regbisect.domain.result import Diagnosis
from regbisect.domain.spec import Spec
from regbisect.execute.live import Probed
from regbisect.findings import live, running
from regbisect.findings.observed import Observer
from regbisect.jobs.planning import defaults
from regbisect.jobs.steps.live import Examination
from regbisect.servers import own, profile
from regbisect.servers.own.api import Model, State
from regbisect.servers.own.server import OwnServer
from tests.support.answering import Answering
from tests.support.world import regbisect, shared_text

KINDS = ["ollama", "llama.cpp", "vllm", "other"]
URL = "http://theirs.invalid:4321"


@pytest.fixture
def look(monkeypatch):
    def at(server, *options, status=0):
        server.install(monkeypatch)
        return regbisect(
            "diagnose", "--live", "--url", f"{URL}/v1", "--check", *options, status=status
        )

    return at


@pytest.mark.parametrize("kind", KINDS)
def test_any_server_gets_its_speed_and_nothing_is_launched(kind, look):
    ran = look(Answering(kind, noise=0))
    assert "Nothing wrong shows" in ran.stdout and ran.result["launches"] == 0
    assert ran.result["server"] == kind.replace("other", "openai")
    assert ran.result["live"]["values"]["decode_tps"] == 50 and ran.result["live"]["cached_tokens"]
    assert ran.result["installation"].items() >= {"url": URL, "loaded": ["mine"]}.items()
    assert "Not seen: what its log shows" in ran.stdout
    assert ran.result["command"] == ["regbisect", "diagnose", "--live"]
    assert "theirs.invalid" not in shared_text(ran.folder)


def test_two_hundred_healthy_servers_get_no_finding(monkeypatch):
    found, cached = [], 0
    for seed in range(200):
        chance = random.Random(seed)
        speed = 10 ** chance.uniform(0.5, 2.5)
        server = Answering(
            KINDS[seed % 4],
            chance,
            prompt_speed=speed * 10 ** chance.uniform(0.5, 2),
            speed=speed,
            overhead=10 ** chance.uniform(-2.5, -0.7),
            noise=chance.uniform(0, 0.4),
            stalls=chance.choice([0, 0.05]),
            block=chance.choice([1, 16, 528]),
            on_gpu=chance.choice([0, 1]),
            drafts=chance.choice([None, (14, 24)]),
            counters={"vllm:num_preemptions_total": seed % 5, "vllm:request_success_total": 900},
        ).install(monkeypatch)
        own.settle(URL)
        kind = profile.load(defaults.kind(Spec.of("diagnose", url=URL), Progress()))
        seen = Examination(own.find(kind), kind, None, None, Progress()).run()
        found += [(server, diagnosis) for diagnosis in seen.diagnoses]
        cached += bool(seen.live.cached_tokens)
        assert seen.live.values["decode_tps"] == pytest.approx(speed, rel=0.3)
    assert found == [] and cached > 80


@pytest.mark.parametrize(
    ("server", "code", "evidence"),
    [
        (Answering("ollama", on_gpu=0.6), "layers_on_cpu", "4,000 MB of the model's 10,000 MB"),
        (Answering("ollama", wait=3), "queueing", "probes waited for others"),
        (Answering("ollama", block=0), "cache_lost", "took as long the second time"),
        (Answering("other", block=0), "cache_lost", "took as long the second time"),
        (Answering("llama.cpp", block=0), "cache_lost", "1,500 tokens again"),
        (Answering("llama.cpp", drafts=(3, 60)), "draft_rejected", "Only 5% of"),
        (Answering("vllm", counters={"vllm:num_requests_waiting": 12}), "queueing", "Up to 12"),
        (Answering("vllm", counters={"vllm:num_preemptions_total": 40}), "preemption", "40 times"),
        (
            Answering(
                "vllm",
                counters={
                    "vllm:spec_decode_num_accepted_tokens_total": 90,
                    "vllm:spec_decode_num_draft_tokens_total": 1000,
                },
            ),
            "draft_rejected",
            "Only 9% of 1,000",
        ),
        (Answering("other", is_silent=True), "queueing", "did not answer a small request"),
    ],
)
def test_a_trouble_is_told_with_its_evidence(server, code, evidence, look):
    (diagnosis,) = look(server, status=3).result["diagnoses"]
    assert diagnosis["code"] == code and evidence in diagnosis["message"]


def test_ollama_is_probed_with_its_context_and_without_a_keep_alive(look):
    look(server := Answering("ollama"))
    assert {body["options"]["num_ctx"] for body in server.requests} == {16384}
    assert not any("keep_alive" in body for body in server.requests)


def test_a_probe_that_reloaded_the_model_is_owned_up_to_and_left_out(look):
    ran = look(Answering("ollama", loads=[5]))
    assert "probe_reloaded" in ran.warnings and ran.result["live"]["values"]["ttft"] < 200


@pytest.mark.parametrize(
    "server", [Answering("ollama", models=()), Answering("other", models=("a", "b"))]
)
def test_no_probe_makes_a_server_load_a_model_and_that_is_no_all_clear(server, look):
    ran = look(server, status=3)
    assert server.requests == [] and "Too little could be seen" in ran.stdout


def test_the_model_of_a_server_with_several_can_be_named(look):
    look(server := Answering("other", models=("a", "b")), "--model", "b")
    assert {body["model"] for body in server.requests} == {"b"}


def test_a_key_comes_from_our_own_variable_alone(look, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    assert "REGBISECT_API_KEY" in look(Answering("other", key="sesame"), status=2).stderr
    monkeypatch.setenv("REGBISECT_API_KEY", "sesame")
    assert look(Answering("other", key="sesame")).result["live"]["values"]


def test_ollama_host_names_a_server_and_a_bare_diagnosis_of_it_is_the_live_one(monkeypatch):
    Answering("ollama").install(monkeypatch)
    monkeypatch.setenv("OLLAMA_HOST", "theirs.invalid")
    ran = regbisect("diagnose")
    assert ran.result["installation"]["url"] == "http://theirs.invalid:11434"
    assert ran.result["live"]["model"] == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "No running server was found"),
        (["--versions", "0.9.0"], "leave out --versions"),
        (["--url", "http://me:secret@host"], "holds no password"),
        (["--url", "a b"], "not an address"),
    ],
)
def test_what_cannot_be_looked_at_is_refused(options, cause):
    assert cause in regbisect("diagnose", "--live", *options, status=2).stderr


def test_an_address_at_which_nothing_answers_is_refused(closed_port):
    ran = regbisect("diagnose", "--live", "--url", f"127.0.0.1:{closed_port}", status=2)
    assert "answers at" in ran.stderr


@pytest.mark.parametrize(("has_gpu", "codes"), [(True, ["gpu_unused"]), (False, [])])
def test_a_model_on_the_cpu_is_a_trouble_only_beside_a_gpu(has_gpu, codes):
    model = Model(name="mine", size=10**10)
    sighting = live.Sighting(State(None, (model,)), model, Probed(), has_gpu=has_gpu)
    seen = live.of(sighting, Observer(profile.load("ollama"), "live"))
    assert [diagnosis.code for diagnosis in seen.diagnoses] == codes


def test_one_probe_that_waited_for_a_compiler_does_not_give_the_speed():
    compiling = Timing("probe", 0, {"ttft": 3630, "decode_tps": 9})
    usual = Timing("probe", 4, {"ttft": 5.43, "decode_tps": 1250})
    sighting = live.Sighting(State(None, ()), None, Probed([compiling, usual]))
    seen = live.of(sighting, Observer(profile.load("ollama"), "live"))
    assert seen.live.values == usual.values


def test_a_recording_is_never_answered_with_a_look_at_a_remote_server_alone(monkeypatch):
    Answering("ollama").install(monkeypatch)
    monkeypatch.setenv("OLLAMA_HOST", "theirs.invalid")
    monkeypatch.setenv("PATH", "")
    ran = regbisect("diagnose", "long-prompt", "--model", "synthetic", status=2)
    assert "none is on your PATH" in ran.stderr and "Nothing wrong" not in ran.stdout


@pytest.mark.parametrize(
    ("flags", "sign", "remedy"),
    [
        ("-ngl 3", "layers", ("without", "-ngl")),
        ("-ngl 99", "layers", None),
        ("-ngl 99 -cmoe", "overrides", ("without", "-cmoe")),
        ("-ngl 3", "discovery", None),
    ],
)
def test_a_flag_of_theirs_is_blamed_only_if_it_keeps_layers_off_the_gpu(flags, sign, remedy):
    server = OwnServer(arguments=tuple(flags.split()))
    spill = Diagnosis("layers_on_cpu", "", seen={"layers": 7}, sign=sign)
    found = running.with_own_settings(spill, server, profile.load("llama.cpp"))
    assert (found.remedy and found.remedy.settings) == remedy


@pytest.mark.parametrize(("minutes", "codes"), [(0.4, ["unloads"]), (60, [])])
def test_a_short_keep_alive_is_no_trouble_where_requests_ask_for_longer(minutes, codes):
    model = Model(name="mine", expires_at=datetime.now(UTC) + timedelta(minutes=minutes))
    sighting = live.Sighting(State(None, (model,)), model, Probed(), keep_alive=30)
    seen = live.of(sighting, Observer(profile.load("ollama"), "live"))
    assert [diagnosis.code for diagnosis in seen.diagnoses] == codes


def test_a_logs_spill_is_told_once_and_only_while_the_model_still_spills():
    gone = Diagnosis("layers_on_cpu", "", seen={"on_cpu": 3, "layers": 7}, sign="layers")
    queue = Diagnosis("queueing", "", sign="deferred")
    from_log = Diagnosed("logs", (gone, queue))

    def codes(size_vram):
        model = Model(name="mine", size=10**10, size_vram=size_vram)
        sighting = live.Sighting(State(None, (model,)), model, Probed())
        seen = running.of(from_log, sighting, OwnServer(), profile.load("ollama"))
        return [diagnosis.code for diagnosis in seen.diagnoses]

    assert codes(10**10) == ["queueing"]
    assert codes(5 * 10**9) == ["layers_on_cpu", "queueing"]
