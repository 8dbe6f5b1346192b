"""Secrets and prompts are planted in every input, and looked for in every shared file."""

import json
import random
import string
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest

from regbisect.domain.records import Explained
from regbisect.domain.result import Explanation
from regbisect.domain.spec import LaunchSpec
from regbisect.domain.workload import Request, Scenario, Workload
from regbisect.jobs.storage.journals import Stored
from regbisect.report.sharing.masks import Masks
from regbisect.report.sharing.privacy import Scrubber
from tests.conftest import ROOT
from tests.support.repos import BENCH, Repo
from tests.support.world import posix, regbisect, server_options, servers

SCRIPTS = [
    string.ascii_lowercase,
    "абвгдежзиклмнопрст",
    "的一是不了人我在有他这中",
    "αβγδεζηθικλ",
    "éàüñçøßœ🙂",
]
LOGGED = [
    "api_key=['{}']",
    "{{'api_key': '{}'}}",
    "--hf-token {}",
    "Authorization: Basic {}",
    "GET https://h/m?X-Amz-Signature={}&a=1",
    "by {}@example.org",
    "/mnt/c/Users/{}/x",
    "/data/home/{}/x",
    '\\"password\\": \\"{}\\"',
    "https://me:{}@proxy",
    "C:\\\\Users\\\\{}\\\\x",
    "['--api-key', '{}']",
    "\x1b[36mapi_key\x1b[0m={}",
    "api_key=SecretStr('{}')",
    "(b'x-api-key', b'{}')",
    "api_key      = {}",
    "authorization: token {}",
    "Authorization:[Basic {}]",
    "Cookie: a=b; sid={}",
    "accessKey={}",
    "passphrase={}",
    "file=%2Fhome%2F{}",
]


class Planter:
    def __init__(self, seed):
        self.chance, self.planted = random.Random(seed), []

    def secret(self, letters=string.ascii_letters + string.digits):
        self.planted.append("".join(self.chance.choices(letters, k=self.chance.randint(10, 30))))
        return self.planted[-1]

    def text(self):
        return " ".join(self.secret(self.chance.choice(SCRIPTS)) for _ in range(3))

    def found_in(self, folder):
        with zipfile.ZipFile(folder / "report.zip") as archive:
            names = archive.namelist()
            shared = "\n".join([*names, *(archive.read(name).decode() for name in names)])
        shared += regbisect("report", folder, "--format", "csv").stdout
        starts = (planted[:8] for planted in self.planted)
        return [one for start in starts for one in spellings(start) if one in shared]


def spellings(text):
    escaped = json.dumps(text)[1:-1]
    return text, escaped, json.dumps(escaped)[1:-1], quote(text), str(text.encode())[2:-1]


@pytest.mark.parametrize("seed", range(6))
def test_no_secret_or_prompt_of_a_server_job_is_shared(seed):
    plant, keeps_prompts = Planter(seed), seed % 2
    prompt = "a harmless prompt" if keeps_prompts else plant.text()
    log = "\n".join(
        [*(line.format(plant.secret()) for line in LOGGED), *spellings(prompt), prompt[:12]]
    )
    said = {"log": log, "print_environment": True}
    home = Path("data/home", plant.secret())
    home.mkdir(parents=True)
    targets = servers(
        a=said,
        **{str(home / "b"): said | {"delay": 0.05}},
        c=said | {"fault": "error", "error": json.dumps(prompt)},
    )
    options = server_options()
    profile = json.loads(Path("fake.yaml").read_text())
    profile["start"] += ["--licence", plant.secret()]
    profile["env"]["LICENCE"] = plant.secret()
    Path("fake.yaml").write_text(json.dumps(profile))
    Path("requests.jsonl").write_text(json.dumps({"prompt": prompt}))
    options += [
        "--env",
        f"DB_PASS={plant.secret()}",
        "--env",
        f"NOTE={plant.text()}",
        "--env",
        "THREADS=4",
    ]
    options += ["--server-args", f"--token {plant.secret()} --x={plant.secret()} -np 4"]
    options += [
        "--config",
        f"one=MY_PAT={plant.secret()} --who {plant.secret()}",
        "--max-rounds",
        4,
    ]
    options += [
        "--vary",
        f"env.ID={plant.secret()},{plant.secret()}",
        "--with-prompts" if keeps_prompts else "--no-prompts",
    ]
    ran = regbisect("run", *targets, *options)
    assert plant.found_in(ran.folder) == []
    report = (ran.folder / "report.md").read_text("utf-8")
    assert "THREADS=4" in report and "-np 4" in report and "the server reported an error" in report
    assert "Masked in all that is shared" in ran.stdout and "DB_PASS" in ran.stdout
    shared = json.loads(zipfile.ZipFile(ran.folder / "report.zip").read("result.json"))
    assert len({row["variant"] for row in shared["comparisons"]}) == 2


