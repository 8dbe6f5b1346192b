"""Tells which of the files that `diagnose` is given are logs, and which is the scenario."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from regbisect import scenario
from regbisect.domain.text import listing
from regbisect.errors import InputError
from regbisect.servers import profile as profiles
from regbisect.servers import user_logs
from regbisect.servers.profile import Profile

_OF_SCENARIOS = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".har")


def sorted_out(names: Sequence[str], chosen: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that these files stand for."""
    candidates = [profiles.load(chosen["server"])] if chosen["server"] else profiles.all_built_in()
    logs = [Path(name).expanduser() for name in chosen["logs"]]
    scenarios = [chosen["scenario"]] if chosen["scenario"] else []
    for name in names:
        path = Path(name).expanduser()
        if name not in scenario.built_in() and _is_log(path, candidates):
            logs.append(path)
        else:
            scenarios.append(name)
    if len(scenarios) > 1 or len(logs) > 2:
        raise InputError(
            f"{listing(scenarios)} are no logs that regbisect knows."
            if len(scenarios) > 1
            else f"There are {len(logs)} logs.",
            "Give at most one scenario or recording, and two logs: the old one and then the new.",
        )
    servers = {_server(log, candidates) for log in logs}
    if len(servers) > 1:
        raise InputError(f"The logs are of {listing(sorted(servers))}.", "Give two of one server.")
    return {
        "scenario": scenarios[0] if scenarios else None,
        "logs": tuple(str(log.absolute()) for log in logs),
        "server": chosen["server"] or next(iter(servers), None),
    }


def _is_log(path: Path, candidates: Sequence[Profile]) -> bool:
    if path.suffix.lower() in _OF_SCENARIOS:  # A scenario may quote a log.
        return False
    if ".log" in path.name.lower():
        return True
    return path.is_file() and user_logs.server_of(path, candidates) is not None


def _server(log: Path, candidates: Sequence[Profile]) -> str:
    if profile := user_logs.server_of(log, candidates):
        return profile.name
    known = listing([one.title or one.name for one in candidates if one.logs_like], 9)
    raise InputError(
        f"{log} does not look like a log of {known.replace(' and ', ' or ') or 'this server'}.",
        "Give the server's own output, unpacked and from its start, such as that of"
        " `journalctl -u ollama --no-pager`.",
    )
