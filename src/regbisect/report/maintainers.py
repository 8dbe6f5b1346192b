"""What each project's maintainers ask for, in their own terms."""

from collections.abc import Mapping

from regbisect.domain.result import Result, Setup
from regbisect.domain.text import code, figure, listing
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Heading, Paragraph, Table
from regbisect.report.finding import leading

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
        by_side[key]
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
            else f"Good build: {old}. Bad build: {new}.",
        )
        note = (
            "These are `llama-bench`'s figures as measured through the server, on the"
            " scenario's requests."
        )
        blocks = _figures(sides, _LLAMA_BENCH, [old, new], note)
    elif result.server == "vllm":
        note = (
            "These are `vllm bench serve`'s figures as our client measured them, with geometric"
            " means."
        )
        blocks = _figures(sides, _VLLM_BENCH, [old, new], note)
    return [Heading("For the maintainers"), Bullets(items), *blocks] if items or blocks else []


def _figures(
    sides: list[Setup], titles: Mapping[str, str], names: list[str], note: str
) -> list[Block]:
    values = [
        side.values | ({"tpot": 1000 / speed} if (speed := side.values.get("decode_tps")) else {})
        for side in sides
    ]
    rows = [
        [title, *(figure(known[name]) for known in values)]
        for name, title in titles.items()
        if len(values) == 2 and all(name in known for known in values)
    ]
    return [Table(["Test", *names], rows, (1, 2)), Paragraph(note)] if rows else []
