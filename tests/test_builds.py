"""Commits are really built, by each toolchain, from each kind of clone."""

import shutil
import subprocess
from pathlib import Path

import pytest

from regbisect.artifacts.sources.git import recipes
from tests.support.repos import BENCH, Repo, fingerprint
from tests.support.world import needs, posix, processes, regbisect, server_options

pytestmark = [posix, processes, pytest.mark.slow]
GO_SERVER = """package main

import ("fmt"; "io"; "net/http"; "os"; "time")

func main() {
    http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
        if body, _ := io.ReadAll(r.Body); len(body) > 0 {
            time.Sleep(delay * time.Millisecond)
        }
        fmt.Fprintln(w, `{"response": "word"}`)
        fmt.Fprintln(w, `{"done": true, "eval_count": 1}`)
    })
    panic(http.ListenAndServe(os.Getenv("OLLAMA_HOST"), nil))
}
"""
CMAKE = """cmake_minimum_required(VERSION 3.13)
project(bench C)
set(COST {cost} CACHE STRING "")
add_library(cost SHARED cost.c)
target_compile_definitions(cost PRIVATE COST=${{COST}})
add_executable(bench main.c)
target_link_libraries(bench cost)
{more}
"""


def values(repo, revisions, command, *options):
    """What the command printed at each revision."""
    versions = ["--versions", ",".join(revisions), "--repo", repo]
    ran = regbisect("run", *versions, "--command", command, "--max-rounds", 1, *options)
    assert ran.result["untestable"] == []
    return [round(each["values"]["value"]) for each in ran.result["setups"]], ran


@needs("go")
def test_a_server_is_built_launched_and_blamed():
    delay = "package main\nconst delay = {}\n".format
    repo = Repo(
        files={"go.mod": "module small\ngo 1.19\n", "main.go": GO_SERVER, "delay.go": delay(3)}
    )
    repo.idle(2)
    repo.commit("Break the build", {"typo.go": "packag main"})
    repo.commit("Mend it", {"typo.go": None})
    culprit = repo.commit("Dawdle", {"delay.go": delay(60)})
    repo.idle(2)
    ran = regbisect("bisect", *repo.ends(), *server_options()[2:])
    assert ran.blamed == [culprit]
    assert ran.result["culprits"][0]["revert"]["recovered"] > 0.8
    again = regbisect(
        "run",
        "--repo",
        repo.path,
        "--versions",
        f"{repo.first},main",
        "--max-rounds",
        1,
        *server_options()[2:],
    )
    assert again.result["builds"] == 0


@needs("cmake", "cc")
def test_cmake_is_incremental_and_no_library_or_option_leaks():
    files = {
        "CMakeLists.txt": CMAKE.format(
            cost=1, more="add_library(plugin SHARED main.c)\ntarget_link_libraries(plugin cost)"
        ),
        "cost.c": "int cost(void) { return COST; }",
        "main.c": '#include <stdio.h>\nint cost(void);\nint main() { printf("%d\\n", cost()); }',
    }
    repo = Repo(files=files)
    repo.commit(
        "Change a default, drop the plugin", {"CMakeLists.txt": CMAKE.format(cost=2, more="")}
    )
    command = "echo $(( $(build/bench) + 10 * $(ls build | grep -c libplugin) ))"
    printed, ran = values(repo.path, [repo.first, "main"], command)
    assert printed == [11, 2]
    log = (ran.folder / "logs/build-main.log").read_text()
    assert "cost.c.o" in log and "main.c.o" not in log


@needs("go", "cc")
def test_go_rebuilds_when_only_a_distant_header_changes():
    main = 'package main\n// #include "include/cost.h"\nimport "C"\nimport "fmt"\n'
    main += "func main() { fmt.Println(C.COST) }\n"
    repo = Repo(
        files={
            "go.mod": "module bench\ngo 1.19\n",
            "main.go": main,
            "include/cost.h": "#define COST 1\n",
        }
    )
    repo.commit("Edit the header", {"include/cost.h": "#define COST 2\n"})
    assert values(repo.path, [repo.first, "main"], "./bench")[0] == [1, 2]


@needs("cargo")
def test_cargo():
    main = 'fn main() {{ println!("{}"); }}'.format
    repo = Repo(
        files={
            "Cargo.toml": '[package]\nname = "bench"\nversion = "0.1.0"\n',
            "src/main.rs": main(1),
        }
    )
    repo.commit("Edit", {"src/main.rs": main(2)})
    assert values(repo.path, [repo.first, "main"], "target/release/bench")[0] == [1, 2]


def test_python_installs_each_commit_on_its_own():
    project = '[project]\nname = "bench"\nversion = "1"\nscripts = {bench = "bench:main"}\n'
    repo = Repo(files={"pyproject.toml": project, "bench.py": "def main(): print(1)"})
    repo.commit("Edit", {"bench.py": "def main(): print(2)"})
    assert values(repo.path, [repo.first, "main"], "cd / && bench")[0] == [1, 2]


