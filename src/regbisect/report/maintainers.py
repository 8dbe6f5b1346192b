"""What each project's maintainers ask for, in their own terms."""

from collections.abc import Mapping

from regbisect.domain.result import Result
from regbisect.domain.text import code, figure, listing
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Heading, Paragraph, Table
from regbisect.report.focus import leading

_LLAMA_BENCH = {"prefill_tps": "pp, t/s", "decode_tps": "tg, t/s"}
_VLLM_BENCH = {
    "throughput": "Output token throughput (tok/s)",
    "goodput": "Request goodput (req/s)",
    "ttft": "TTFT (ms)",
    "ttft_p99": "P99 TTFT (ms)",
    "tpot": "TPOT (ms)",
    "itl": "ITL (ms)",
    "itl_p99": "P99 ITL (ms)",
    "latency": "E2EL (ms)",
}


def section(result: Result, logs: Mapping[str, str]) -> list[Block]:
    lead, blocks = leading(result), list[Block]()
    if not lead or lead.verdict != "worse" or result.server == "command":
        return []
    old, new = words.sides(result, lead)
    by_side = {(setup.target, setup.variant): setup for setup in result.setups}
    sides = [
        by_side[key].values | _compared(result, *key)
        for key in ((lead.baseline, lead.baseline_variant), (lead.target, lead.variant))
        if key in by_side
    ]
    items = [f"Both servers' logs are in the zip: {listing([*map(code, logs)][:2])}."] * (
        len(logs) > 1
    )
    if result.targets[lead.target].packages and result.source != "conda":
        items.append("The zip's `packages/` lists both environments.")
    if result.server == "llama.cpp":
        commit = (
            result.culprits[0].target
            if result.culprits
            and not result.culprits[0].settings
            and result.targets[lead.target].commit
            else None
        )
        items.insert(
            0,
            f"First bad commit: {code(commit)}"
            if commit
            else f"Good build: {old}. Bad build: {new}."
            if lead.baseline != lead.target
            else f"Both set-ups ran on build {words.name(result, lead.target)}.",
        )
        note = (
            "The names are `llama-bench`'s, which did not run. The figures are of the server, on"
            " the scenario's requests."
        )
        blocks = _figures(sides, _LLAMA_BENCH, [old, new], note)
    elif result.server == "vllm":
        note = (
            "The names are `vllm bench serve`'s, which did not run. The figures are our client's"
            " geometric means."
        )
        blocks = _figures(sides, _VLLM_BENCH, [old, new], note)
    return [Heading("For the maintainers"), Bullets(items), *blocks] if items or blocks else []


def _compared(result: Result, target: str, variant: str | None) -> dict[str, float]:
    """A target's values as the report's other tables give them."""
    return {
        row.metric: value
        for row in result.comparisons
        for side, value in (
            ((row.baseline, row.baseline_variant), row.baseline_value),
            ((row.target, row.variant), row.target_value),
        )
        if side == (target, variant) and value is not None
    }


def _figures(
    sides: list[dict[str, float]], titles: Mapping[str, str], names: list[str], note: str
) -> list[Block]:
    values = [
        side | ({"tpot": 1000 / speed} if (speed := side.get("decode_tps")) else {})
        for side in sides
    ]
    rows = [
        [title, *(figure(known[name]) for known in values)]
        for name, title in titles.items()
        if len(values) == 2 and all(name in known for known in values)
    ]
    return [Table(["Test", *names], rows, (1, 2)), Paragraph(note)] if rows else []
