"""Below the commit: dependencies, hunks, functions and requests."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from regbisect import findings, scenario
from regbisect.domain.result import Explanation, Function
from regbisect.errors import NoProfiler
from regbisect.execute.profilers import Profiler
from regbisect.jobs.lab.journalled import JournalledLab
from regbisect.jobs.storage.journals import Stored
from regbisect.report.sections import explanation
from tests.conftest import ROOT
from tests.support.repos import BENCH, Repo
from tests.support.world import (
    linux,
    needs,
    posix,
    processes,
    regbisect,
    server_options,
    servers,
    shared_text,
)

pytestmark = [posix, processes, pytest.mark.slow]


def history(name, file, text, more=None):
    """A dependency of nine commits, of which the fifth triples its cost."""
    library = Repo(name, {file: text.format(100)} | (more or {}))
    library.idle(3)
    guilty = library.commit("Triple it", {file: text.format(300)})
    return library, guilty, library.idle(4)[-1]


def inside(outer, command, *options):
    outer.idle(2)
    ran = regbisect("bisect", *outer.ends(), "--command", command, "--no-revert-proof", *options)
    return ran.result["culprits"][0]["inside"], ran


def test_the_commit_inside_a_submodule():
    library, guilty, last = history("library", "cost", "{}\n")
    outer = Repo()
    outer.git(
        "-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "vendor/lib"
    )
    outer.git("-C", "vendor/lib", "checkout", library.first)
    outer.first = outer.commit("Pin it", {})
    outer.git("-C", "vendor/lib", "checkout", last)
    bump = outer.commit("Bump it", {})
    found, ran = inside(outer, "cat vendor/lib/cost")
    assert ran.blamed == [bump] and (found["name"], found["target"]) == ("lib", guilty)
    assert "The cause lies in lib" in ran.stdout and "Triple it" in ran.stdout


@needs("go")
def test_the_commit_inside_a_go_module(monkeypatch):
    monkeypatch.setenv("GOPROXY", "off")
    source, module = "package lib\nconst Cost = {}\n", "module example.com/lib\ngo 1.19\n"
    library, guilty, last = history("library", "lib.go", source, {"go.mod": module})
    library.git("tag", "v1.0.0", library.first)
    main = (
        'package main\nimport ("fmt"; "example.com/lib")\nfunc main() { fmt.Println(lib.Cost) }\n'
    )

    def vendored(version, cost):
        return {
            "go.mod": f"module bench\ngo 1.19\nrequire example.com/lib {version}\n",
            "vendor/modules.txt": (
                f"# example.com/lib {version}\n## explicit; go 1.19\nexample.com/lib\n"
            ),
            "vendor/example.com/lib/lib.go": source.format(cost),
        }

    outer = Repo(files={"main.go": main} | vendored("v1.0.0", 100))
    outer.commit("Bump it", vendored(f"v1.0.1-0.20200101000000-{last[:12]}", 300))
    unmeasured, ran = inside(outer, "./bench")
    assert unmeasured is None and "--dependency" in ran.warnings["no_clone"]
    assert inside(outer, "./bench", "--dependency", "library")[0]["target"] == guilty


FETCHING = """cmake_minimum_required(VERSION 3.14)
project(outer NONE)
include(FetchContent)
file(READ "${{CMAKE_CURRENT_SOURCE_DIR}}/LIB_VERSION" TAG)
string(STRIP "${{TAG}}" TAG)
FetchContent_Declare(lib GIT_REPOSITORY {} GIT_TAG ${{TAG}})
FetchContent_MakeAvailable(lib)
file(READ ${{lib_SOURCE_DIR}}/{} COST)
file(WRITE ${{CMAKE_BINARY_DIR}}/cost ${{COST}})
""".format


@needs("cmake")
def test_the_commit_inside_fetched_content_or_the_range_where_the_pieces_do_not_fit():
    library, guilty, last = history("library", "cost", "{}\n")
    outer = Repo(
        files={"CMakeLists.txt": FETCHING(library.path, "cost"), "LIB_VERSION": library.first}
    )
    outer.commit("Bump it", {"LIB_VERSION": f"{last}\n"})
    assert inside(outer, "cat build/cost")[0]["target"] == guilty

    outer.first = outer.git("rev-parse", "HEAD")
    renamed = library.commit("Rename", {"cost": None, "price": "900\n"})
    outer.commit(
        "Follow", {"CMakeLists.txt": FETCHING(library.path, "price"), "LIB_VERSION": renamed}
    )
    found, _ = inside(outer, "cat build/cost")
    assert (found["target"], found["previous"], found["last"]) == (None, last, renamed)


def test_the_guilty_pair_among_twelve_hunks_and_the_patch_that_undoes_it():
    def script(changed):
        blocks = (f"v{at}={int(at in changed)}\n" + ":\n" * 8 for at in range(10))
        return "".join(blocks) + "echo $((100 + 200 * v2 * v7))\n"

    repo = Repo(files={"bench.sh": script(()), "README.md": "a\n", "check": "exit 0\n"})
    repo.commit(
        "All at once", {"bench.sh": script(range(10)), "README.md": "b\n", "logo.bin": "\0é"}
    )
    repo.commit("Later", {"bench.sh": "# a note\n" + script(range(10))})
    build = "! grep -q v4=1 bench.sh || grep -q v5=1 bench.sh"
    regbisect(
        "bisect", *repo.ends(), "--command", "sh bench.sh", "--build", build, "--no-revert-proof"
    )
    ran = regbisect("explain", "--only", "hunks")
    found = ran.result["explanation"]
    assert [(one["file"], one["line"]) for one in found["hunks"]] == [
        ("bench.sh", 19),
        ("bench.sh", 64),
    ]
    assert (
        found["hunks_in_all"] == 12
        and "+v7=1" in ran.stdout
        and found["undone"]["verdict"] == "better"
    )
    repo.git("apply", str(ran.folder / found["patch"]))
    assert subprocess.check_output(["sh", "bench.sh"], cwd=repo.path) == b"100\n"
    assert "v3=1" in (repo.path / "bench.sh").read_text()


def test_one_request_that_sets_up_another_is_kept_and_the_users_words_are_not():
    prompts = [f"my private words, number {number} " * 6 for number in range(6)]
    options = [
        *servers(a={"delay": 0.02}, b={"delay": 0.02, "primed_by": "top_k"}),
        *server_options(),
    ]
    bodies = [
        {"prompt": text, "options": {"top_p": 0.5} | ({"top_k": 1} if at == 3 else {})}
        for at, text in enumerate(prompts)
    ]
    Path("requests.jsonl").write_text(json.dumps(bodies))
    regbisect("run", *options, "--metric", "ttft", "--no-prompts")
    ran = regbisect("explain", "--only", "requests")
    first, second = scenario.load(str(ran.folder / ran.result["explanation"]["scenario"])).requests
    assert ran.result["explanation"]["requests"] == 2 and "top_k" in first.body["options"]
    assert "top_p" not in second.body["options"] and len(second.body["prompt"]) < 60
    assert (
        "curl" in ran.stdout
        and "curl" in shared_text(ran.folder)
        and "private" not in shared_text(ran.folder)
    )


PYTHON = """import time
def steady(): return sum(range(3_000_000))
def split(n):
    for i in range(n): i * i
