"""Any A against any B: models, scenarios, servers, versions and sources."""

import json
from pathlib import Path

import pytest

from tests.support.world import regbisect, server_options, servers


def test_two_models_load_two_files():
    options = [*servers(a={}), *server_options(), "--max-rounds", 1]
    ran = regbisect("run", *options, "--vary", "model=synthetic,synthetic-embedding")
    first, second = ran.result["sides"]
    assert (
        first["model_digest"] != second["model_digest"] and "--model" not in ran.result["command"]
    )
    assert second["model_digest"][:12] in ran.stdout
    assert "synthetic-embedding" in (ran.folder / "report.md").read_text()


def test_two_scenarios_are_compared_and_told_to_be_other_work():
    options = [*servers(a={"delay": 0.01, "slow_when": "zebra"}), *server_options()[:2]]
    for word in ("horse", "zebra"):
        Path(f"{word}.txt").write_text(word)
    ran = regbisect("run", *options, "--vary", "scenario=horse.txt,zebra.txt")
    assert ran.row("ttft")["verdict"] == "worse" and "replay different requests" in ran.stdout


def test_servers_that_count_other_tokens_are_judged_in_characters():
    """Both send the same characters a second, the second in tokens of twice the size."""
    short = {"text": "ab", "tokens": 17, "per_token": 0.005, "prompt_tokens": 20}
    servers(a=short, b={"text": "abcd", "tokens": 9, "per_token": 0.01, "prompt_tokens": 10})
    server_options("openai")
    Path("fake.yaml").rename("other.yaml")
    configs = ["--config", "a=version=./a", "--config", "b=server=other.yaml version=./b"]
    ran = regbisect("run", *server_options(), *configs, "--max-rounds", 4)
    assert [side["server"] for side in ran.result["sides"]] == ["fake", "other"]
    assert ran.row("decode_cps", primary=True)["ratio"] == pytest.approx(1, abs=0.25)
    assert not ran.row("decode_tps")["primary"]
    lines = (ran.folder / "report.md").read_text().splitlines()
    assert "different work" in lines[2] and "20 and 10 tokens" in lines[2]
    resumed = regbisect("resume", ran.folder, "--max-rounds", 5, "--json")
    assert max(row["rounds"] for row in json.loads(resumed.stdout)["comparisons"]) == 5


@pytest.mark.parametrize(
    ("command", "options", "told"),
    [
        ("run", ["--versions", "./a", "--vary", "option.model=x,y"], "Write model="),
        ("run", ["--config", "a=version=./a", "--config", "b="], "b has no version"),
        ("run", ["--versions", "./a", "--vary", "from=conda,nowhere"], "no source nowhere"),
        ("run", ["--versions", "as-installed,./a"], "on your PATH"),
        ("bisect", ["--versions", "./a", "--vary", "model=x,y"], "settings alone"),
        ("investigate", ["--versions", "./a", "--vary", "version=1,2"], "only in `regbisect run`"),
    ],
)
def test_what_cannot_be_compared_is_refused(command, options, told):
    servers(a={})
    assert told in regbisect(command, *server_options(), *options, status=2).stderr
