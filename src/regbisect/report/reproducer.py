"""A script that replays a scenario with curl alone, and the scenario as a file."""

import json
import re
import shlex

from regbisect.domain.journal import ServerInfo
from regbisect.domain.workload import Model, Request, Scenario, Store, Workload, configured
from regbisect.servers.protocols import PROTOCOLS

_SCRIPT = """\
#!/bin/sh
# Replays the scenario, one request at a time, and prints the seconds to the first and last byte.
# Run it against each version:  sh reproduce.sh [URL]
#
{model}
set -e
cd "$(dirname "$0")"
url=${{1:-http://127.0.0.1:{port}}}

# send TIMES FILE PATH
send() {{
    left=$1
    while [ "$left" -gt 0 ]; do
        curl --silent --show-error --fail --noproxy '*' --output /dev/null \\
            --write-out "$2: first byte %{{time_starttransfer}} s, last %{{time_total}} s\\n" \\
            --header 'Content-Type: application/json' --data-binary "@requests/$2.json" "$url$3"
        left=$((left - 1))
    done
}}

{calls}
"""


def files(server: ServerInfo, workload: Workload) -> dict[str, str]:
    scenario, model = workload.scenario, workload.model
    if not (scenario and model and server.protocol in PROTOCOLS):
        return {}
    protocol, steps = (
        PROTOCOLS[server.protocol],
        configured(scenario, workload.configuration.options),
    )
    alias = "regbisect" if model.name.lower().endswith(".gguf") else model.name
    requests = {
        f"{number:03}": (step.warmup + step.repeat, *protocol.request(step.path, step.body, alias))
        for number, step in enumerate(steps, 1)
    }
    if load := protocol.load_request(steps[0], alias):
        requests = {"load": (1, *load)} | requests
    calls = (
        f"send {times:d} {name} {shlex.quote('/' + path.lstrip('/'))}"
        for name, (times, path, _) in requests.items()
    )
    script = _SCRIPT.format(
        model="\n".join(f"# {line}" for line in _how_to_get(model, server.store)),
        port=server.port,
        calls="\n".join(calls),
    )
    bodies = {f"requests/{name}.json": json.dumps(body) for name, (_, _, body) in requests.items()}
    return {"reproduce.sh": script} | bodies | _scenario_file(scenario)


def _how_to_get(model: Model, store: Store) -> list[str]:
    name, digest = (re.sub(r"[^\w.:/~-]", "_", text) for text in (model.name, model.digest))
    if model.synthetic:
        serve = (
            "OLLAMA_MODELS=$PWD/store ollama serve"
            if store == "ollama"
            else "give the server store/model.gguf"
        )
        return [
            "The model is generated; it needs no download:",
            f"  regbisect synthetic store --model {name}",
            f"  {serve}",
        ]
    if store != "ollama":
        return [f"Start the server on the model {name} (digest {digest})."]
    if name.lower().endswith(".gguf"):
        return [
            f"Import the model (SHA-256 {digest}):",
            f"  echo FROM {name} > Modelfile && ollama create regbisect",
        ]
    return [f"Get the model (digest {digest}):", f"  ollama pull {name}"]


def _scenario_file(scenario: Scenario) -> dict[str, str]:
    if (
        all(step == Request(step.label, step.path, step.body) for step in scenario.requests)
        and not scenario.cold_start
    ):
        lines = (
            json.dumps({"path": step.path, "body": step.body}) + "\n" for step in scenario.requests
        )
        return {"scenario.jsonl": "".join(lines)}
    steps = [
        {
            "name": step.label.partition(" ")[2],
            "raw": {"path": step.path, "body": step.body},
            **{key: getattr(step, key) for key in ("repeat", "warmup", "concurrency", "cold")},
            "prompt_cache": "defeat" if step.defeat_cache else "keep",
        }
        for step in scenario.requests
    ]
    top = {key: getattr(scenario, key) for key in ("synthetic", "metrics", "cold_start")}
    return {
        "scenario.yaml": json.dumps(top | {"steps": steps}, indent=1, ensure_ascii=False) + "\n"
    }
