"""Reads format 3. The older formats are brought to this one first, and pass through here too."""

from typing import Any

from regbisect.domain.journal import FORMAT, Journal
from regbisect.domain.records import RECORD, Record
from regbisect.domain.secrets import has_mask
from regbisect.files.journal_lines import Decoder

Old = dict[str, Any]


class Format3:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._decoder = Decoder()

    def add(self, old: Old) -> None:
        self._journal.append(upgraded(self._decoder.with_texts(old)))


def upgraded(old: Old) -> Record:
    match old["type"]:
        case "start":
            # The rules by which a file becomes a scenario have changed since.
            old = old | {"format": FORMAT, "checks_scenario": False}
            old["earlier"] = old.get("earlier") and _concluded(old["earlier"])
        case "note":
            old = old | {"message": _message(old["caveat"])}
        case "workload" if old["scenario"]:
            old = old | {"scenario": _with_remark_on_masks(old["scenario"])}
    return RECORD.validate_python(old)


def _concluded(run: Old) -> Old:
    """A bisection followed the leading step of this run."""
    step = next(iter(run["steps"]), None)
    if not step:
        return run
    return run | {
        "conclusion": {"outcome": step["verdict"], "reason": "change", "comparison": step}
    }


def _message(caveat: Old) -> Old:
    """A warning of format 1 was stored as its words, also once its job had been resumed."""
    if "message" not in caveat:
        return caveat
    return {"code": caveat["code"], "sentence": caveat["message"], "about": caveat.get("target")}


def _with_remark_on_masks(scenario: Old) -> Old:
    """A zip of format 1 or 2 did not say that it masks a part of its requests."""
    remarks = scenario.get("remarks", [])
    is_told = any(remark["kind"] == "masked" for remark in remarks)
    is_masked = any(has_mask(request["body"]) for request in scenario["requests"])
    if is_told or not is_masked:
        return scenario
    return scenario | {"remarks": [*remarks, {"kind": "masked"}]}
