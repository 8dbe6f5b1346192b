"""Our own cost beside real Ollama on a generated model of 4 GB: copies, memory and time."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from gguf import GGUFReader, GGUFValueType, GGUFWriter
from tabulate import tabulate

from benchmarks.workbench import workbench
from regbisect.artifacts.models.library import export_synthetic

WIDTH, HEADS, BLOCKS, EXPERTS, FEED_FORWARD = 512, 8, 12, 64, 2048
TEMPLATE = "{{ range .Messages }}{{ .Role }}: {{ .Content }} {{ end }}assistant: "
MOST_MEMORY_MB, MOST_SHARE = 300, 0.1
# This runs a job, and notes for how long its servers lived.
PROGRAM = """
import contextlib, time
from regbisect.cli import main
from regbisect.execute.runtimes import process
spawn = process.spawn
@contextlib.contextmanager
def timed(*arguments):
    began = time.perf_counter()
    try:
        with spawn(*arguments) as server:
            yield server
    finally:
        with open("lives", "a") as lives:
            print(time.perf_counter() - began, file=lives)
process.spawn = timed
main()
"""


def generate(file):
    """A mixture of experts is large to load and quick to run, as most large models now are."""
    export_synthetic("synthetic", Path("tiny"))
    writer = GGUFWriter(file, "llama")
    for name, field in GGUFReader("tiny/model.gguf").fields.items():
        if name.startswith("tokenizer."):
            item = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(name, field.contents(), field.types[0], item)
    writer.add_file_type(1)
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_block_count(BLOCKS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)
    add_weights(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_weights(writer):
    chance = np.random.default_rng(0)

    def weights(*shape):
        return (0.02 * chance.standard_normal(shape, np.float32)).astype(np.float16)

    output, experts = weights(10_240, WIDTH), weights(EXPERTS, FEED_FORWARD, WIDTH)
    output[:6600] = 0  # The special tokens are never sampled, so replies run to their full length.
    norm = np.ones(WIDTH, np.float32)
    tensors = {"token_embd": weights(10_240, WIDTH), "output": output, "output_norm": norm}
    for block in (f"blk.{number}." for number in range(BLOCKS)):
        for part in ("q", "k", "v", "output"):
            tensors[f"{block}attn_{part}"] = weights(WIDTH, WIDTH)
        tensors[f"{block}attn_norm"] = tensors[f"{block}ffn_norm"] = norm
        tensors[f"{block}ffn_gate_inp"] = weights(EXPERTS, WIDTH).astype(np.float32)
        tensors[f"{block}ffn_gate_exps"] = tensors[f"{block}ffn_up_exps"] = experts
        tensors[f"{block}ffn_down_exps"] = experts.reshape(EXPERTS, WIDTH, FEED_FORWARD)
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)


def bytes_beside(model):
    """The size of all other files in the job's cache, its private folders and its results."""
    total = 0
    for parent, _, names in os.walk(model.parent):
        for file in (Path(parent, name) for name in names):
            with suppress(OSError):
                total += 0 if file == model else file.lstat().st_size
    return total


def main():
    with workbench() as folder:
        generate(model := folder / "large.gguf")
        Path("Modelfile").write_text(f'FROM {model}\nTEMPLATE "{TEMPLATE}"')
        command = [sys.executable, "-c", PROGRAM, "investigate", "--from", "conda", "--out", "out"]
        command += ["--server", "ollama", "--versions", "0.12.9..0.12.10", "--model", "Modelfile"]
        began, memory, disk = time.perf_counter(), 0, 0
        job = psutil.Popen(command, stdout=sys.stderr)
        while job.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, job.memory_info().rss / 1e6)
            disk = max(disk, bytes_beside(model))
            time.sleep(0.25)
        seconds = time.perf_counter() - began
        share = 1 - sum(map(float, Path("lives").read_text().split())) / seconds
        result, size = json.loads(Path("out/result.json").read_text()), model.stat().st_size
    rows = [
        ("The model, GB", f"{size / 1e9:.1f}", size >= 4e9),
        ("All other files at their peak, GB", f"{disk / 1e9:.2f}", disk < size / 4),
        ("Our memory at its peak, MB", f"{memory:.0f}", memory < MOST_MEMORY_MB),
        ("The time with no server alive, %", f"{100 * share:.1f}", share < MOST_SHARE),
        (f"Minutes, for {result['launches']} launches", f"{seconds / 60:.1f}", result["complete"]),
    ]
    told = [(name, figure, "met" if is_met else "missed") for name, figure, is_met in rows]
    print(tabulate(told, ("", "Measured", ""), "github", disable_numparse=True))


if __name__ == "__main__":
    main()
