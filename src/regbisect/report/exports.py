"""Results for other programs: JSON, CSV and Go's benchmark format."""

import csv
import io
import json
import re

from pydantic import TypeAdapter

from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.domain.target import short
from regbisect.domain.text import printable
from regbisect.journal import Journal


def as_json(result: Result) -> str:
    return json.dumps(json.loads(TypeAdapter(Result).dump_json(result)), indent=1) + "\n"


def json_schema() -> str:
    schema = TypeAdapter(Result).json_schema(mode="serialization")
    return (
        json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1)
        + "\n"
    )


def as_csv(journal: Journal) -> str:
    """One row for each value of each launch; `request` is empty for the launch as a whole."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["stage", "round", "target", "variant", "request", "metric", "value", "unit"])
    for launch in journal.of(Launch):
        outcome, arm = launch.outcome, launch.arm
        for request, values in [
            ("", outcome.values),
            *((each.request, each.values) for each in outcome.replies),
        ]:
            for metric, value in values.items():
                cells = map(_inert, (arm.target, arm.variant or "", request, metric))
                unit = journal.start.settings.metric(metric).unit
                writer.writerow(
                    [_inert(launch.stage.partition(" ")[0]), launch.round, *cells, value, unit]
                )
    return text.getvalue()


def as_benchstat(journal: Journal) -> str:
    """The interleaved launches of the first comparison. Read it with `benchstat -col /target`."""
    settings, stage = journal.start.settings, journal.plan.stage
    launches = [
        each for each in journal.of(Launch) if each.stage == stage and not each.outcome.failure
    ]
    order = [arm for group in journal.plan.groups for arm in group]
    units, lines = {}, []
    for launch in sorted(launches, key=lambda each: order.index(each.arm)):
        arm, figures = launch.arm, []
        for metric in map(settings.metric, launch.outcome.values):
            unit = re.sub(r"\s", "_", printable(f"{metric.name}-{metric.unit}".strip("-")))
            units[unit] = "higher" if metric.higher_is_better else "lower"
            figures.append(f"{launch.outcome.values[metric.name]:.6g} {unit}")
        target = _word(short(arm.target)) + (f"#{arm.copy + 1}" if arm.copy else "")
        variant = f"/variant={_word(arm.variant)}" if arm.variant else ""
        lines.append(f"BenchmarkLaunch{variant}/target={target} 1 {' '.join(figures)}\n")
    return "".join([*(f"Unit {unit} better={way}\n" for unit, way in units.items()), *lines])


def _inert(cell: str) -> str:
    """A spreadsheet would take these for formulas."""
    cell = " ".join(printable(cell).split())
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _word(text: str) -> str:
    return re.sub(r"[^\w.+:,]", "_", text)