@posix
@pytest.mark.parametrize("seed", range(3))
def test_no_secret_in_a_command_is_shared_by_a_run_or_the_bisection_after_it(seed):
    plant, repo = Planter(seed), Repo()
    repo.cost("slow", 100)
    hidden = f"KEY2={plant.secret()} echo --token {plant.secret()} --password '{plant.text()}'"
    hidden += (
        f" -u me:{plant.secret()} {plant.secret()} -H 'X: {plant.secret()}' -p{plant.secret()}"
    )
    options = ["--repo", repo.path, "--versions", "main~1,main", "--command", f"{hidden}; {BENCH}"]
    first = regbisect("run", *options, "--build", f'sh -c "echo --licence={plant.secret()}"')
    second = regbisect("bisect", "--command", BENCH)
    assert plant.found_in(first.folder) == plant.found_in(second.folder) == []


@pytest.mark.parametrize(
    "command",
    [
        BENCH,
        "python3 -c 'import time; print(time.time() * 2)' | tail -n 1",
        "./build/bin/llama-bench -m ~/models/smol-135m.Q4_0.gguf -ngl 99 -fa on -o jsonl"
        " 2>/dev/null",
        "THREADS=4 sh bench.sh && cat /tmp/pytest-0/test_a0/out",
    ],
)
def test_a_plain_command_stays_whole(command):
    assert Masks(lambda name: False).shell(command) == command


@pytest.mark.parametrize(
    "command",
    ["./b --prompt '/think Anna has a cold'", "sh -c 'echo Anna has flu'", "./b tell Anna to go"],
)
def test_a_sentence_in_a_command_is_a_prompt(command):
    scrubber = Scrubber(Stored(ROOT / "tests/fixtures/format-1/ollama").journal, "strict")
    assert "Anna" not in scrubber.shared(LaunchSpec(command=command)).command


def test_public_prompts_do_not_carry_private_names():
    journal = Stored(ROOT / "tests/fixtures/format-1/ollama").journal
    workload = journal.of(Workload)[0]
    request = Request("1", "/u/anna@example.org", {"prompt": "public"}, model="/home/anna/m")
    scenario = Scenario("anna@example.org.txt", (request,), builtin=True)
    record = Explained("x", Explanation(), (), None, replace(workload, scenario=scenario))
    shared = Scrubber(journal, "strict").shared(record)
    assert "public" in str(shared) and "anna" not in str(shared)


@posix
def test_the_zips_own_command_works_in_the_unpacked_zip(monkeypatch):
    ran = regbisect("run", *servers(a={}, b={"delay": 0.05}), *server_options())
    zipfile.ZipFile(ran.folder / "report.zip").extractall("unpacked")
    monkeypatch.chdir("unpacked")
    servers(a={}, b={"delay": 0.05})
    again = regbisect(*json.loads(Path("result.json").read_bytes())["command"][1:])
    assert again.row("ttft")["verdict"] == "worse"
