"""Requests, replies and source are shared only on request, and secrets never are."""

import json
import random
import re
import string
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.records import Explained, Joined, Note
from regbisect.domain.result import Explanation
from regbisect.domain.routes import holds_only_texts
from regbisect.domain.spec import Spec
from regbisect.domain.workload import Request, Scenario, Workload
from regbisect.jobs.storage.journals import Stored
from regbisect.report.sharing import vocabulary
from regbisect.report.sharing.privacy import Scrubber
from tests.conftest import ROOT
from tests.support.github import release
from tests.support.repos import Repo
from tests.support.world import posix, regbisect, server_options, servers, shared_text

pytestmark = posix
JOURNAL = ROOT / "tests/fixtures/format-1/ollama"


class Markers:
    """They are short plain words, which no pattern for secrets would catch."""

    def __init__(self, seed):
        self.chance, self.planted = random.Random(seed), []

    def __call__(self):
        letters = self.chance.choices(string.ascii_lowercase, k=self.chance.randint(3, 9))
        self.planted.append("zq" + "".join(letters))
        return self.planted[-1]

    def found_in(self, folder):
        with zipfile.ZipFile(folder / "report.zip") as archive:
            texts = [*archive.namelist(), shared_text(folder)]
        texts += [(folder / name).read_text("utf-8") for name in ("report.md", "report.html")]
        for export in ("csv", "benchstat"):
            texts.append(regbisect("report", folder, "--format", export).stdout)
        lines = "\n".join(texts).lower().splitlines()
        return [line[:3000] for line in lines if any(word in line for word in self.planted)]


@pytest.mark.parametrize("seed", range(3))
def test_no_free_text_of_a_server_job_is_shared(seed):
    mark = Markers(seed)
    model, fact, seen, variable = mark(), mark(), mark(), mark().upper()
    said = {"log": f"{mark()}\n{fact}: {seen}", "print_environment": True}
    slow = said | {"delay": 0.05, "log": f"{fact}: {mark()}", "tokens": 5}
    broken = said | {"fault": "error", "error": mark()}
    targets = servers(**{mark(): said, mark(): slow, mark(): broken})
    facts = {fact: {"pattern": fact + r": (\w+)", "pin": mark(), "set": mark() + "={}"}}
    server_options("openai", name=mark(), title=mark(), facts=facts, build=f"echo {mark()}")
    profile = Path("fake.yaml").rename(f"{mark()}.yaml")
    steps = [
        {"name": f"{mark()} {mark()}", "chat": mark(), "system": mark(), "options": {mark(): 1}},
        {"chat": mark(), "tools": [{"function": {"name": mark()}}], "schema": {mark(): mark()}},
        {"raw": {"path": f"/{mark()}", "body": {mark(): mark()}}},
        {"generate": mark(), "options": {"stop": [mark()]}},
    ]
    scenario = Path(f"{mark()}.yaml")
    scenario.write_text(json.dumps({"description": mark(), "model": model, "steps": steps}))
    ran = regbisect(
        *("run", *targets, "--server", profile, "--scenario", scenario, "--max-rounds", 6),
        *("--env", f"{variable}={mark()}", "--server-args", f"--{mark()} {mark()} {mark()}"),
        *("--config", f"{mark()}={mark().upper()}={mark()} --{mark()}"),
        *("--vary", f"env.{mark().upper()}={mark()}", "--out", mark(), "--no-prompts"),
    )
    assert ran.row("ttft", verdict="worse") and len(ran.result["untestable"]) == 1
    assert mark.found_in(ran.folder) == []
    assert "worse time to first token" in (ran.folder / "report.md").read_text("utf-8")
    explained = regbisect("explain", ran.folder, "--only", "requests", "--max-rounds", 4)
    assert mark.found_in(explained.folder) == []


