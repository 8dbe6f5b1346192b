"""What leaves the user's machine."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from regbisect import scenario
from regbisect.domain.journal import FORMAT
from regbisect.domain.launch import Launch
from regbisect.domain.messages import Message
from regbisect.domain.records import Note, Plan, Start
from regbisect.domain.target import Revision, Target
from regbisect.files.journal_lines import encode
from regbisect.jobs.storage.journals import Stored
from regbisect.report.render import exports, markdown
from regbisect.report.render.document import Fold
from tests.conftest import ROOT
from tests.support.github import release
from tests.support.repos import BENCH, Repo
from tests.support.world import kept, needs, posix, regbisect, server_options, servers, shared_text

FORMAT_1 = ROOT / "tests/fixtures/format-1/ollama"
HOSTILE = "=cmd|` @octocat #123 <script>alert(1)</script> \x1b[31m $(touch ran) ``` [x](http://h)"
SLOWER = {"a": {"delay": 0.003}, "b": {"delay": 0.06}}


def rewritten(change):
    """The stored example, with other records."""
    Path("changed").mkdir()
    records = change(Stored(FORMAT_1).journal.records)
    Path("changed/journal.jsonl").write_bytes(encode(records))
    return regbisect("report", "changed")


def outside_code(markdown):
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    return re.sub(r"(?s)<code>.*?</code>", "", page)


@pytest.mark.pictures
def test_format_1_still_opens_whole():
    regbisect("report", FORMAT_1, "--out", "out")
    then, now = (
        json.loads((each / "result.json").read_bytes()) for each in (FORMAT_1, Path("out"))
    )
    assert kept(then, now) == then
    assert (ROOT / "docs/result.schema.json").read_text() == exports.json_schema()
    jsonschema.validate(then, json.loads(exports.json_schema()))
    opening = Path("out/report.md").read_text("utf-8").splitlines()[:5]
    assert "9e125d884c" in opening[0] and "interval" in opening[3] and "synthetic" in opening[4]
    assert {each.name for each in Path("out").glob("*.png")} == {
        "timeline.png",
        "search.png",
        "launches.png",
    }


def test_a_newer_format_is_refused():
    Path("journal.jsonl").write_text(f'{{"format": {FORMAT + 1}}}\n')
    assert "newer regbisect" in regbisect("report", ".", status=2).stderr


@needs("chromium")
@pytest.mark.pictures
@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.slow
def test_the_page_needs_no_network_and_fits_the_screen(width):
    regbisect("report", FORMAT_1, "--out", "out")
    address, requests, errors = Path("out/report.html").absolute().as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", errors.append)
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].filter(each => each.naturalWidth).length") == 3
    assert (requests, errors) == ([address], [])


@posix
@pytest.mark.pictures
def test_text_stays_text():
    repo = Repo()
    repo.commit(HOSTILE, {"costs/@octocat <b>|#1": "100\n"})
    repo.idle(2)
    ran = regbisect("bisect", *repo.ends(), "--command", BENCH, "--vary", f"env.X={HOSTILE}")
    markdown = (ran.folder / "report.md").read_text()
    assert "@octocat" in markdown and not re.search(
        r"@octocat|#123|<script|href", outside_code(markdown)
    )
    for table in re.findall(r"(?m)(?:^\|.*\n)+", markdown):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    assert "<script" not in (ran.folder / "report.html").read_text()
    assert "\x1b" not in ran.stdout + ran.stderr + markdown
    assert [exports._inert(each) for each in ("=1+1", " @x", "0.9")] == ["'=1+1", "'@x", "0.9"]


def test_someone_elses_zip_renders_and_nothing_in_it_runs_or_is_read():
    def hostile(record):
        if isinstance(record, Start):
            sources = replace(record.spec.sources, build="touch ran")
            return replace(record, spec=replace(record.spec, sources=sources))
        if isinstance(record, Target):
            return replace(record, revision=replace(record.revision, url="javascript:alert(1)"))
        return replace(record, log="../secret.log") if isinstance(record, Launch) else record

    Path("secret.log").write_text("my diary")
    rewritten(
        lambda records: [
            *map(hostile, records),
            Note(Message("ignored", sentence=HOSTILE.replace("`", ""))),
        ]
    )
    with zipfile.ZipFile("changed/report.zip", "a") as archive:
        archive.writestr("../escaped", "")
    regbisect("report", "changed/report.zip", "--out", "again")
    markdown = Path("again/report.md").read_text("utf-8")
    assert markdown == Path("changed/report.md").read_text("utf-8")
    assert not re.search(r"@octocat|#123|<script|href", outside_code(markdown))
    assert "javascript:" not in Path("again/report.html").read_text("utf-8")
    assert "my diary" not in shared_text(Path("changed"))
    assert not any(Path(each).exists() for each in ("ran", "escaped", "../escaped"))


def test_names_paths_and_tokens_are_removed_from_all_that_is_shared(monkeypatch, tmp_path):
    monkeypatch.setattr("getpass.getuser", lambda: "wilhelmina")
    monkeypatch.setattr("socket.gethostname", lambda: "bluebox.lan")
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    private = [
        "wilhelmina",
        "bluebox",
        tmp_path.name,
        "Other Person",
        "hf_" + "a1" * 15,
        "opensesame",
        "pa55word",
        "letmein99",
    ]
    log = rf"wilhelmina on bluebox.lan {tmp_path}/x C:\Users\Other Person\y "
    log += f"{private[4]} https://u:pa55word@h --api-key letmein99"
    targets = servers(
        **{name: each | {"log": log, "print_environment": True} for name, each in SLOWER.items()}
    )
    ran = regbisect(
        "run", *targets, *server_options(), "--env", "MY_TOKEN=opensesame", "--with-prompts"
    )
    text = shared_text(ran.folder)
    assert "USER on HOST ~" in text
    assert [each for each in private if each in text] == []
    assert "opensesame" not in json.dumps(ran.result) + ran.stdout


def test_own_prompts_are_announced_and_can_be_left_out():
    ran = regbisect("run", *servers(**SLOWER), *server_options(), "--with-prompts")
    assert "holds your own prompts" in ran.stdout and "question number" in shared_text(ran.folder)
    assert "holds your own prompts" not in regbisect("report", "--no-prompts").stdout
    assert "question number" not in shared_text(ran.folder)
    assert "question number" in (ran.folder / "journal.jsonl").read_text("utf-8")


@needs("curl", "sh")
def test_the_zip_holds_the_scenario_and_a_reproducer_that_runs_no_prompt():
    step = {
        "name": HOSTILE.replace("\x1b", ""),
        "raw": {"path": "/api/$(touch${IFS}ran)'", "body": {"prompt": "`touch ran`"}},
        "repeat": 2,
    }
    Path("s.yaml").write_text(json.dumps({"steps": [step]}))
    options = [*servers(**SLOWER), *server_options()[:2], "--scenario", "s.yaml", "--with-prompts"]
    ran = regbisect("run", *options, "--max-rounds", 1)
    zipfile.ZipFile(ran.folder / "report.zip").extractall("zip")
    assert scenario.load("zip/scenario.yaml").requests == scenario.load("s.yaml").requests
    assert len(list(Path("zip/logs").iterdir())) == 2
    Path("curl").write_text('#!/bin/sh\nfor last; do :; done; echo "$last"')
    Path("curl").chmod(0o755)
    printed = subprocess.check_output(
        ["sh", "zip/reproduce.sh", "h"], env={"PATH": f"{Path.cwd()}:{os.defpath}"}, text=True
    )
    assert printed.split() == ["h" + step["raw"]["path"]] * 2
    assert not Path("zip/ran").exists()


@pytest.mark.parametrize(("versions", "requests"), [(100, 7), (2, 10_000)])
def test_a_large_job_still_fits_an_issue(versions, requests):
    def enlarged(records):
        plan = next(each for each in records if isinstance(each, Plan))
        first = next(each for each in records if isinstance(each, Target))
        ends, ids = plan.groups[0], tuple(range(1, versions + 1))
        yield replace(records[0], spec=replace(records[0].spec, kind="run"))
        yield from (each for each in records if each.type in ("workload", "end"))
        for number in ids:
            name = f"1.{number - 1}.0-with-a-long-name"
            yield replace(first, id=number, revision=Revision("conda", name, name))
        yield Plan(plan.stage, (ids,))
        for launch in (
            each for each in records if isinstance(each, Launch) and each.stage == plan.stage
        ):
            seen = launch.outcome.timings
            timings = tuple(replace(seen[at % 7], request=f"{at}. chat") for at in range(requests))
            for target in ids[ends.index(launch.target) :: 2]:
                outcome = replace(launch.outcome, timings=timings, facts={"threads": str(target)})
                yield replace(launch, target=target, outcome=outcome)

    rewritten(enlarged)
    markdown = Path("changed/report.md").read_text("utf-8")
    assert len(markdown) < 65_536 and re.search(r"\| `1.1.0-with-a-long-name` \|", markdown)
    assert_one_page(markdown)
    assert Path("changed/report.zip").stat().st_size < 25e6


def test_csv_has_a_row_for_each_value():
    rows = list(
        csv.DictReader(io.StringIO(regbisect("report", FORMAT_1, "--format", "csv").stdout))
    )
    whole = [float(row["value"]) for row in rows if (row["metric"], row["request"]) == ("ttft", "")]
    assert whole == [each.outcome.values["ttft"] for each in Stored(FORMAT_1).journal.of(Launch)]


@needs("benchstat")
def test_the_real_benchstat_reads_the_export():
    export = regbisect("report", FORMAT_1, "--format", "benchstat").stdout
    read = subprocess.run(
        ["benchstat", "-col", "/target", "-"],
        input=export,
        capture_output=True,
        text=True,
        check=True,
    )
    assert read.stderr == "" and re.search(r"ttft-ms.*\n.*\+\d{3,}\.\d+%", read.stdout)


@posix
@pytest.mark.parametrize(
    ("built_with", "code"), [("CPU", "packaging"), ("Vulkan", "backend_differs")]
)
def test_releases_that_differ_where_their_sources_do_not(built_with, code):
    ran = regbisect(
        "run",
        *servers(**{name: each | {"log": "loaded CPU backend"} for name, each in SLOWER.items()}),
        *server_options(),
    )
    journal = ran.folder / "journal.jsonl"
    text = (
        journal.read_text()
        .replace(str(Path("a").absolute()), "1.0")
        .replace(str(Path("b").absolute()), "1.1")
    )
    journal.write_text(text.replace('"source":"local"', '"source":"release"'))
    repo = Repo(
        files={"behaviour.json": json.dumps({"delay": 0.01, "log": f"loaded {built_with} backend"})}
    )
    repo.git("tag", "v1.0")
    repo.git("tag", "v1.1", repo.idle(3)[-1])
    ran = regbisect("bisect", "--repo", repo.path, "--trust")
    assert ran.blamed == [] and ran.warnings.keys() & {"packaging", "backend_differs"} == {code}


@posix
def test_configurations_whose_names_are_scrubbed_keep_their_verdict():
    command = 'test "$ROUTING_KEY" = random && echo 300 || echo 100'
    varied = ["--vary", "env.ROUTING_KEY=prefix,random", "--command", command]
    ran = regbisect("run", *servers(a={}), *varied)
    headline = (ran.folder / "report.md").read_text("utf-8").splitlines()[0]
    assert "3.00× worse" in ran.stdout and "3.00× worse" in headline
    assert len(set(re.findall(r"`env[^`]*`", headline))) == 2 and "random" not in headline
    assert "3.00× worse" in regbisect("report", ran.folder / "report.zip").stdout


@pytest.mark.parametrize("host", ["api", "gpu", "chat", "machine"])
def test_a_host_named_like_our_own_words_changes_only_free_text(host, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    logging = {"log": f"signed in as me@{host}"}
    options = [*servers(a=logging, b=logging), *server_options()[:2], "--max-rounds", 1]
    text = shared_text(regbisect("run", *options, "--with-prompts").folder)
    assert "me@HOST" in text and "HOST" not in text.replace("me@HOST", "").replace("_HOST", "")
    assert "no GPU was found on this machine" in text and "001 /api/chat" in text


def assert_one_page(markdown):
    unfolded = re.sub(r"(?s)<details>.*?</details>", "", markdown)
    assert len([line for line in unfolded.splitlines() if line]) <= 40
    assert len(markdown.splitlines()) <= 150
    assert "regbisect verify report.zip" in unfolded and "Machine and workload" in unfolded
    assert not re.search(r"\| (absent|too few rounds) \|", markdown)
    assert markdown.count("Not measured: ") == 1


@posix
@pytest.mark.pictures
@pytest.mark.parametrize("job", ["run", "bisect", "investigate"])
def test_the_report_of_one_slow_release_is_one_page(job, github):
    fast, slow = {"delay": 0.02}, {"delay": 0.2, "log": "NumThreads:2"}
    release(github, fast, fast, slow, slow)
    ran = regbisect(job, "--from", "release", "--versions", "0.1.0..0.4.0")
    issue = (ran.folder / "report.md").read_text("utf-8")
    assert_one_page(issue)
    first_page = issue.partition("<details>")[0]
    assert first_page.startswith("## Ollama `0.3.0` ") and "### What to do" in first_page
    assert first_page.count("| Metric |") == first_page.count("<!-- Drag ") == 1
    page = (ran.folder / "report.html").read_text("utf-8")
    assert page.count("<img") == len(list(ran.folder.glob("*.png"))) > 1
    assert "Method" in page and "too few rounds</td>" not in page


def test_a_folds_summary_keeps_foreign_text_as_text():
    text = markdown.render([Fold("In `<b>@bob</b>` by @eve <i>", [])])
    assert (
        "<code>&lt;b&gt;@bob&lt;/b&gt;</code>" in text and "@eve" not in text and "<i>" not in text
    )
