"""A maintainer measures someone's finding."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from regbisect import scenario as scenarios
from regbisect.jobs.planning import trust
from regbisect.jobs.planning.workloads import preview
from regbisect.servers import profile
from tests.conftest import ROOT
from tests.support.repos import BENCH, Repo, tangled
from tests.support.world import SERVER, posix, regbisect, server_options, servers

STORED = ROOT / "tests/fixtures/format-1"


def reported(*options):
    ran = regbisect(
        "run", *servers(a={"delay": 0.02}, b={"delay": 0.1}), *server_options(), *options
    )
    Path("fake.yaml").unlink()
    Path("requests.jsonl").unlink()
    return ran.folder / "report.zip"


@posix
def test_a_finding_is_reproduced_or_not_from_the_zip_alone():
    report = reported()
    assert "server.py" in regbisect("verify", report, status=2).stderr
    ran = regbisect("verify", report, "--trust")
    assert ran.result["verified"] == "reproduced" and "Reported, ttft: " in ran.stdout
    assert (ran.folder / "report.md").read_text("utf-8").startswith("## Reproduced: `./b` has")
    servers(b={"delay": 0.02})
    # The report masks a variable of this suite, without which nothing can be refuted.
    assert regbisect("verify", report, "--trust").result["verified"] == "inconclusive"
    whole = ["verify", report, "--trust", "--env", "VK_DRIVER_FILES=none"]
    assert regbisect(*whole).result["verified"] == "not_reproduced"
    other = regbisect(*whole, "--model", "synthetic-large")
    assert other.result["verified"] == "inconclusive" and "cannot refute" in other.stdout
    short = regbisect(*whole, "--max-rounds", 1)
    assert short.result["verified"] == "inconclusive" and "Not sure yet" in short.stdout
    assert (
        regbisect("resume", short.folder, "--max-rounds", 99).result["verified"] == "not_reproduced"
    )


@posix
def test_a_report_without_prompts_asks_for_a_scenario():
    report = reported("--no-prompts")
    assert "--scenario" in regbisect("verify", report, "--trust", status=2).stderr
    Path("mine.txt").write_text("Hello")
    options = ["verify", report, "--trust", "--scenario", "mine.txt"]
    assert "--server" in regbisect(*options, status=2).stderr
    assert regbisect(*options, *server_options()[:2]).result["verified"] == "reproduced"


@posix
def test_no_command_runs_without_trust(tmp_path):
    repo = Repo()
    repo.idle(2)
    repo.cost("slow", 100)
    command = f"touch {tmp_path.parent / 'ran'}; {BENCH}"
    report = regbisect("bisect", *repo.ends(), "--command", command).folder / "report.zip"
    (tmp_path.parent / "ran").unlink()
    assert "--command touch" in regbisect("verify", report, "--repo", repo.path, status=2).stderr
    assert not (tmp_path.parent / "ran").exists()
    own = regbisect("verify", report, "--repo", repo.path, "--command", BENCH)
    assert own.result["verified"] == "reproduced" and not (tmp_path.parent / "ran").exists()
    assert own.row("value")["target"] == repo.git("rev-parse", "HEAD")


@posix
def test_a_format_1_result_is_verified():
    repo, culprit = tangled()
    ran = regbisect("verify", STORED / "bisection", "--repo", repo.path, "--trust")
    assert ran.result["verified"] == "reproduced" and ran.row("value")["target"] == culprit


def forged(change):
    """The stored bisection of real Ollama as one of its releases, with a change to each record."""
    regbisect("report", STORED / "ollama", "--out", "out")
    lines = zipfile.ZipFile("out/report.zip").read("journal.jsonl").splitlines()
    records = [*map(json.loads, lines)]
    for record in records:
        if record["type"] == "target":
            record["revision"] |= {"source": "conda", "commit": None, "name": f"0.9.{record['id']}"}
        change(record, record.get("spec"), record.get("scenario"))
    with zipfile.ZipFile("forged.zip", "w") as archive:
        archive.writestr("journal.jsonl", "".join(json.dumps(one) + "\n" for one in records))
    return regbisect("verify", "forged.zip", status=2).stderr


def first_request(**changes):
    return lambda record, spec, scenario: scenario and scenario["requests"][0].update(changes)


def launching(**changes):
    return lambda record, spec, scenario: spec and spec["launch"].update(changes)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (launching(env={"LD_PRELOAD": "x"}), "LD_PRELOAD=x"),
        (launching(env={"OLLAMA_LLM_LIBRARY": "../x"}), "OLLAMA_LLM_LIBRARY"),
        (launching(server_args=["--tools", "all"]), "--tools"),
        (launching(server="./theirs.yaml"), "profile"),
        (lambda record, spec, _: spec and spec["sources"].update(image="theirs/x"), "theirs/x"),
        (lambda record, spec, _: spec and spec["sources"].update(package="theirs"), "theirs"),
        (lambda record, spec, _: spec and record["environment"].update(PATH="x"), "PATH=x"),
        (lambda record, *_: record.get("revision", {}).update(name="/bin/sh"), "/bin/sh"),
        (lambda record, *_: record.get("configuration", {}).update(flags=["--rpc"]), "--rpc"),
        (lambda record, *_: record.get("model", {}).update(name="theirs/m", digest=""), "theirs/m"),
        (
            lambda record, *_: record.get("configuration", {}).update(
                env={"OLLAMA_LLM_LIBRARY": "../../x"}, options={"OLLAMA_LLM_LIBRARY": "cpu"}
            ),
            "../../x",
        ),
        (first_request(body={"content": [{"type": "image", "path": "/etc/x"}]}), "/etc/x"),
        (first_request(body={"content": [{"URL": "http://127.0.0.1:1"}]}), "127.0.0.1:1"),
        (first_request(path="/api/pull"), "/api/pull"),
        (first_request(names_model=False, body={"model": "theirs/any"}), "theirs/any"),
        (first_request(body={"options": {"num_ctx": "--rpc"}}), "num_ctx=--rpc"),
        (first_request(body={"image_url": {"url": "/" * 64 + "etc/x"}}), "etc/x"),
        (
            first_request(body={"messages": [{"content": [{"image_url": {"url": "file:///x"}}]}]}),
            "file:///x",
        ),
    ],
)
def test_whatever_a_zip_chooses_is_listed(change, named):
    said = forged(change)
    assert named in said and "--trust" in said and not Path("regbisect-results").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda record, *_: record.get("revision", {}).update(source="odd"), "unknown source"),
        (first_request(model="unlisted"), "does not list"),
        (lambda record, spec, _: spec and spec["verdicts"].update(margin=0), "margin of 0"),
        (launching(timeout=-1), "timeout of -1"),
        (first_request(pause=-1), "no scenario may have"),
        (first_request(rate=1e-9), "no scenario may have"),
    ],
)
def test_a_zip_that_no_job_could_have_written_is_refused(change, named):
    assert named in forged(change) and not Path("regbisect-results").exists()


@pytest.mark.parametrize("name", scenarios.built_in())
def test_no_built_in_scenario_needs_trust(name):
    ollama = profile.load("ollama")
    assert list(trust._requests(ollama, preview(name, "synthetic", ollama))) == []


@posix
def test_a_built_in_model_stays_built_in_beside_a_file_of_its_name():
    report = reported("--model", "synthetic")
    Path("synthetic").write_text("FROM 127.0.0.1:1/theirs/model")
    ran = regbisect("verify", report, "--trust")
    assert ran.result["verified"] == "reproduced" and "other_model" not in ran.warnings


def test_a_zip_cannot_name_a_file_here_as_its_scenario():
    def change(record, *_):
        record.get("configuration", {}).update(scenario="private.txt")
        if record["type"] == "workload":
            record["scenario"] = None

    Path("private.txt").write_text("Mine")
    assert "neither its requests" in forged(change)


def test_what_only_describes_the_reporters_machine_or_tools_is_no_doubt():
    def change(record, spec, scenario):
        if spec:
            record["environment"] |= {"CUDA_VERSION": "12.4.1", "PATH": "x"}
        if scenario:
            call = {"function": {"arguments": {"file_path": "src/a.py"}}}
            scenario["requests"][0]["body"] = {"messages": [{"tool_calls": [call]}]}

    said = forged(change)
    assert "PATH=x" in said and "CUDA_VERSION" not in said and "a.py" not in said


def test_a_zip_whose_size_cannot_be_bounded_is_not_unpacked():
    regbisect("report", STORED / "ollama", "--out", "out")
    with zipfile.ZipFile("strange.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("journal.jsonl", zipfile.ZipFile("out/report.zip").read("journal.jsonl"))
    assert "no readable" in regbisect("verify", "strange.zip", status=2).stderr


def test_a_missing_model_is_named_by_its_digest():
    said = forged(
        lambda record, *_: record.get("model", {}).update(name="big:70b", digest="ab" * 32)
    )
    assert "abababababab" in said and "ollama pull big:70b" in said


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("../x", 0, "outside"),
        ("C:\\x", 0, "outside"),
        ("a/" * 9 + "x", 0, "nested"),
        ("x", 201_000_000, "unpacks"),
    ],
)
def test_a_strange_zip_is_refused_by_its_table_of_contents(name, size, cause):
    with zipfile.ZipFile("strange.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(size))
    assert cause in regbisect("verify", "strange.zip", "--trust", status=2).stderr


@posix
def test_the_model_is_known_by_its_digest_under_any_name_and_the_setups_are_shown():
    regbisect("synthetic", "store")
    Path("store/model.gguf").rename("theirs.gguf")
    start = [sys.executable, "-I", "-S", str(SERVER), "{model}"]
    slow = {"delay": 0.02, "settings": {"-b": "512"}, "slow_with": {"-b": "2"}}
    options = [*servers(a=slow), *server_options("openai", start=start), "--model", "theirs.gguf"]
    ran = regbisect("run", *options, "--config", "usual=-b 512", "--config", "tiny=-b 2")
    Path("theirs.gguf").rename("got.gguf")
    for named in ([], ["--model", "got.gguf"]):
        reply = regbisect("verify", ran.folder / "report.zip", "--trust", *named)
        assert reply.result["verified"] == "reproduced" and "other_model" not in reply.warnings
    assert "`tiny`: `-b 2`" in (reply.folder / "report.md").read_text()
    assert "regbisect explain" in reply.stdout
    with Path("got.gguf").open("ab") as model:
        model.write(b"more")
    other = regbisect("verify", ran.folder, "--trust", "--model", "got.gguf", "--max-rounds", 1)
    assert "other_model" in other.warnings


@posix
def test_an_undecided_report_is_not_said_to_show_no_change():
    report = reported("--max-rounds", 1)
    assert "no change yet" in regbisect("verify", report, "--trust", status=2).stderr
    assert "regbisect verify" in regbisect("explain", report, status=2).stderr
