"""Writes a script that replays a scenario with curl alone."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from regbisect.domain.records import ServerInfo
from regbisect.domain.routes import Body
from regbisect.domain.workload import Model, Request, Store, Workload, loaded_for
from regbisect.report.text.words import built_in_profile
from regbisect.servers.protocols import PROTOCOLS, ServerProtocol, as_sent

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


class _Call(NamedTuple):
    name: str
    times: int
    path: str
    body: Body


def memory_command(server: ServerInfo, metric: str) -> str:
    """Returns a command that prints the metric's memory, or "" if it is no metric of memory."""
    if metric.startswith("vram"):
        return "nvidia-smi --query-gpu=memory.used --format=csv,noheader"
    if not metric.startswith("rss"):
        return ""
    profile = built_in_profile(server.name)
    program = profile.binary if profile and profile.binary else "NAME_OF_THE_SERVER"
    total = f'/{program}/ {{ kb += $1 }} END {{ print kb / 1000, "MB" }}'
    return f"ps -A -o rss= -o comm= | awk '{total}'"


def files(server: ServerInfo, workload: Workload, metric: str) -> dict[str, str]:
    model = workload.model
    if not (workload.scenario and model and server.protocol in PROTOCOLS):
        return {}
    # The script's comments tell the reader to import a GGUF file under this name.
    alias = "regbisect" if model.name.lower().endswith(".gguf") else model.name
    comments = []
    for needed in (model, *workload.others):
        comments += [f"# {line}" for line in _how_to_get(needed, server.store)]
    memory = memory_command(server, metric)
    commands = []
    bodies = {}
    for call in _calls(PROTOCOLS[server.protocol], workload.requests, alias):
        path = shlex.quote("/" + call.path.lstrip("/"))
        commands.append(f"send {call.times:d} {call.name} {path}")
        if memory:
            commands.append(memory)
        bodies[f"requests/{call.name}.json"] = json.dumps(call.body)
    script = _SCRIPT.format(model="\n".join(comments), port=server.port, calls="\n".join(commands))
    return {"reproduce.sh": script} | bodies


def _calls(protocol: ServerProtocol, requests: Sequence[Request], model: str) -> list[_Call]:
    calls = []
    first = loaded_for(requests)
    load = protocol.load_request(first, first.model or model) if first else None
    if load:
        path, body = load
        calls.append(_Call("load", 1, path, body))
    for number, request in enumerate(requests, 1):
        if request.expired and protocol.can_unload:
            unload = {"model": request.model or model, "keep_alive": 0}
            calls.append(_Call(f"{number:03}-unload", 1, "/api/generate", unload))
        if request.method == "POST":
            unchanged = replace(request, defeat_cache=False)
            path, body = as_sent(protocol, unchanged, request.model or model, 0)
            calls.append(_Call(f"{number:03}", request.warmup + request.repeat, path, body))
    return calls


def _shell_safe(text: str) -> str:
    """A name from someone else's journal must not break out of the script's comment."""
    return re.sub(r"[^\w.:/~-]", "_", text)


def _how_to_get(model: Model, store: Store) -> list[str]:
    name = _shell_safe(model.name)
    digest = _shell_safe(model.digest)
    if model.synthetic:
        if store == "ollama":
            serve = "OLLAMA_MODELS=$PWD/store ollama serve"
        else:
            serve = "give the server store/model.gguf"
        return [
            "The model is generated; it needs no download:",
            f"  regbisect synthetic store --model {name}",
            f"  {serve}",
        ]
    if store != "ollama":
        note = f" (digest {digest})" if digest else ""
        return [f"Start the server on the model {name}{note}."]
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
