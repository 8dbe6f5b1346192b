"""Reads format 1, which knew targets and stages by name, and kept verdicts in result.json."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.options import OPTIONS
from regbisect.domain.records import Blame, End
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration, Revision, Target, TargetId
from regbisect.jobs.planning import configurations
from regbisect.jobs.storage.format_3 import upgraded
from regbisect.servers.protocols import PROTOCOLS

Old = dict[str, Any]
_CONFIGURATION = TypeAdapter(Configuration)
_REVISION = TypeAdapter(Revision)
_STAGE = TypeAdapter(Stage)


class Format1:
    def __init__(self, journal: Journal, lines: list[bytes]) -> None:
        self._journal = journal
        self._revisions: dict[str, Revision] = {}
        self._stages: dict[str, Stage] = {}
        self._focus: Old = {}
        self._workloads: dict[str | None, int] = {}  # Each configuration had its own.
        # Targets were planned before their variants were written, so those are read first.
        self._variants: dict[str | None, Old] = {}
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                variant = json.loads(line)["variant"] if b'"choices"' in line else {}
                self._variants[" ".join(variant.pop("choices")) or None] = variant

    def add(self, old: Old) -> None:
        match old["type"]:
            case "start":
                self._append(old | self._start(old))
            case "target":
                known = old | {"source": self._journal.start.source}
                self._revisions[old["name"]] = _REVISION.validate_python(known)
                if self._stages:
                    self._id(old["name"])
            case "plan":
                groups = [[self._id(**arm) for arm in group] for group in old["groups"]]
                ends = Stage("ends", "ends", tuple(groups[0]))
                self._stages[old["stage"]] = (
                    Stage("versions", "run") if old["stage"] == "run" else ends
                )
                self._append(old | {"stage": self._stage(old["stage"]), "groups": groups})
                for name in self._revisions:
                    self._id(name)
            case "focus":
                self._focus = old
            case _:
                self._append(old | self._changes(old))

    def keep_verdicts(self, stored: bytes) -> None:
        """Keeps the stored verdicts, unless the job went on after they were written."""
        with suppress(ValueError, LookupError, TypeError):
            result, journal = json.loads(stored), self._journal
            launches, complete = len(journal.of(Launch)), bool(journal.of(End))
            if (result["launches"], result["complete"]) != (launches, complete):
                return
            result = json.loads(json.dumps(result | {"earlier": None}), object_hook=self._with_ids)
            proved = (culprit for culprit in result["culprits"] if culprit["revert"])
            reverts = {culprit["comparison"]["target_id"]: culprit["revert"] for culprit in proved}
            self._append(result | {"type": "compared", "phase": journal.plan.stage.phase})
            self._append(result | {"type": "searched", "phase": "search"})
            self._append({"type": "proved", "phase": "proof", "reverts": reverts})

    def _start(self, old: Old) -> Old:
        options, protocol = old["settings"], PROTOCOLS[old["protocol"]]
        listed = (text.partition("=") for text in options["vary"])
        vary = {
            name.strip(): tuple(map(str.strip, values.split(","))) for name, _, values in listed
        }
        chosen = {} if old["source"] in ("git", "local") else {"source": old["source"]}
        known = {name: value for name, value in options.items() if name in OPTIONS}
        spec = Spec.of(options["kind"], **known | chosen | {"vary": vary})
        self._expanded = configurations.expand(spec.sweep, Path(old["directory"]))
        name = "command" if options["command"] else old["server"]
        server = old | {"name": name, "store": protocol.store or "file", "port": protocol.port}
        return {"spec": asdict(spec), "server": server}

    def _changes(self, old: Old) -> Old:
        match old["type"]:
            case "workload":
                scenario, spec = old["scenario"], self._journal.start.spec
                configuration = self._configuration(" ".join(old["variant"]["choices"]) or None)
                return {
                    "id": self._workload(configuration),
                    "configuration": Configuration(),
                    "scenario": scenario and scenario | {"requests": scenario["steps"]},
                    "higher_is_better": spec.launch.higher_is_better,
                }
            case "launch":
                outcome = old["outcome"] | {"timings": old["outcome"]["replies"]}
                stage = self._stage(old["stage"])
                return {"target": self._id(**old["arm"]), "stage": stage, "outcome": outcome}
            case "obtained" | "dropped":
                return {
                    "target": self._id(**old["arm"]) if "arm" in old else self._id(old["target"])
                }
            case "blame":
                candidates = [self._id(name) for name in old["candidates"]]
                stage = self._stage(old["stage"])
                return self._focus | {"type": "blame", "stage": stage, "candidates": candidates}
            case "revert":
                between = tuple(self._id(**arm) for arm in old["arms"])
                stage = self._stages[old["stage"]] = Stage("proof", "revert", between)
                blames = {blame.candidates: blame for blame in self._journal.of(Blame)}
                return {"stage": stage, "blame": blames[(self._id(old["culprit"]),)]}
        return {"phase": "search", "revisions": old.get("targets"), "caveat": old}

    def _append(self, record: Old) -> None:
        self._journal.append(upgraded(record))

    def _id(self, target: str, variant: str | None = None, copy: int = 0) -> TargetId:
        revision = self._revisions.get(target) or Revision(
            self._journal.start.source, target, target
        )
        configuration = self._configuration(variant)
        server, workload = self._journal.start.server.name, self._workload(configuration)
        return self._journal.identify(
            Target(TargetId(0), revision, configuration, {}, copy, server, workload)
        )

    def _workload(self, configuration: Configuration) -> int:
        return self._workloads.setdefault(configuration.name, len(self._workloads))

    def _configuration(self, name: str | None) -> Configuration:
        expanded = {configuration.name: configuration for configuration in self._expanded}
        base = expanded.get(name, Configuration(name) if name else self._expanded[0])
        return _CONFIGURATION.validate_python(vars(base) | self._variants.get(base.name, {}))

    def _stage(self, text: str) -> Stage:
        """A stage's text was `KIND OLD NEW`, where a name may hold spaces."""
        if text not in self._stages:
            kind, _, names = text.partition(" ")
            splits = ((old, names.removeprefix(f"{old} ")) for old in self._revisions)
            pair = next((pair for pair in splits if " ".join(pair) == names), ())
            stage = {"phase": "search", "kind": kind, "between": [*map(self._id, pair)]}
            self._stages[text] = _STAGE.validate_python(stage)
        return self._stages[text]

    def _with_ids(self, row: Old) -> Old:
        if "verdict" not in row:
            return row
        old, new = (row["baseline"], row["baseline_variant"]), (row["target"], row["variant"])
        return row | {"baseline_id": self._id(*old), "target_id": self._id(*new, int(old == new))}
