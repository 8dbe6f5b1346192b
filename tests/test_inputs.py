"""What users type, paste and record is read as they meant it, or refused with the next step."""

from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.artifacts.cache import parse_size
from regbisect.artifacts.sources import versions
from regbisect.domain import typed_in
from regbisect.errors import InputError
from tests.support.world import regbisect


@pytest.mark.parametrize(
    ("typed", "choice"), [("0.9", "0.9% or 90%"), ("1", "1% or 100%"), (".5", "0.5% or 50%")]
)
def test_a_margin_that_may_be_a_share_or_a_percentage_is_refused(typed, choice):
    assert choice in regbisect("run", "--margin", typed, status=2).stderr


def test_a_margin_beside_the_ambiguous_ones_is_read():
    margins = [typed_in.share(typed) for typed in ("0.49", "1%", "0.5%", "1.5")]
    assert margins == [0.49, 0.01, 0.005, 0.015]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("500ms", 0.5), ("1m30s", 90), ("1h", 3600), ("1m30", 90), ("2 min", 120)],
        *[("1.s", 1), (".5S", 0.5), ("1s500ms", 1.5)],
    ],
)
def test_options_and_scenarios_read_the_same_times(typed, meant):
    Path("s.yaml").write_text(f"slo: {{ttft: {typed}}}\nsteps: [{{chat: Hi, pause: {typed}}}]")
    read = scenario.load("s.yaml")
    assert typed_in.seconds(typed) == read.requests[0].pause == read.slo["ttft"] / 1000 == meant


@pytest.mark.parametrize("typed", ["500", "5ms3", "-1s", "1,5s", "soon"])
def test_a_scenario_refuses_a_time_that_is_unclear(typed):
    Path("s.yaml").write_text(f"steps: [{{chat: Hi, pause: '{typed}'}}]")
    with pytest.raises(InputError, match="not a time"):
        scenario.load("s.yaml")


def test_a_size_is_binary_only_where_its_unit_says_so():
    sizes = {"1GiB": 2**30, "1.5 ki": 1536, "20G": 20 * 10**9, "500m": 500 * 10**6, "7": 7}
    assert {typed: parse_size(typed) for typed in sizes} == sizes
    with pytest.raises(InputError, match="not a size"):
        parse_size("1,5GB")


def test_three_dots_are_no_range_but_may_be_part_of_a_path():
    said = regbisect("run", "--versions", "0.9...0.12", "--from", "release", status=2).stderr
    assert "Write 0.9..0.12." in said
    assert versions.parse("./a...b") == (versions.Span("./a...b", "./a...b"),)
