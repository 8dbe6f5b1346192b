"""`--config`, `--vary` and `--server-args`: what reaches the server, and what is told."""

import json
import os
from pathlib import Path

import pytest

from regbisect.domain import text
from regbisect.domain.secrets import mask_words
from regbisect.domain.text import words
from tests.support.repos import BENCH, Repo
from tests.support.world import posix, regbisect, server_options, servers, shared_text

ONCE = ["--max-rounds", 1]


def logs(ran):
    """By the name of the configuration."""
    names = {key: target.configuration.name for key, target in ran.journal.targets.items()}
    return {names[each.target]: (ran.folder / each.log).read_text() for each in ran.launches}


def with_profile(**keys):
    chosen = server_options("openai")
    Path("fake.yaml").write_text(json.dumps(json.loads(Path("fake.yaml").read_text()) | keys))
    return chosen


def test_a_config_is_variables_then_options_then_flags():
    configs = ["base=", "mine=GPUS=0,1 NONE= top_k=3 -np 4 --name 'a b' X=y"]
    ran = regbisect(
        *("run", *servers(a={"print_environment": True}), *server_options(), *ONCE),
        *("--server-args", "--always", "--config", configs[0], "--config", configs[1]),
    )
    base, mine = logs(ran)["base"], logs(ran)["mine"]
    assert "flags: --always\n" in base and "GPUS" not in base and "top_k" not in base
    assert "flags: --always -np 4 --name a b X=y\n" in mine
    assert all(text in mine for text in ('"GPUS": "0,1"', '"NONE": ""', '"top_k": 3'))
    assert (ran.row("ttft")["baseline_variant"], ran.row("ttft")["variant"]) == ("base", "mine")
    report = (ran.folder / "report.md").read_text()
    shown = "GPUS=0,1 NONE= top_k=3 -np 4 --name '[removed]' X=y"
    assert f"`mine`: `{shown}`" in report and "Server flags: `--always`" in report
    again = regbisect(*ran.result["command"][1:])
    assert logs(again)["mine"].splitlines()[1] == mine.splitlines()[1]


def test_configs_are_crossed_with_versions_and_vary_and_a_bisection_follows_the_slow_one():
    targets = servers(a={}, b={"slow_when": '"top_k": 3', "delay": 0.004})
    configs = ["--config", "one=top_k=1", "--config", "three=top_k=3", "--vary", "env.X=1"]
    ran = regbisect("run", *targets, *server_options(), *configs, "--margin", "400%")
    assert {each["variant"] for each in ran.result["steps"]} == {"three env.X=1"}
    (culprit,) = regbisect("bisect").result["culprits"]
    assert culprit["comparison"]["variant"] == "three env.X=1"


def test_a_rejected_flag_is_untestable_in_the_servers_own_words():
    configs = ["--config", "good=", "--config", "bad=--bogus"]
    (broken,) = regbisect("run", *servers(a={}), *server_options(), *configs).result["untestable"]
    assert broken["variant"] == "bad"
    assert broken["reason"].splitlines()[1:] == ["flag provided but not defined: --bogus"]


def test_the_same_logged_setup_hints_at_an_ignored_setting():
    def warnings(words):
        chosen = [*servers(a={"log": "threads 2"}), *server_options(), *ONCE]
        return regbisect("run", *chosen, "--config", "one=", "--config", f"two={words}").warnings

    assert "may have been ignored" in warnings("--cores 8")["same_setup"]
    assert "same_setup" not in warnings("--threads 8")


def test_a_secret_among_the_flags_is_not_shared():
    flags = ["--server-args", "--api-key abc", "--config", "b=HF_TOKEN=xyz --password=hunter22"]
    ran = regbisect("run", *servers(a={}), *server_options(), *ONCE, "--config", "a=", *flags)
    assert "hunter22" in logs(ran)["b"]
    shared = shared_text(ran.folder, logs=False) + json.dumps(ran.result) + ran.stdout
    assert not any(secret in shared for secret in ("key abc", '"abc"', "xyz", "hunter22"))
    assert "hunter22" not in shared_text(ran.folder)


def test_an_option_of_the_profile_can_be_varied():
    chosen = [*servers(a={}), *with_profile(options={"fa": "-fa"}), *ONCE]
    seen = logs(regbisect("run", *chosen, "--vary", "fa=on,off"))
    assert "flags: -fa on\n" in seen["fa=on"] and "flags: -fa off\n" in seen["fa=off"]


def test_true_and_false_are_read_as_meant():
    ran = regbisect(
        "run", *servers(a={}), *server_options(), *ONCE, "--vary", "use_mmap=True,False"
    )
    assert '"use_mmap": true' in logs(ran)["use_mmap=True"]
    assert '"use_mmap": false' in logs(ran)["use_mmap=False"]


def test_a_dropped_value_is_told():
    ran = regbisect("run", *servers(a={}), *server_options(), *ONCE, "--vary", "env.GPUS=0,1,")
    assert "--config" in ran.warnings["value_dropped"] and "left out" in ran.stderr


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (["--vary", "num_ctx=2k,4k"], "num_ctx cannot be 2k"),
        (["--vary", "num_batch=16..1024"], "Write each number out"),
        (["--vary", "use_mmap=on,off"], "true or false"),
        (["--vary", "env.X="], "lists no value"),
        (["--vary", "seed=1", "--vary", "seed=2"], "twice"),
        (["--config", "-np 4"], "is not NAME=WORDS"),
        (["--config", "a=np 4"], "neither NAME=VALUE nor a flag"),
        (["--config", "a=num_ctz=4"], "Did you mean num_ctx?"),
        (["--config", "a='open"], "quotation"),
        (["--config", "a=", "--config", "a=-x"], "twice"),
        (["--config", "a=X=1", "--vary", "env.X=1,2"], "a second time"),
        (["--server-args", "-x", "--command", "true"], "starts no server"),
    ],
)
def test_what_cannot_be_meant_is_refused(chosen, message):
    assert message in regbisect("run", *servers(a={}, b={}), *chosen, status=2).stderr


def test_a_windows_path_keeps_its_backslashes(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(os, "name", "nt")
        words = text.words(r'--lora C:\m\x.gguf "a #b"')
    assert words == ("--lora", r"C:\m\x.gguf", "a #b")


@posix
def test_a_varied_variable_does_not_reach_the_build_and_says_so():
    chosen = ["run", "--repo", Repo().path, "--versions", "main", "--vary", "env.X=1,9", *ONCE]
    ran = regbisect(*chosen, "--build", "echo ${X:-5} > cost", "--command", "cat cost")
    assert "The build does not see `X`" in ran.warnings["env_not_in_build"]
    assert "env_not_in_build" not in regbisect(*chosen, "--command", BENCH).warnings


def test_a_sweep_over_folders_resumes_from_elsewhere(monkeypatch):
    for name in ("one", "two", "elsewhere"):
        Path(name).mkdir()
    chosen = [*servers(a={}), *server_options(), *ONCE, "--vary", "model_dir=one,two"]
    regbisect("run", *chosen, "--out", "out")
    journal = Path("out/journal.jsonl").absolute()
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-3]))
    monkeypatch.chdir("elsewhere")
    assert regbisect("resume", journal.parent).row("ttft")["rounds"] == 1


@pytest.mark.parametrize(
    "flags", ["--api-key S1 S2", "-hft S1", "--api-keys=S1", "--password -S1", "-H 'Cookie: S1'"]
)
def test_a_secret_among_flags_is_masked(flags):
    masked = " ".join(mask_words(words(f"{flags} --threads 4")))
    assert "S1" not in masked and "S2" not in masked and masked.endswith("--threads 4")
