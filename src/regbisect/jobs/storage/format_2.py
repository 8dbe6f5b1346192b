"""Reads format 2, which made up revisions and configurations for pins and smaller scenarios.

It also stored a workload for each configuration, and recorded blame on names.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from regbisect.domain.journal import Journal
from regbisect.domain.records import RECORD, Plan
from regbisect.domain.target import Configuration, Derivation, Revision, Target, TargetId, short
from regbisect.jobs.storage.format_3 import upgraded

Old = dict[str, Any]
_OWN_REQUESTS = r" ?requests-[0-9a-f]{6}$"


class Format2:
    def __init__(self, journal: Journal, lines: list[bytes]) -> None:
        self._journal = journal
        self._workloads: dict[str | None, int] = {}  # The keys are configurations' names.
        self._planned: list[str | None] = []
        # A blame's candidates were not all recorded, so those that we add must take unused ids.
        self._last_id = 0
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                if b'"revision"' in line:
                    self._last_id = max(self._last_id, json.loads(line)["id"])

    def add(self, old: Old) -> None:
        match old["type"]:
            case "explained":
                self._append(old | {"advises_patch": False})  # This format's advice had no patches.
            case "workload":
                self._add_workload(old)
            case "target":
                self._journal.append(self._target(old))
            case "line":
                self._append(old | {"phase": self._phase_of(old["revisions"])})
            case "blame":
                self._append(self._blame(old))
            case "revert":
                self._append(old | {"blame": self._blame(old["blame"])})
            case _:
                self._append(old)

    def _append(self, record: Old) -> None:
        self._journal.append(upgraded(record))

    def _add_workload(self, old: Old) -> None:
        """A search's settings had a copy of the workload of the configuration that they changed."""
        name, is_derived = old["configuration"]["name"], old["configuration"]["is_trial"]
        if is_derived and not re.search(_OWN_REQUESTS, name):
            bases = [base for base in self._planned if not base or name.startswith(f"{base} ")]
            self._workloads[name] = self._workloads[max(bases, key=lambda base: len(base or ""))]
        else:
            self._append(old | {"id": self._workload(name), "configuration": Configuration()})

    def _workload(self, name: str | None) -> int:
        return self._workloads.setdefault(name, max(self._workloads.values(), default=-1) + 1)

    def _target(self, old: Old) -> Target:
        target = RECORD.validate_python(old)
        assert isinstance(target, Target)
        name, derived = target.configuration.name, _derivation(old)
        target = replace(
            target,
            server=self._journal.start.server.name,
            workload=self._workload(name),
            derived=derived,
        )
        if derived == "requests":
            base = re.sub(_OWN_REQUESTS, "", str(name)) or None
            return replace(target, configuration=replace(target.configuration, name=base))
        if derived in ("pins", "held"):
            return self._on_its_own_revision(target)
        if not derived and name not in self._planned:
            self._planned.append(name)
        return target

    def _on_its_own_revision(self, target: Target) -> Target:
        """The made-up name began with that of the real one. A held release also pinned itself."""
        revisions = [known.revision for known in self._journal.targets.values()]
        real = [known for known in revisions if target.revision.name.startswith(f"{known.name}+")]
        revision = max(real, key=lambda known: len(known.name), default=target.revision)
        pins = target.pins
        if target.derived == "held":
            pins = dict(list(pins.items())[1:])
        return replace(target, revision=revision, pins=pins)

    def _phase_of(self, revisions: list[str]) -> str:
        if not self._journal.lines:
            return "search"
        new_end = self._journal.planned[-1].revision.name
        return "newest" if revisions[0] == new_end else "commits"

    def _blame(self, old: Old) -> Old:
        sides = old["sides"] or old["stage"]["between"]
        candidates = [self._candidate(name, sides[1]) for name in old["candidates"]]
        ends = self._journal.of(Plan)[old["plan"]].stage.phase
        return old | {"candidates": candidates, "ends": ends}

    def _candidate(self, name: str, like: int) -> int:
        blamed = self._journal.targets[TargetId(like)]
        wanted = replace(blamed, revision=Revision(blamed.revision.source, name, short(name)))
        for known in self._journal.targets.values():
            if known.is_same(wanted):
                return known.id
        self._last_id += 1
        self._journal.append(replace(wanted, id=TargetId(self._last_id)))
        return self._last_id


def _derivation(old: Old) -> Derivation | None:
    revision, configuration = old["revision"], old["configuration"]
    if configuration["is_trial"]:
        return "requests" if re.search(_OWN_REQUESTS, configuration["name"]) else "settings"
    if revision["is_resolved"]:
        return "held"
    if old["pins"]:
        return "pins"
    return "hunks" if revision["is_trial"] else None