def test_a_missing_toolchain_is_named_before_anything_is_built(monkeypatch):
    repo = Repo(files={"go.mod": "module x\n", "CMakeLists.txt": ""})
    repo.idle(1)
    Path("bin").mkdir()
    Path("bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    refusal = regbisect("bisect", *repo.ends(), status=4).stderr
    assert "needs go and cmake" in refusal and "--toolchain takes that" in refusal
    assert not Path("regbisect-results").exists()


def test_a_hanging_build_costs_one_commit():
    repo = Repo()
    hanging = repo.commit("Hang", {"hang": ""})
    repo.commit("Mend", {"hang": None})
    options = [
        "--build",
        "test ! -e hang || sleep 60",
        "--build-timeout",
        "0.5",
        "--command",
        BENCH,
    ]
    ran = regbisect(
        "run", "--repo", repo.path, "--versions", "main~2,main~1,main", *options, "--max-rounds", 1
    )
    assert [
        (each["target"], "--build-timeout" in each["reason"]) for each in ran.result["untestable"]
    ] == [(hanging, True)]
    assert len(ran.launches) == 2


def clone(repo, *options):
    repo.git("config", "uploadpack.allowFilter", "true")
    subprocess.run(["git", "clone", "-q", *options, repo.path.as_uri(), "clone"], check=True)


def test_a_blobless_sparse_clone_is_honoured_and_left_alone():
    repo = Repo(files={"costs/base": "1\n", "costs/huge": "1000\n"})
    repo.cost("base", 2)
    clone(repo, "--filter=blob:none", "--no-checkout")
    subprocess.run(
        ["git", "-C", "clone", "sparse-checkout", "set", "--no-cone", "/*", "!huge"], check=True
    )
    before = fingerprint("clone")
    assert values("clone", ["main~1", "main"], BENCH)[0] == [1, 2]
    assert fingerprint("clone") == before


def test_a_shallow_clone_gets_the_command_that_deepens_it():
    repo = Repo()
    repo.idle(5)
    clone(repo, "--depth=2")
    options = ["--repo", "clone", "--good", repo.first, "--bad", "main", "--command", BENCH]
    assert "fetch --unshallow" in regbisect("bisect", *options, status=2).stderr


def test_a_repository_by_url():
    repo = Repo()
    repo.cost("base", 2)
    assert values(repo.path.as_uri(), ["main~1", "main"], "cat costs/base")[0] == [100, 2]


def test_submodules_follow_the_commit():
    inner, repo = Repo("inner"), Repo()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.path), "inner")
    repo.commit("Add it", {})
    inner.cost("base", 7)
    repo.git("-c", "protocol.file.allow=always", "submodule", "update", "--remote")
    repo.commit("Update it", {})
    shutil.rmtree(inner.path)
    assert values(repo.path, ["main~1", "main"], "cat inner/costs/base")[0] == [100, 7]
    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},inner")
    repo.git("commit", "-m", "Point it at a commit that nobody has")
    options = ["--repo", repo.path, "--versions", "main~2,main~1,main", "--max-rounds", 1]
    ran = regbisect("run", *options, "--command", "cat inner/costs/base")
    assert ["submodule inner" in each["reason"] for each in ran.result["untestable"]] == [True]


def test_no_earlier_job_shapes_this_ones_builds():
    repo, script = Repo(), Path("build.sh").absolute()
    repo.idle(1)
    for cost in (1, 2):
        script.write_text(f"echo {cost} > built")
        assert (
            values(repo.path, ["main~1", "main"], "cat built", "--build", f"sh {script}")[0]
            == [cost] * 2
        )
        remembering = f"test -e left || echo {cost} > left; cat left"
        assert values(repo.path, ["main~1", "main"], remembering)[0] == [cost] * 2


def test_the_revert_proof_survives_a_missing_file_outside_the_sparse_patterns():
    repo = Repo(files={"costs/base": "100\n", "data/huge": "never needed"})
    repo.cost("slow", 100)
    repo.commit("Go on", {"notes": "x"})
    lost = repo.git("rev-parse", "HEAD:data/huge")
    repo.git("sparse-checkout", "set", "--no-cone", "/*", "!data/")
    (repo.path / ".git/objects" / lost[:2] / lost[2:]).unlink()
    ran = regbisect("bisect", *repo.ends(), "--command", BENCH)
    assert ran.result["culprits"][0]["revert"]["recovered"] > 0.9


TREE = {
    "lib/CMakeLists.txt": 'option(LIB_CUDA "Use CUDA" OFF)\noption(LIB_VULKAN "Use Vulkan" OFF)\n'
    'option(LIB_CUDA_GRAPHS "Graphs" OFF)\noption(APP_CURL "Download" ON)',
    "cmake/local.cmake": 'set(APP_BACKENDS "" CACHE STRING\n'
    ' "Any of: cuda_v12;cuda_v13;rocm_v7_1;rocm_v7_2")',
    "vendor/other/CMakeLists.txt": 'option(OTHER_CUDA "Use CUDA" OFF)',
}


