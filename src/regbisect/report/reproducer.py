"""A script that replays a scenario with curl alone, and the scenario as a file."""

import json
import re
import shlex
from dataclasses import replace

from regbisect.domain.journal import ServerInfo
from regbisect.domain.routes import Body
from regbisect.domain.workload import Model, Request, Scenario, Store, Workload, loaded_for
from regbisect.servers.protocols import PROTOCOLS, as_sent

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
    protocol, steps = PROTOCOLS[server.protocol], workload.requests
    alias = "regbisect" if model.name.lower().endswith(".gguf") else model.name
    requests = {
        f"{number:03}": (
            step.warmup + step.repeat,
            *as_sent(protocol, replace(step, defeat_cache=False), step.model or alias, 0),
        )
        for number, step in enumerate(steps, 1)
        if step.method == "POST"
    }
    if (first := loaded_for(steps)) and (
        load := protocol.load_request(first, first.model or alias)
    ):
        requests = {"load": (1, *load)} | requests
    calls = (
        f"send {times:d} {name} {shlex.quote('/' + path.lstrip('/'))}"
        for name, (times, path, _) in requests.items()
    )
    script = _SCRIPT.format(
        model="\n".join(
            f"# {line}"
            for one in (model, *workload.others)
            for line in _how_to_get(one, server.store)
        ),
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
    def body(step: Request) -> Body:
        name = step.model or (scenario.model if scenario.other_models else None)
        return ({"model": name} if name and step.names_model else {}) | step.body

    def plain(step: Request) -> Body:
        timing = {"pause": step.pause, "overlap": step.overlap}
        row = {"path": step.path, "body": body(step)} | {
            key: how for key, how in timing.items() if how
        }
        return row | ({} if step.method == "POST" else {"method": step.method})

    shaped = ("repeat", "warmup", "concurrency", "cold", "defeat_cache", "rate")
    is_plain = all(
        getattr(step, key) == getattr(Request, key) for step in scenario.requests for key in shaped
    )
    if is_plain and not (scenario.cold_start or scenario.slo):
        return {
            "scenario.jsonl": "".join(json.dumps(plain(step)) + "\n" for step in scenario.requests)
        }
    steps = [
        {
            "name": step.label.partition(" ")[2],
            "raw": {"path": step.path, "method": step.method, "body": body(step)},
            **{
                key: getattr(step, key)
                for key in ("repeat", "warmup", "concurrency", "cold", "rate", "overlap")
            },
            "pause": f"{step.pause:.4f}s",
            "prompt_cache": "defeat" if step.defeat_cache else "keep",
        }
        for step in scenario.requests
    ]
    top = {key: getattr(scenario, key) for key in ("synthetic", "metrics", "cold_start")}
    top["slo"] = {name: f"{limit:.4f}ms" for name, limit in scenario.slo.items()}
    text = json.dumps(top | {"steps": steps}, indent=1, ensure_ascii=False)
    return {"scenario.yaml": text.encode(errors="backslashreplace").decode() + "\n"}
