"""A copy of a journal that may leave the machine."""

import json
from dataclasses import replace
from typing import Any

from regbisect.domain.records import Record
from regbisect.domain.secrets import REMOVED, is_secret_name
from regbisect.domain.workload import Workload
from regbisect.journal import Journal, encode
from regbisect.report.privacy import Scrubber

# Our own vocabulary, which a user's name may happen to match, and what is no text at all.
_KEPT = {
    *("type", "kind", "timed_out", "verdict", "metric", "primary", "source", "protocol", "role"),
    *("images", "timeline", "values", "server_ms"),
}


def shareable(journal: Journal, scrubber: Scrubber) -> Journal:
    records = journal.records if scrubber.keeps_prompts else map(_without_prompts, journal.records)
    scrubbed = (_scrubbed(json.loads(encode(record)), "", scrubber) for record in records)
    lines = "".join(json.dumps(each) + "\n" for each in scrubbed)
    return Journal.parse(lines.encode(), "the shared journal")


def _without_prompts(record: Record) -> Record:
    if not (isinstance(record, Workload) and record.scenario and not record.scenario.builtin):
        return record
    steps = (replace(each, body={"stream": not each.is_buffered}) for each in record.scenario.steps)
    return replace(record, scenario=replace(record.scenario, steps=tuple(steps), description=""))


def _scrubbed(value: Any, key: str, scrubber: Scrubber) -> Any:
    if key in _KEPT:
        return value
    if isinstance(value, dict):
        return {
            scrubber.text(name) if key == "targets" else name: _scrubbed(each, name, scrubber)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_scrubbed(each, key, scrubber) for each in value]
    if not isinstance(value, str):
        return value
    if key in ("failure", "reason"):
        return scrubber.log(value).rstrip()
    return REMOVED if is_secret_name(key) else scrubber.text(value)
