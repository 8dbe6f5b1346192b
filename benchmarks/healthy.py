"""How often healthy traffic gets a diagnosis, on real Ollama and llama.cpp."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import click

from benchmarks.workbench import workbench
from regbisect.scenario.prose import prose
from tests.support.world import regbisect

SERVERS = (("ollama", "0.9.0"), ("llama.cpp", "9222"))


def conversation(chance, system):
    messages = [{"role": "system", "content": system}]
    for _ in range(chance.randint(2, 4)):
        messages.append({"role": "user", "content": text(chance, 30)})
        yield {"messages": list(messages)}
        messages.append({"role": "assistant", "content": text(chance, 30)})


def questions(chance, system):
    """The time stands after the long text, where it does no harm."""
    for minute in range(chance.randint(2, 4)):
        yield {"prompt": f"{system}\nIt is 12:0{minute}. {text(chance, 10)}"}


def unrelated(chance, system):
    for _ in range(chance.randint(1, 4)):
        yield {"prompt": text(chance, 300)}


def extraction(chance, system):
    """The change is a whole document, and a short instruction follows it."""
    for _ in range(chance.randint(2, 4)):
        yield {"system": text(chance, 5), "prompt": f"{text(chance, 200)} {system[:200]}"}


def text(chance, longest):
    return prose(chance.randint(2, longest), 1, str(chance.random()))


def scenario(seed):
    """Some come near to filling a small context."""
    chance = random.Random(seed)
    options = {"num_predict": 8, "num_thread": 1, "num_ctx": chance.choice([2048, 4096])}
    app = chance.choice([conversation, questions, unrelated, extraction])
    bodies = [body | {"options": options} for body in app(chance, text(chance, 500))]
    return "\n".join(map(json.dumps, bodies))


def has_lost_its_cache(ran):
    """By Ollama's own log, which `diagnose` does not read for that."""
    log = "".join(file.read_text() for file in ran.folder.glob("logs/0*.log"))
    return len(re.findall(r"cache=[1-9]\d* prompt=\d+ used=0 ", log)) > 1


@click.command()
@click.option("--scenarios", default=200)
def main(scenarios):
    counts = Counter()
    with workbench():
        for seed in range(scenarios):
            server, version = SERVERS[seed % len(SERVERS)]
            Path("app.jsonl").write_text(scenario(seed))
            named = ["--server", server, "--versions", version, "--from", "conda"]
            named += ["--env", "OLLAMA_DEBUG=1"] * (server == "ollama")
            ran = regbisect("diagnose", "app.jsonl", *named, "--model", "synthetic")
            result = ran.result
            if has_lost_its_cache(ran):
                others = [found for found in result["diagnoses"] if found["code"] != "cache_lost"]
                counts["told"] += others != result["diagnoses"]
                result["diagnoses"] = others
            counts["measured"] += any(found["measured"] for found in result["diagnoses"])
            counts["suspected"] += any(not found["measured"] for found in result["diagnoses"])
            counts["tried"] += result["launches"] > 1
            for found in result["diagnoses"]:
                print(f"Seed {seed}: {found['message']}")
    print(f"{counts['told']} were told of a lost cache that Ollama's own log confirms.")
    print(
        f"Of {scenarios} healthy scenarios, {counts['measured']} got a measured diagnosis and"
        f" {counts['suspected']} a suspicion. {counts['tried']} took more than one launch."
    )
    is_met = counts["measured"] <= scenarios / 100
    print(f"The target, at most 1% measured, is {'met' if is_met else 'missed'}.")


if __name__ == "__main__":
    main()