@pytest.mark.parametrize("seed", range(3))
def test_no_free_text_of_a_repository_or_a_command_is_shared(seed):
    mark = Markers(seed)
    script, metric, branch, tag = f"{mark()}/{mark()}.sh", mark(), mark(), mark()

    def printing(cost):
        return (
            f'# {mark()}\necho {mark()} >&2\necho \'{{"{metric}": {cost}, "{mark()}_seed": 1}}\'\n'
        )

    repo = Repo(mark(), {script: printing(100)})
    repo.git("remote", "add", "origin", f"https://github.com/{mark()}/{mark()}")
    repo.git("tag", tag)
    repo.commit(mark(), {mark(): mark()})
    culprit = repo.commit(f"{mark()} {mark()}", {script: printing(300)})
    repo.commit(mark(), {mark(): mark()})
    repo.git("branch", branch)
    options = ["--repo", repo.path, "--command", f"sh {script} {mark()}", "--no-prompts"]
    options += ["--build", f"echo {mark()}", "--metric", metric]
    first = regbisect("run", *options, "--metric", mark(), "--versions", f"{tag},{branch}")
    assert "--no-prompts" in first.stdout.partition("regbisect bisect")[2].splitlines()[0]
    second = regbisect("bisect", "--path", script)
    third = regbisect("explain", "--only", "hunks")
    assert second.blamed == [culprit] and third.result["explanation"]["hunks"]
    for ran in (first, second, third):
        assert mark.found_in(ran.folder) == []
    assert culprit[:10] in (second.folder / "report.md").read_text("utf-8")


def test_a_new_field_is_private_until_its_type_says_otherwise():
    @dataclass(frozen=True)
    class New:
        note: str
        table: dict[str, list[str]]
        anything: object

    scrubber = Scrubber(Stored(JOURNAL).journal, "open")
    shared = scrubber.shared(New("Anna", {"Berta": ["Carla"]}, {"Dora": ("Emma",)}))
    assert not {"Anna", "Berta", "Carla", "Dora", "Emma"} & set(str(shared).split("'"))


def test_an_official_release_keeps_its_versions_settings_and_facts():
    regbisect("report", JOURNAL, "--out", "out", "--no-prompts")
    report = Path("out/report.md").read_text("utf-8")
    assert "0.9.2" in report and "ollama engine" in report and "--model synthetic" in report


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "Go on.", "context": [31337, 27182]},
        {"prompt": [31337, 27182]},
        {"input": [[31337, 27182]]},
    ],
)
def test_token_ids_are_prompts(body):
    assert not holds_only_texts(body)
    journal = Stored(JOURNAL).journal
    # An earlier release called such a scenario public.
    scenario = Scenario("mine.jsonl", (Request("1", "/api/generate", body),), builtin=True)
    smallest = replace(journal.of(Workload)[0], scenario=scenario)
    record = Explained("requests", Explanation(), smallest=smallest)
    assert "31337" not in str(Scrubber(journal, "strict").shared(record))


def test_a_context_that_the_slowdown_needs_stays_out_of_the_smallest_request():
    options = [*servers(a={"delay": 0.01}, b={"delay": 0.01, "slow_when": "31337"})]
    options += server_options()
    Path("requests.jsonl").write_text(json.dumps({"prompt": "Go on.", "context": [31337, 27182]}))
    regbisect("run", *options, "--metric", "ttft", "--no-prompts")
    ran = regbisect("explain", "--only", "requests")
    assert "31337" in (ran.folder / "smallest.jsonl").read_text()
    assert "31337" not in shared_text(ran.folder)


def test_a_culprits_source_is_told_of_and_masked_and_the_users_own_patch_still_applies():
    secrets = ["hunter2horse", "anna@example.org", "/home/anna"]
    lines = 'password: str = "{}"\nby {}\nin {}/x\nnext_token = sample(logits)\n'.format(*secrets)
    repo = Repo(files={"bench.sh": "echo 100\n"})
    repo.commit("Slow", {"bench.sh": f": <<END\n{lines}END\necho 300\n"})
    regbisect("bisect", *repo.ends(), "--command", "sh bench.sh")
    ran = regbisect("explain", "--only", "hunks", "--with-prompts")
    shared = shared_text(ran.folder)
    assert not [secret for secret in secrets if secret in shared]
    assert "next_token = sample(logits)" in shared and "echo 300" in shared
    assert "report.md, report.html and report.zip hold source code" in ran.stdout
    repo.git("apply", "--check", ran.folder / "undo.patch")
    again = regbisect("report", ran.folder, "--no-prompts")
    assert "echo 300" not in shared_text(ran.folder) and "source code" not in again.stdout


def test_each_file_that_holds_prompts_is_said_to_and_the_next_command_keeps_them_out():
    options = [*servers(a={}, b={}), *server_options(), "--with-prompts"]
    ran = regbisect("run", *options, "--max-rounds", 3)
    assert "question number" in (ran.folder / "report.md").read_text("utf-8")
    assert "report.zip holds your own prompts, and report.md and report.html" in ran.stdout
    private = regbisect("report", "--no-prompts").stdout
    (command,) = [line.split() for line in private.splitlines() if "regbisect resume" in line]
    regbisect(*command[1:], "--max-rounds", 4)  # After a noisy start, it may suggest thousands.
    assert "question number" not in shared_text(ran.folder)


