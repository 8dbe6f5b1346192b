"""Real harmless and harmful changes to SmolLM2 and MiniLM, and what `answers` says of each."""

import click
from tabulate import tabulate

from benchmarks import pretrained
from benchmarks.workbench import workbench
from tests.support.world import regbisect

CHAT, EMBEDDING = "smol.gguf", "minilm.gguf"
HARMLESS, HARMFUL, BETWEEN = "harmless", "harmful", "in between"
TEMPLATE = "{% for turn in messages %}<|{{ turn.role }}|>{{ turn.content }}</s>{% endfor %}"
# A group has a server, a model and the words of its baseline. Each change adds words to those.
GROUPS = {
    # Quantised weights round more, so they are the harder test of a harmless change.
    ("llama.cpp", "Q8_0.gguf", "9222", "-c 4096 -np 1"): [
        (HARMLESS, "Batches of 64", "-b 64 -ub 64"),
        (HARMLESS, "Four slots", "-c 16384 -np 4"),
        (HARMLESS, "No flash attention", "-fa off"),
        (HARMLESS, "Build 8646", "version=8646"),
        (HARMFUL, "A rope base of 2", "--rope-freq-base 2"),
        (HARMFUL, "Another model's template", f"--chat-template '{TEMPLATE}<|assistant|>'"),
        (HARMFUL, "Another pre-tokenizer", "--override-kv tokenizer.ggml.pre=str:llama-bpe"),
        (BETWEEN, "An 8-bit cache", "-fa on -ctk q8_0 -ctv q8_0"),
        (BETWEEN, "A 4-bit cache", "-fa on -ctk q4_0 -ctv q4_0"),
    ],
    ("ollama", CHAT, "0.13.0", ""): [
        (HARMLESS, "One thread", "num_thread=1"),
        (HARMLESS, "Release 0.12.11", "version=0.12.11"),
        (HARMFUL, "Q2_K weights", "model=Q2_K.gguf"),
        (BETWEEN, "Q8_0 weights", "model=Q8_0.gguf"),
        (BETWEEN, "Q4_K_M weights", "model=Q4_K_M.gguf"),
    ],
    # Before 0.12.11, Ollama gives no log-probabilities.
    ("ollama", CHAT, "0.12.10", ""): [
        (HARMLESS, "Batches of 64", "num_batch=64"),
        (HARMLESS, "Two slots", "OLLAMA_NUM_PARALLEL=2"),
        (HARMLESS, "Release 0.12.11", "version=0.12.11"),
        (HARMFUL, "A context of 256", "num_ctx=256"),
        (HARMFUL, "Q2_K weights", "model=Q2_K.gguf"),
        (BETWEEN, "Q8_0 weights", "model=Q8_0.gguf"),
        (BETWEEN, "Q4_K_M weights", "model=Q4_K_M.gguf"),
    ],
    ("llama.cpp", EMBEDDING, "9222", "--embeddings"): [
        (HARMLESS, "One thread", "-t 1"),
        (HARMLESS, "Build 8646", "version=8646"),
        (HARMFUL, "Another pooling", "--pooling cls"),
    ],
}


def compared(server, model, version, flags, changes):
    configs = [f"baseline=version={version} {flags}"]
    for number, (_, _, words) in enumerate(changes):
        own_version = "" if words.startswith("version=") else f"version={version}"
        own = f"{flags} {words}" if words.startswith("-") else f"{words} {flags}"
        configs.append(f"change{number}={own_version} {own}")
    ran = regbisect(
        *("run", "--server", server, "--from", "conda", "--model", model, "--metric", "answers"),
        *(word for config in configs for word in ("--config", config)),
    )
    for number, (kind, name, _) in enumerate(changes):
        row = ran.row("answers", variant=f"change{number}")
        drift = row["answers"]["drifts"][0]
        yield {
            "Kind": kind,
            "Change": name,
            "Server": f"{server} {version}",
            "By": drift["method"],
            "Drift": drift["size"],
            "Limit": drift["limit"],
            "Requests": "{differing} of {requests}".format(**row["answers"]),
            "Verdict": row["verdict"],
        }


@click.command()
def main():
    with workbench():
        pretrained.convert(pretrained.CHAT, CHAT)
        pretrained.convert(pretrained.EMBEDDING, EMBEDDING)
        for kind in ("Q8_0", "Q4_K_M", "Q2_K"):
            pretrained.quantise(CHAT, kind)
        rows = [row for group, changes in GROUPS.items() for row in compared(*group, changes)]
    rows.sort(key=lambda row: (HARMLESS, HARMFUL, BETWEEN).index(row["Kind"]))
    print(tabulate(rows, "keys", "github"))
    for kind, wanted in ((HARMLESS, "same"), (HARMFUL, "worse")):
        verdicts = [row["Verdict"] for row in rows if row["Kind"] == kind]
        outcome = "met" if set(verdicts) == {wanted} else "missed"
        print(f"{verdicts.count(wanted)} of {len(verdicts)} {kind} ones are `{wanted}`: {outcome}.")


if __name__ == "__main__":
    main()
