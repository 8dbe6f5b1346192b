"""A test server whose log and settings show what `diagnose` looks for."""

import json
from pathlib import Path

from tests.support.world import server_options, servers

FACTS = {
    "backend": {"pattern": r"loaded (\w+) backend"},
    "model loads": {"pattern": "loading the model", "take": "count"},
    "context size": {"pattern": r"CONTEXT=(\d+)", "set": "CONTEXT={}"},
    "parallel slots": {"pattern": r"SLOTS=(\d+)", "set": "SLOTS={}"},
    "threads": {"pattern": r"THREADS=(\d+)", "set": "THREADS={}"},
    "layers on the GPU": {"pattern": r"offloaded (\d+/\d+)", "set": "LAYERS={}"},
}


def options(behaviour, bodies, **profile):
    """Each body may carry `overlap`, which is moved beside it."""
    named = server_options(facts=FACTS, **profile)
    rows = []
    for body in map(dict, bodies):
        rows.append({"overlap": body.pop("overlap", False), "path": "/api/generate", "body": body})
    Path("requests.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [*servers(own=behaviour), *named]
