"""Results for other programs: JSON, CSV and Go's benchmark format."""

import csv
import io
import json
import re

from pydantic import TypeAdapter

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.domain.target import short
from regbisect.domain.text import printable

_RESULT = TypeAdapter(Result)


def as_json(result: Result) -> str:
    return (
        json.dumps(
            json.loads(
                json.dumps(_RESULT.dump_python(result, mode="json")),
                parse_constant=lambda name: None,
            ),
            indent=1,
        )
        + "\n"
    )


def json_schema() -> str:
    schema = _RESULT.json_schema(mode="serialization")
    return (
        json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1)
        + "\n"
    )


def as_csv(journal: Journal) -> str:
    """One row for each value of each launch; `request` is empty for the launch as a whole."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["stage", "round", "target", "variant", "request", "metric", "value", "unit"])
    for launch in journal.of(Launch):
        outcome, target = launch.outcome, journal.targets[launch.target]
        names = target.revision.name, target.configuration.name or ""
        singles = ((timing.request, timing.values) for timing in outcome.timings)
        for request, values in [("", outcome.values), *singles]:
            for metric, value in values.items():
                cells = map(_inert, (*names, request, metric))
                unit = journal.workload(target.id).metric(metric).unit
                writer.writerow([launch.stage.kind, launch.round, *cells, value, unit])
    return text.getvalue()


def as_benchstat(journal: Journal) -> str:
    """The interleaved launches of the first comparison. Read it with `benchstat -col /target`."""
    plan, units, lines = journal.plan, {}, []
    rounds = (journal.rounds(plan.stage, target) for group in plan.groups for target in group)
    for launch in (
        launch for own in rounds for launch in own.values() if not launch.outcome.failure
    ):
        target, outcome = journal.targets[launch.target], launch.outcome
        figures = []
        for metric in map(journal.workload(target.id).metric, outcome.values):
            unit = re.sub(r"\s", "_", printable(f"{metric.name}-{metric.unit}".strip("-")))
            units[unit] = "higher" if metric.higher_is_better else "lower"
            figures.append(f"{outcome.values[metric.name]:.6g} {unit}")
        name = _word(short(target.revision.name)) + (f"#{target.copy + 1}" if target.copy else "")
        variant = f"/variant={_word(setup)}" if (setup := target.configuration.name) else ""
        lines.append(f"BenchmarkLaunch{variant}/target={name} 1 {' '.join(figures)}\n")
    return "".join([*(f"Unit {unit} better={way}\n" for unit, way in units.items()), *lines])


def _inert(cell: str) -> str:
    """A spreadsheet would take these for formulas."""
    cell = " ".join(printable(cell).split())
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _word(text: str) -> str:
    return re.sub(r"[^\w.+:,]", "_", text)