def main():
    began = time.time(); steady(); split({}); time.sleep({}); print(time.time() - began)
main()
""".format


@linux
@pytest.mark.pictures
def test_a_python_function_is_named_and_a_sleep_is_not():
    repo = Repo(files={"bench.py": PYTHON(100_000, 0)})
    repo.commit("Work", {"bench.py": PYTHON(8_000_000, 0)})
    repo.commit("Wait", {"bench.py": PYTHON(100_000, 0.6)})

    def explained(versions):
        regbisect(
            "run", "--repo", repo.path, "--versions", versions, "--command", "python3 bench.py"
        )
        return regbisect("explain", "--only", "functions")

    ran = explained("main~2,main~1")
    assert [one["name"] for one in ran.result["explanation"]["functions"]] == ["split (bench.py)"]
    assert (ran.folder / "flame.png").exists() and ";split (bench.py) " in (
        ran.folder / "after.folded"
    ).read_text()
    ran = explained("main~2,main")
    assert ran.result["explanation"]["functions"] == [] and "spent waiting" in ran.stdout


def explained_from(monkeypatch, milliseconds):
    """The profiled rounds take these times on the fast and the slow side, with equal stacks."""
    repo = Repo()
    repo.commit("Wait", {"costs/wait": "200"})
    regbisect("run", "--repo", repo.path, "--versions", "main~1,main", "--command", BENCH)
    played = []

    def profile(lab, sides, number):
        played.append(number)
        times = dict(zip(sorted(sides), milliseconds[number % len(milliseconds)], strict=True))
        return [({"main (bench.py)": 100}, times[side]) for side in sides]

    monkeypatch.setattr(JournalledLab, "profile", profile)
    return regbisect("explain", "--only", "functions"), len(played)


def test_one_stalled_round_does_not_hide_that_the_time_was_spent_waiting(monkeypatch):
    busy_machine = [(429, 896), (646, 1078), (942, 950), (1048, 1452), (584, 1382), (741, 1453)]
    ran, _ = explained_from(monkeypatch, busy_machine)
    assert "spent waiting" in ran.stdout


def test_a_delay_that_the_profiled_rounds_do_not_show_is_not_put_down_to_waiting(monkeypatch):
    ran, rounds = explained_from(monkeypatch, [(500, 560), (560, 500)])
    assert "spent waiting" not in ran.stdout and rounds == 4
    assert "not shown to take longer" in ran.result["explanation"]["absent"]["functions"]


@linux
def test_a_launch_that_only_waits_is_not_taken_for_a_refused_profiler(tmp_path):
    def read(said):
        (tmp_path / "log").write_text(said)
        return Profiler(tmp_path, is_python=True).read()

    assert read("py-spy> Wrote raw flamegraph data to '/root/samples'. Samples: 0 Errors: 0") == {}
    with pytest.raises(NoProfiler, match="the profiler failed"):
        read("Error: cannot open /root/bench.py")
    with pytest.raises(NoProfiler, match="lets no profiler attach"):
        read("Permission Denied: Try running again with elevated permissions")


GO = """package main
import ("fmt"; "strings"; "time")
//go:noinline
func scan(n int) (found int) {{
    text := strings.Repeat("ab", 100000)
    for i := 0; i < n; i++ {{ found += strings.Count(text, "ba") }}
    return
}}
func main() {{ began := time.Now(); scan({}); fmt.Println(time.Since(began).Seconds()) }}
""".format


@linux
@needs("go", "perf")
@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_a_function_of_a_stripped_go_program_is_named(mode):
    repo = Repo(files={"go.mod": "module bench\ngo 1.19\n", "main.go": GO(20)})
    repo.commit("More", {"main.go": GO(300)})
    options = ["--command", "./bench", "--build-args", f"-buildmode={mode} '-ldflags=-s -w'"]
    regbisect("run", "--repo", repo.path, "--versions", "main~1,main", *options)
    functions = regbisect("explain", "--only", "functions").result["explanation"]["functions"]
    assert [one["name"] for one in functions] == ["main.scan"]


def test_without_a_profiler_one_line_says_why_and_without_a_change_nothing_is_named(monkeypatch):
    repo = Repo()
    repo.cost("slow", 100)
    regbisect("run", "--repo", repo.path, "--versions", "main~1,main", "--command", BENCH)
    monkeypatch.setattr(
        "regbisect.execute.profilers.shutil", type("", (), {"which": lambda *_: None})
    )
    assert "No functions: " in regbisect("explain", "--only", "functions").stdout
    regbisect(
        "run", "--repo", repo.path, "--versions", "main,main", "--command", BENCH, "--max-rounds", 3
    )
    found = regbisect("explain").result["explanation"]
    assert (found["functions"], found["hunks"], found["scenario"]) == ([], [], None)


def test_work_that_only_moved_between_functions_is_not_said_to_explain_the_slowdown():
    result = findings.of(Stored(ROOT / "tests/fixtures/format-1/run").journal).result
    moved = Explanation((Function("dot", 419, 948),), explained=1, on_processor=0)
    said = str(explanation.blocks(replace(result, explanation=moved)))
    assert "only moved" in said and "explains" not in said