def test_a_metrics_name_is_scrubbed_like_any_text():
    printing = "echo '{\"/home/anna/x\": '$(cat cost)', \"anna@example.org\": 1}'"
    for name, cost in {"a": 100, "b": 300}.items():
        Path(name).mkdir()
        Path(name, "cost").write_text(str(cost))
        Path(name, "bench.sh").write_text(printing)
    ran = regbisect("run", "--versions", "./a,./b", "--command", "sh bench.sh")
    assert ran.row("/home/anna/x")["verdict"] == "worse" and "anna" not in shared_text(ran.folder)


def test_a_workers_name_is_masked():
    journal = Stored(JOURNAL).journal
    journal.append(Joined("gpu7.acme.example", journal.start.machine))
    journal.append(Note(Message("worker_lost", ("gpu7.acme.example",))))
    journal.append(Note(Message("worker_refused", ("node.initech.example", "none", "1"))))
    shared = str(Scrubber(journal, "open").journal(journal).records)
    assert "acme" not in shared and "initech" not in shared


def test_a_secret_of_the_scenario_is_masked_where_a_log_echoes_it_and_verify_says_so():
    echo = {"delay": 0.01, "log": "got hunter2horse and tiger7lily"}
    options = [*servers(a=echo, b=echo | {"slow_when": "hunter2horse"}), *server_options()]
    body = {"prompt": "password=hunter2horse", "options": {"api_key": "tiger7lily"}}
    Path("requests.jsonl").write_text(json.dumps(body))
    ran = regbisect("run", *options, "--metric", "ttft", "--with-prompts")
    shared = shared_text(ran.folder)
    assert "got [removed" in shared and "hunter2horse" not in shared and "tiger7" not in shared
    reply = regbisect("verify", ran.folder / "report.zip", "--trust")
    assert reply.result["verified"] == "inconclusive"
    assert "text of the requests was changed" in reply.stdout


def test_the_labels_of_the_built_in_scenarios_are_our_own_words():
    for name in scenario.built_in():
        for brief in (False, True):
            labels = [request.label for request in scenario.load(name, brief=brief).requests]
            assert vocabulary.is_known(" ".join([name, *labels]))


def test_a_password_of_signs_alone_is_masked_and_a_list_is_not():
    scrubber = Scrubber(Stored(JOURNAL).journal, "open")
    assert "!@#$%^" not in scrubber.log("db_password=!@#$%^")
    for line in ("'api_key': [], 'keys': [1, 2]", "auth_tokens=()", "secrets: {}"):
        assert scrubber.log(line) == line + "\n"


def private_work(mark):
    """Returns the options for a scenario in which every text is a marker."""
    options = server_options()
    tool = {"name": mark(), "description": mark(), "parameters": {"properties": {mark(): {}}}}
    call = {"function": {"name": tool["name"], "arguments": {mark(): mark()}}}
    messages = [
        {"role": "system", "content": f"{mark()} {mark()}"},
        {"role": "assistant", "content": mark(), "thinking": mark(), "tool_calls": [call]},
        {"role": "user", "content": f"{mark()}\n{mark()}"},
    ]
    bodies = [
        {"messages": messages, "tools": [{"type": "function", "function": tool}]},
        {"prompt": mark(), "format": {"enum": [mark()]}, "options": {"stop": [mark()]}},
        {"prompt": mark(), "system": mark(), "suffix": mark()},
    ]
    Path("requests.jsonl").write_text("\n".join(map(json.dumps, bodies)))
    return options


@pytest.mark.parametrize("seed", range(2))
def test_by_default_no_request_or_reply_is_shared(seed):
    mark = Markers(seed)
    options = private_work(mark)
    needed, old = mark.planted[-1], {"delay": 0.01, "says": mark()}
    broken = old | {"fault": "error", "error": f"cannot read {needed}"}
    slow = regbisect("investigate", *servers(a=old, b=old | {"slow_when": needed}), *options)
    assert needed in (slow.folder / "smallest.jsonl").read_text()
    other = regbisect("run", *servers(a=old, b=old | {"says": mark()}, c=broken), *options)
    assert other.result["conclusion"]["outcome"] == "other_answers"
    assert mark.found_in(slow.folder) == mark.found_in(other.folder) == []
    regbisect("report", other.folder, "--with-prompts")
    assert mark.found_in(other.folder)


