"""A script that replays a scenario with curl alone."""

import json
import re
import shlex
from dataclasses import replace

from regbisect.domain.journal import ServerInfo
from regbisect.domain.workload import Model, Store, Workload, loaded_for
from regbisect.servers.protocols import PROTOCOLS, as_sent

_SCRIPT = """\
#!/bin/sh
# Replays the scenario, one request at a time, and prints the seconds to the first and last byte.
# Run it against each version or set-up that report.md names:  sh reproduce.sh [URL]
# Start the server anew each time, since its prompt cache would hide a slowdown.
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
    return {"reproduce.sh": script} | bodies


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
        return [f"Start the server on the model {name}{f' (digest {digest})' * bool(digest)}."]
    if name.lower().endswith(".gguf"):
        return [
            f"Import the model (SHA-256 {digest}):",
            f"  echo FROM {name} > Modelfile && ollama create regbisect",
        ]
    if name.startswith(("/", ".", "~")):
        return [f"The model was made from the Modelfile {name}. Ask the reporter for it."]
    return [
        f"Serve the model {name}, whose weights have the digest {digest}.",
        "If the reporter made it with `ollama create`, ask for its Modelfile. If it is public:",
        f"  ollama pull {name}",
    ]
