"""Python packages as targets, from an index on loopback."""

import io
import json
import sys
import venv
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import environments
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.errors import MachineError
from regbisect.files import site_packages
from regbisect.servers import profile
from tests.support.hosted import Hosted
from tests.support.repos import Repo
from tests.support.web import serving
from tests.support.world import posix, processes, regbisect

pytestmark = [posix, pytest.mark.slow]
PRINT = "python -c 'import app; print(app.cost())'"
USES = "import dep\ndef cost(): return dep.COST + {}\n".format


def wheel(name, version, code, needs=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(f"{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", metadata + "".join(f"Requires-Dist: {n}\n" for n in needs)
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", f"{name}.py,,\n")
    return buffer.getvalue()


class Index:
    def __init__(self):
        self.pages, self.files = {}, {}

    def publish(self, name, version, day, code, needs=(), under="simple", yanked=False):
        filename = f"{name}-{version}-py3-none-any.whl"
        self.files[f"/{under}/{filename}"] = wheel(name, version, code, needs)
        file = {"filename": filename, "url": f"{self.url}/{under}/{filename}", "hashes": {}}
        file |= {"upload-time": f"{day}T12:00:00Z", "yanked": yanked}
        self.pages.setdefault(f"/{under}/{name}/", []).append(file)

    def forget_dates(self):
        for files in self.pages.values():
            for file in files:
                del file["upload-time"]

    def __call__(self, request):
        if request.path in self.pages:
            page = {"meta": {"api-version": "1.0"}, "name": request.path.split("/")[-2]}
            kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
            return 200, kind, page | {"files": self.pages[request.path]}
        return (200, {}, self.files[request.path]) if request.path in self.files else (404, {}, b"")


@pytest.fixture
def index(monkeypatch):
    with serving(index := Index()) as index.url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
        index.publish("dep", "1.0", "2020-01-01", "COST = 100")
        index.publish("dep", "2.0", "2022-06-01", "COST = 300")
        yield index


def test_dependencies_are_those_of_each_releases_day_and_their_differences_are_shown(index, cache):
    for version, day in {
        "1.0": "2021-01-01",
        "1.1": "2022-01-01",
        "1.2": "2023-01-01",
        "1.3": "2024-01-01",
    }.items():
        index.publish("app", version, day, USES(0), ["dep"])
    index.publish("app", "1.1.5", "2022-02-02", "broken", yanked=True)
    ran = regbisect("bisect", "--package", "app", "--versions", "1.0..1.3", "--command", PRINT)
    assert ran.blamed == ["1.2"] and "1.1.5" not in ran.result["targets"]
    assert ran.result["targets"]["1.2"]["packages"] == {"app": "1.2", "dep": "2.0"}
    assert ran.result["culprits"][0]["inside"]["target"] == "2.0"
    assert "| `dep` | `1.0` | `2.0` |" in (ran.folder / "report.md").read_text()
    copies = [file.stat().st_ino for file in cache.glob("environments/*/lib/*/*/dep.py")]
    assert len(copies) >= 4 and (len(set(copies)) == 2 or sys.platform == "darwin")


def test_the_users_own_copy_of_a_package_does_not_stand_in_for_the_releases(index, monkeypatch):
    index.publish("app", "1.0", "2021-01-01", USES(0), ["dep"])
    index.publish("app", "1.1", "2021-02-01", USES(100), ["dep"])
    Path("app.py").write_text("def cost(): return 7")
    Path("mine.py").write_text("import app; print(app.cost())")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    ran = regbisect(
        "run", "--package", "app", "--versions", "1.0,1.1", "--command", "python -m mine"
    )
    assert ran.row("value")["ratio"] == pytest.approx(2)


@pytest.mark.parametrize("named", ["./{}", "./{}/bin/python"])
def test_a_command_runs_in_the_environment_that_is_named(named):
    for name, cost in {"old": 100, "new": 300}.items():
        venv.create(name, symlinks=True)
        (packages,) = Path(name).glob("lib/*/site-packages")
        (packages / "app.py").write_text(f"def cost(): return {cost}")
    versions = ",".join(map(named.format, ("old", "new")))
    ran = regbisect("run", "--versions", versions, "--command", PRINT)
    assert ran.row("value")["ratio"] == pytest.approx(3)


def test_the_guilty_package_of_five_and_its_release(index):
    names = ["a", "b", "c", "d"]
    for name in names:
        for minor in range(5):
            cost = 200 * (name == "c" and minor >= 2)
            index.publish(name, f"1.{minor}", f"202{minor}-01-01", f"COST = {cost}")
    code = "import a, b, c, d\ndef cost(): return {} + a.COST + b.COST + c.COST + d.COST\n".format
    index.publish("app", "1.0", "2020-06-01", code(100), names)
    index.publish("app", "2.0", "2024-06-01", code(100), names)
    index.publish("a", "1.5", "2025-01-01", "COST = 0")
    index.publish("app", "3.0", "2025-06-01", code(900), names)
    options = ["bisect", "--package", "app", "--command", PRINT, "--versions"]
    inside = regbisect(*options, "1.0..2.0").result["culprits"][0]["inside"]
    assert (inside["name"], inside["previous"], inside["target"]) == ("c", "1.1", "1.2")
    ran = regbisect(*options, "2.0..3.0")
    assert ran.result["culprits"][0]["inside"] is None and "own_package" in ran.warnings


def test_a_package_that_a_release_only_needs_in_order_to_start_is_not_blamed(index):
    index.publish("hub", "1.0", "2020-01-01", "")
    index.publish("hub", "2.0", "2022-01-01", "NEW = 1")
    new = "from hub import NEW\ndef cost(): return {}".format
    index.publish("app", "1.0", "2021-01-01", "def cost(): return 100", ["hub"])
    index.publish("app", "2.0", "2023-01-01", new(300), ["hub>=2"])
    index.publish("app", "3.0", "2024-01-01", new(100), ["hub>=2"])
    ran = regbisect("investigate", "--package", "app", "--command", PRINT, "--versions", "1.0..2.0")
    assert ran.blamed == ["2.0"] and ran.result["culprits"][0]["inside"] is None
    assert [(one["action"], one["target"]) for one in ran.result["advice"]] == [("upgrade", "3.0")]
    assert "does not start without the newer `hub`" in ran.warnings["needed_to_start"]


def test_no_package_is_blamed_for_one_that_came_with_it(index):
    index.publish("a", "1.0", "2020-01-01", "")
    index.publish("a", "2.0", "2022-01-01", "")
    index.publish("slow", "1.0", "2020-01-01", "")
    code = "import importlib.util as u\ndef cost(): return 300 if u.find_spec('slow') else 100\n"
    index.publish("app", "1.0", "2021-01-01", code, ["a"])
    index.publish("app", "2.0", "2023-01-01", code, ["a", "slow"])
    ran = regbisect("bisect", "--package", "app", "--command", PRINT, "--versions", "1.0..2.0")
    assert ran.result["culprits"][0]["inside"] is None and "no_subset" in ran.warnings


def test_a_release_that_cannot_be_installed_is_untestable(index):
    index.publish("app", "1.0", "2021-01-01", USES(0), ["dep"])
    index.publish("app", "1.1", "2021-02-01", USES(0), ["dep>=2"])
    options = ["run", "--from", "pypi", "--package", "app", "--command", PRINT, "--versions"]
    (broken,) = regbisect(*options, "1.0,1.1", status=4).result["untestable"]
    assert broken["target"] == "1.1" and "dep>=2" in broken["reason"]
    assert "The nearest: 1.0 and 1.1" in regbisect(*options, "1.0,7", status=2).stderr
    assert (
        "not a package's name" in regbisect(*options, "1,2", "--package", "a==1", status=2).stderr
    )


def test_wheels_for_each_commit_stand_in_for_building(index):
    repo = Repo(files={"pyproject.toml": "cannot be built"})
    commits = [repo.first, *(repo.cost("base", at) for at in range(4))]
    for at, commit in enumerate(commits):
        if at != 1:
            index.publish(
                "app",
                f"1.0.dev{at}",
                "2020-01-01",
                f"def cost(): return {100 * (1 + (at > 2))}",
                under=commit,
            )
    pypi = {"package": "app", "commits": f"{index.url}/{{commit}}"}
    Path("app.yaml").write_text(
        json.dumps({"protocol": "openai", "start": "x", "ready": "/", "pypi": pypi})
    )
    options = ["--server", "app.yaml", "--command", PRINT]
    ran = regbisect("bisect", *repo.ends(), *options, "--no-revert-proof")
    assert ran.blamed == [commits[3]] and ran.result["builds"] == 0
    ran = regbisect(
        "run", "--repo", repo.path, "--versions", ",".join(commits[:2]), *options, status=4
    )
    assert "no wheel of it" in ran.result["untestable"][0]["reason"]


def test_the_wheels_of_commits_are_searched_with_no_clone_of_the_users(index, github):
    repo = Repo()
    commits = [repo.first, *(repo.cost("base", at) for at in range(7))]
    for at, commit in enumerate(commits[1:-1], 1):
        code = f"def cost(): return {100 * (1 + (at > 3))}"
        index.publish("app", f"1.0.dev{at}", "2020-01-01", code, under=commit)
    for version, commit, cost in (("1.0", commits[0], 100), ("1.1", commits[-1], 200)):
        index.publish("app", version, "2020-01-01", f"def cost(): return {cost}")
        repo.git("tag", f"v{version}", commit)
    github.histories["o/app"] = Hosted(repo, "o/app", serves_git=False)
    pypi = {"package": "app", "commits": f"{index.url}/{{commit}}"}
    server = {"protocol": "openai", "start": "x", "ready": "/", "pypi": pypi, "repo": "o/app"}
    Path("app.yaml").write_text(json.dumps(server))
    options = ["--server", "app.yaml", "--command", PRINT, "--from", "pypi"]
    ran = regbisect("investigate", "--versions", "1.0..1.1", *options)
    assert ran.blamed == [commits[4]] and ran.result["builds"] == 0


def slowed_by_its_dependency(index, needs="dep"):
    index.publish("app", "1.0", "2021-01-01", USES(0), ["dep"])
    index.publish("app", "1.1", "2022-01-01", USES(0), ["dep"])
    index.publish("app", "1.2", "2023-01-01", USES(0), [needs])
    return ["investigate", "--package", "app", "--command", PRINT, "--versions"]


def test_a_guilty_dependency_is_pinned_and_the_release_that_pulled_it_in_is_not_blamed(index):
    ran = regbisect(*slowed_by_its_dependency(index), "1.0..1.2")
    pin, stay, _ = ran.result["advice"]
    assert (pin["action"], pin["target"], pin["packages"]) == ("pin", "1.2", {"dep": "1.0"})
    assert pin["comparison"]["ratio"] == 1 and stay["packages"] == {"dep": "1.0"}
    report = (ran.folder / "report.md").read_text()
    assert report.startswith("## `dep` `2.0` made `value` 3.00× worse, and `1.2` pulls it in")
    assert "Keep `1.2`, and install `dep==1.0`" in report and "maintainers of `dep`" in report
    assert "To find the commit" not in ran.stdout


def test_the_fix_of_a_guilty_dependency_is_sought_among_its_own_releases(index):
    index.publish("dep", "2.1", "2022-09-01", "COST = 300")
    index.publish("dep", "3.0", "2024-01-01", "COST = 100")
    ran = regbisect(*slowed_by_its_dependency(index), "1.0..1.2")
    pin = ran.result["advice"][0]
    assert (pin["action"], pin["packages"]) == ("pin", {"dep": "3.0"})
    assert pin["commands"] == ["pip install app==1.2 dep==3.0"]
    assert pin["undo"] == ["pip install app==1.2 dep==2.1"]
    assert ran.stdout.startswith("dep 2.0 made value 3.00× worse, and 1.2 pulls in its 2.1")


def test_the_newest_release_comes_before_any_mix_and_no_impossible_mix_is_installed(index):
    for name in ("a", "b", "c"):
        index.publish(name, "1.0", "2020-01-01", "")
        index.publish(name, "2.0", "2022-01-01", "")
    cost = "def cost(): return {}".format
    index.publish("app", "1.0", "2021-01-01", cost(100), ["a<2", "b<2", "c"])
    index.publish("app", "2.0", "2023-01-01", cost(300), ["a>=2", "b>=2", "c"])
    index.publish("app", "3.0", "2024-01-01", cost(100), ["a>=2", "b>=2", "c"])
    ran = regbisect("investigate", "--package", "app", "--command", PRINT, "--versions", "1.0..2.0")
    targets = [ran.journal.targets[launch.target] for launch in ran.launches]
    mixes = [target.pins for target in targets if target.pins]
    last_of_newest = max(place for place, target in enumerate(targets) if target.name == "3.0")
    assert mixes and not any(target.pins for target in targets[:last_of_newest])
    assert all(pins["app"] == pins["a"] == pins["b"] for pins in mixes)


@processes
def test_a_dependencys_function_is_named_with_the_packages_own_that_calls_it(index):
    index.publish("lib", "1.0", "2020-01-01", "def churn():\n    for _ in range(8 * 10**6): pass")
    fast = "import time\ndef cost():\n    began = time.time()\n    time.sleep(0.1)\n    work()\n"
    fast += "    return time.time() - began\n"
    index.publish("app", "1.0", "2021-01-01", fast + "def work(): pass", ["lib"])
    index.publish("app", "1.1", "2021-02-01", fast + "import lib\ndef work(): lib.churn()", ["lib"])
    regbisect("run", "--package", "app", "--versions", "1.0,1.1", "--command", PRINT)
    first = regbisect("explain", "--only", "functions").result["explanation"]["functions"][0]
    assert first["name"].startswith("churn") and first["called_by"].startswith("work")


def test_an_install_compiles_only_what_is_imported(index, cache):
    index.publish("app", "1.0", "2021-01-01", "def cost(): return 100", ["dep"])
    index.publish("app", "1.1", "2021-02-01", "def cost(): return 300", ["dep"])
    regbisect("run", "--package", "app", "--versions", "1.0,1.1", "--command", PRINT)
    compiled = {file.name.partition(".")[0] for file in cache.glob("environments/**/*.pyc")}
    assert "app" in compiled and "dep" not in compiled


def test_no_pin_is_advised_that_the_installer_would_refuse(index):
    ran = regbisect(*slowed_by_its_dependency(index, needs="dep>=2"), "1.0..1.2")
    assert [one["action"] for one in ran.result["advice"]] == ["stay", "report"]


def test_a_pin_is_tried_with_the_other_dependencies_where_the_index_gives_no_dates(index):
    index.publish("other", "1.0", "2020-01-01", "")
    index.publish("app", "1.0", "2021-01-01", "import other\n" + USES(0), ["dep<2", "other"])
    index.publish("app", "1.1", "2023-01-01", "import other\n" + USES(0), ["dep", "other"])
    index.forget_dates()
    ran = regbisect("investigate", "--package", "app", "--command", PRINT, "--versions", "1.0..1.1")
    pin = ran.result["advice"][0]
    assert (pin["action"], pin["target"], pin["packages"]) == ("pin", "1.1", {"dep": "1.0"})


@pytest.mark.parametrize(("dated", "told"), [(True, "of its own day"), (False, "gives no dates")])
def test_an_all_clear_says_which_dependencies_it_is_about(index, dated, told):
    command = slowed_by_its_dependency(index)
    if not dated:
        index.forget_dates()
    ran = regbisect(*command, "1.0..1.1")
    assert ran.result["investigation"]["is_clear"]
    assert told in (ran.folder / "report.md").read_text().partition("###")[0]


def test_an_index_that_is_a_folder_is_told_as_that(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "./wheels")
    assert "http or https" in regbisect("versions", "--package", "app", status=2).stderr


@pytest.fixture
def no_headers(index, monkeypatch):
    """Returns a function that installs vLLM on NVIDIA. Our own Python lacks its headers."""
    index.publish("vllm", "1.0", "2021-01-01", "")
    Path("ours").write_text("#!/bin/sh\nexit 1\n")
    Path("ours").chmod(0o755)
    monkeypatch.setattr(environments, "sys", SimpleNamespace(executable=str(Path.cwd() / "ours")))
    monkeypatch.delenv("UV_PYTHON", raising=False)
    monkeypatch.setattr(Context, "binary_in", lambda self, folder: None)
    context = Context(profile.load("vllm"), Cache(), Progress(), "nvidia")
    return lambda: environments.install(context, "vllm", ["vllm"], None, Path.cwd() / "log")


def test_a_server_that_compiles_gets_the_python_of_the_users_own(no_headers, monkeypatch):
    venv.create("theirs", symlinks=True)
    Path("theirs/include/Python.h").touch()
    (packages,) = site_packages(Path("theirs"))
    (packages / "headers.pth").write_text(
        f"import sysconfig; sysconfig.get_path = lambda name: '{Path.cwd()}/theirs/include'"
    )
    Path("theirs/bin/vllm").touch(0o755)
    monkeypatch.setenv("PATH", str(Path("theirs/bin").absolute()), prepend=":")
    python = no_headers().artifact.folder / "bin/python"
    assert python.resolve() == Path("theirs/bin/python").resolve()


def test_missing_headers_are_told_before_anything_is_installed(no_headers, monkeypatch):
    with pytest.raises(MachineError, match="lacks its headers"):
        no_headers()
    assert not Cache().entries()
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    assert no_headers().packages == {"vllm": "1.0"}