def test_an_option_that_is_part_of_a_prompt_is_not_shared_however_short():
    options = [*servers(a={}), *server_options(), "--max-rounds", 1]
    Path("requests.jsonl").write_text('{"prompt": "Hi", "keep_alive": "zqkeep"}')
    ran = regbisect("run", *options, "--vary", "option.stop=zqone,zqtwo")
    assert not re.search("zq(one|two|keep)", shared_text(ran.folder))


def test_by_default_no_source_is_shared():
    mark = Markers(0)
    repo = Repo(files={"bench.sh": f"# {mark()}\necho 100\n"})
    repo.commit("Slow", {"bench.sh": f"# {mark()}\n{mark()}=300\necho 300\n"})
    regbisect("bisect", *repo.ends(), "--command", "sh bench.sh")
    ran = regbisect("explain", "--only", "hunks")
    assert mark.planted[-1] in (ran.folder / "undo.patch").read_text()
    assert mark.found_in(ran.folder) == [] and "bench.sh" in shared_text(ran.folder)


def in_the_history(mark):
    files = [file for file in Path("regbisect-history").rglob("[!.]*") if file.is_file()]
    assert Path("regbisect-history/site/alerts/1/report.html") in files
    texts = {file: file.read_text("utf-8").lower() for file in files}
    return [(file, word) for file in files for word in mark.planted if word in texts[file]]


def test_by_default_a_history_and_its_site_hold_no_request_or_reply(github):
    mark = Markers(0)
    work = [*private_work(mark)[2:], "--from", "release", "--metric", "ttft", "--margin", "40%"]
    usual = {"delay": 0.01, "says": mark()}
    release(github, usual, usual | {"delay": 0.1}, usual | {"delay": 0.1, "says": mark()})
    for version in ("0.1.0", "0.2.0", "0.3.0"):
        regbisect("watch", *work, "--versions", version)
    assert "answers" in Path("regbisect-history/site/alerts/2/report.md").read_text("utf-8")
    assert in_the_history(mark) == []


def test_a_history_and_its_site_hold_no_secret_of_any_option():
    mark = Markers(0)
    repo = Repo(files={"bench.sh": "echo 100.1\n"})
    options = ["--repo", repo.path, "--env", f"API_KEY={mark()}"]
    for name in ("PW", "ADMIN_PW", "PASSCODE", "PGPASS"):
        mark.planted.append(f"zq{name[-2:].lower()}")  # A short word passes for a setting.
        options += ["--env", f"{name}={mark.planted[-1]}"]
    options += ["--command", f"TOKEN={mark()} sh bench.sh --password {mark()}"]
    options += ["--build", f"echo https://me:{mark()}@example.org/x --token={mark()}"]
    regbisect("watch", *options)
    repo.commit("Slow", {"bench.sh": f"# {mark()}\necho 300.1\n"})
    assert "Give --build again" in regbisect("watch", *options[:-2], status=2).stderr
    regbisect("watch", *options, "--with-prompts", "--check", status=1)
    assert in_the_history(mark) == []


def test_a_history_masks_the_address_of_a_repository_and_a_configuration():
    mark = Markers(0)
    start = Stored(JOURNAL).journal.start
    chosen = {
        "repo": f"https://me:{mark()}@example.org/x.git",
        "configs": {"one": (f"HF_TOKEN={mark()}", "--api-key", mark())},
    }
    spec = Spec.of("watch", **chosen)
    kept = str(Scrubber(Journal([replace(start, spec=spec)]), "private").options(spec))
    assert "example.org" in kept and not [word for word in mark.planted if word in kept]


@pytest.mark.parametrize("is_pushed", [True, False])
def test_lines_of_a_public_upstream_are_not_the_users_source(is_pushed):
    repo = Repo(files={"bench.sh": "echo 100\n"})
    culprit = repo.commit("Slow", {"bench.sh": "echo 300\n"})
    repo.git("remote", "add", "origin", "https://github.com/ollama/ollama.git")
    repo.git("update-ref", "refs/remotes/origin/main", culprit if is_pushed else repo.first)
    regbisect("bisect", *repo.ends(), "--command", "sh bench.sh")
    ran = regbisect("explain", "--only", "hunks")
    assert ("+echo 300" in shared_text(ran.folder)) == is_pushed
