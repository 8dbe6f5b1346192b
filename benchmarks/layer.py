"""What the Vulkan layer costs real llama.cpp on Mesa's software device."""

import os
from pathlib import Path

from benchmarks.workbench import workbench
from regbisect.artifacts.cache import Cache
from regbisect.jobs.lab import layer
from tests.support import vulkan
from tests.support.world import regbisect

ROUNDS = 10


def main():
    with workbench() as folder:
        os.environ["VK_DRIVER_FILES"] = str(vulkan.SOFTWARE_DRIVER)
        variables = layer.built(Cache()).variables(folder / "submissions", {})
        switched_on = " ".join(f"{name}={value}" for name, value in variables.items())
        Path("reply.yaml").write_text("steps: [{generate: Hi, max_tokens: 24}]")
        ran = regbisect(
            *("run", "--versions", 9222, *vulkan.llama_cpp(folder / "shaders")),
            *("--config", "without=", "--config", f"with={switched_on}"),
            *("--scenario", "reply.yaml", "--metric", "decode_tps"),
            *("--margin", "1%", "--max-rounds", ROUNDS),
        )
        row, submissions = ran.row("decode_tps"), (folder / "submissions").read_text().count("\n")
    low, high = row["interval"]
    print(f"With the layer, `decode_tps` is {row['ratio']:.3f}× ({low:.3f} to {high:.3f}).")
    print(f"That is from {row['rounds']} rounds, in which it noted {submissions:,} submissions.")
    is_met = row["ratio"] > 0.99 or high >= 1
    print(f"The target, under 1% or within the noise, is {'met' if is_met else 'missed'}.")


if __name__ == "__main__":
    main()