@pytest.mark.parametrize(
    ("gpu", "compiler", "version", "expected"),
    [
        ("nvidia", "nvcc", "13.1", ["-DLIB_CUDA=ON", "-DAPP_BACKENDS=cuda_v13"]),
        ("amd", "hipcc", "7.1", ["-DAPP_BACKENDS=rocm_v7_1"]),
        ("nvidia", "glslc", "2023.2", ["-DLIB_VULKAN=ON"]),
        ("amd", "nvcc", "13.1", []),
        (None, "nvcc", "13.1", []),
    ],
)
def test_backend_options_are_discovered_for_the_gpu_and_the_toolchain(
    gpu, compiler, version, expected, monkeypatch
):
    Path(compiler).write_text(f"#!/bin/sh\necho release {version}")
    Path(compiler).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert recipes.cmake_options(TREE, TREE.get, gpu) == ["-DAPP_CURL=OFF", *expected]


@needs("cmake")
def test_build_args_reach_the_recipe_and_the_report_and_part_the_cache():
    text = "cmake_minimum_required(VERSION 3.13)\nproject(p NONE)\nfile(WRITE build/cost ${COST})\n"
    repo = Repo(files={"CMakeLists.txt": text})
    repo.idle(1)
    for cost in (1, 2):
        printed, ran = values(
            repo.path, ["main~1", "main"], "cat build/cost", "--build-args", f"-DCOST={cost}"
        )
        assert printed == [cost] * 2 and ran.stderr.count(f"Building with -DCOST={cost}") == 1
        assert f"Built with `-DCOST={cost}`" in (ran.folder / "report.md").read_text()


def test_a_range_between_a_release_and_a_build_follows_history():
    repo = Repo()
    for tag in ("b9000", "v0.5.0", "b11000", "v0.6.0", "b11500"):
        repo.git("tag", tag, repo.idle(1)[0])
    ran = values(repo.path, ["v0.5.0..b11500"], BENCH)[1]
    assert [each["target"] for each in ran.result["setups"]] == ["0.5.0", "11000", "11500"]


@needs("cmake", "cc")
def test_a_build_loads_its_own_libraries_before_the_users_installed_ones(monkeypatch):
    files = {
        "CMakeLists.txt": CMAKE.format(cost=1, more=""),
        "cost.c": "int cost(void) { return COST; }",
        "main.c": '#include <stdio.h>\nint cost(void);\nint main() { printf("%d\\n", cost()); }',
    }
    repo = Repo(files=files)
    repo.commit("Edit", {"CMakeLists.txt": CMAKE.format(cost=2, more="")})
    subprocess.run(["cc", "-shared", "-DCOST=9", "repo/cost.c", "-o", "libcost.so"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path.cwd()))
    assert values(repo.path, [repo.first, "main"], "build/bench")[0] == [1, 2]


def test_a_build_for_another_processor_level_is_not_reused(monkeypatch):
    repo = Repo()
    for level in (1, 3):
        monkeypatch.setenv("GOAMD64", f"v{level}")
        build = ["--build", "echo ${GOAMD64#v} > level"]
        assert values(repo.path, ["main", "main"], "cat level", *build)[0] == [level]


def test_a_build_that_is_killed_leaves_no_object_to_the_next():
    repo = Repo(files={"hang": ""})
    repo.commit("Mend", {"hang": None})
    build = "mkdir CMakeFiles && touch CMakeFiles/half.o && { test ! -e hang || sleep 60; }"
    options = ["--command", "echo 1", "--build", build, "--build-timeout", "1s", "--max-rounds", 1]
    ran = regbisect("run", "--repo", repo.path, "--versions", "main~1,main", *options, status=4)
    assert [one["target"] for one in ran.result["untestable"]] == [repo.first]


@needs("cmake", "cc")
def test_a_dependency_from_an_archive_is_compiled_again():
    def project(cost):
        Path("cost.c").write_text(f"int cost(void) {{ return {cost}; }}")
        subprocess.run(["tar", "--mtime=@1000000", "-cf", f"{cost}.tar", "cost.c"], check=True)
        return f"""cmake_minimum_required(VERSION 3.14)
project(bench C)
include(FetchContent)
FetchContent_Declare(lib URL {Path.cwd()}/{cost}.tar)
FetchContent_MakeAvailable(lib)
file(WRITE ${{lib_SOURCE_DIR}}/CMakeLists.txt "add_library(cost cost.c)")
add_subdirectory(${{lib_SOURCE_DIR}} ${{lib_BINARY_DIR}})
add_executable(bench main.c)
target_link_libraries(bench cost)
"""

    main = '#include <stdio.h>\nint cost(void);\nint main() { printf("%d\\n", cost()); }'
    repo = Repo(files={"CMakeLists.txt": project(1), "main.c": main})
    repo.commit("Bump", {"CMakeLists.txt": project(2)})
    assert values(repo.path, [repo.first, "main"], "build/bench")[0] == [1, 2]
