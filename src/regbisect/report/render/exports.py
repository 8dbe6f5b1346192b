"""Results for other programs: JSON, CSV and Go's benchmark format."""

import csv
import io
import json
import re

from pydantic import TypeAdapter

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.domain.target import Target, short
from regbisect.domain.text import printable

_RESULT = TypeAdapter(Result)


def as_json(result: Result) -> str:
    text = json.dumps(_RESULT.dump_python(result, mode="json"))
    # JSON has no NaN or Infinity, so the text is read back with null in their place.
    data = json.loads(text, parse_constant=lambda name: None)
    return json.dumps(data, indent=1) + "\n"


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = _RESULT.json_schema(mode="serialization")
    return json.dumps(dialect | schema, indent=1) + "\n"


def as_csv(journal: Journal) -> str:
    """Writes a row for each value of each launch. `request` is empty for the launch as a whole."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["stage", "round", "target", "variant", "request", "metric", "value", "unit"])
    for launch in journal.of(Launch):
        target = journal.targets[launch.target]
        variant = target.variant or ""
        by_request = [(timing.request, timing.values) for timing in launch.outcome.timings]
        for request, values in [("", launch.outcome.values), *by_request]:
            for metric, value in values.items():
                names = [_inert(name) for name in (target.name, variant, request, metric)]
                unit = journal.workload(target.id).metric(metric).unit
                writer.writerow([launch.stage.kind, launch.round, *names, value, unit])
    return text.getvalue()


def as_benchstat(journal: Journal) -> str:
    """Writes the interleaved launches of the first comparison for `benchstat -col /target`."""
    directions = {}
    lines = []
    for launch in _finished_launches(journal):
        figures = []
        for name, value in launch.outcome.values.items():
            metric = journal.workload(launch.target).metric(name)
            unit = re.sub(r"\s", "_", printable(f"{metric.name}-{metric.unit}".strip("-")))
            directions[unit] = "higher" if metric.higher_is_better else "lower"
            figures.append(f"{value:.6g} {unit}")
        benchmark = _benchmark_name(journal.targets[launch.target])
        lines.append(f"{benchmark} 1 {' '.join(figures)}\n")
    header = [f"Unit {unit} better={direction}\n" for unit, direction in directions.items()]
    return "".join(header + lines)


def _finished_launches(journal: Journal) -> list[Launch]:
    plan = journal.plan
    launches: list[Launch] = []
    for group in plan.groups:
        for target in group:
            launches += journal.rounds(plan.stage, target).values()
    return [launch for launch in launches if not launch.outcome.failure]


def _benchmark_name(target: Target) -> str:
    name = "BenchmarkLaunch"
    if target.configuration.name:
        name += f"/variant={_word(target.configuration.name)}"
    name += f"/target={_word(short(target.revision.name))}"
    if target.copy:
        name += f"#{target.copy + 1}"
    return name


def _inert(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    cell = " ".join(printable(cell).split())
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _word(text: str) -> str:
    return re.sub(r"[^\w.+:,]", "_", text)
