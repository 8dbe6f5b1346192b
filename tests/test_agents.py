"""The ways in which an agent's traffic loses the prompt cache."""

import json
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.scenario import habits, prefixes
from regbisect.scenario.prose import prose
from tests.support import ailments
from tests.support.world import regbisect

SYSTEM = {"role": "system", "content": prose(300, 1, "system")}


def tool(name):
    return {"type": "function", "function": {"name": name, "description": prose(30, 1, name)}}


def session(change):
    """Four turns that grow. `change` gets each body and its number."""
    rows, history = [], []
    for turn in range(4):
        history += [{"role": "user", "content": prose(20, 1, f"ask {turn}")}]
        body = {"messages": [SYSTEM, *map(dict, history)], "tools": [tool("read"), tool("write")]}
        change(body, turn)
        rows.append(json.dumps({"path": "/v1/chat/completions", "body": body}))
        history += [{"role": "tool", "content": prose(200, 1, f"output {turn}")}]
    Path("agent.jsonl").write_text("\n".join(rows))
    return scenario.load("agent.jsonl").requests


def reordered(body, turn):
    body["tools"] = body["tools"][:: -1 if turn % 2 else 1]


def one_more(body, turn):
    body["tools"] += [tool("search")] * (turn > 1)


def uncached(body, turn):
    body["cache_prompt"] = False


def dropped(body, turn):
    del body["messages"][1 : 1 + 2 * (turn == 3)]


def cleared(body, turn):
    if turn == 3:
        body["messages"][2]["content"] = "[cleared]"


@pytest.mark.parametrize(
    ("change", "places", "words"),
    [
        (reordered, ["tools[0]"] * 3, 380),
        (one_more, ["tools[2]"], 540),
        (uncached, ["cache_prompt"] * 3, 390),
        (dropped, ["messages[1].content"], 240),
        (cleared, ["messages[2].content"], 240),
    ],
)
def test_each_way_is_told_with_its_place_and_its_cost(change, places, words):
    (habit,) = habits.missing_the_cache(session(change))
    breaks = habit.suspicion.breaks
    assert [one.place for one in breaks] == places
    assert habit.suspicion.seen["words"] == pytest.approx(words, rel=0.05)
    assert words < breaks[0].tokens < 2 * words
    assert not prefixes.partings(habit.without)
    said = regbisect("scenarios", "agent.jsonl", "--model", "synthetic").stdout
    assert f"at {places[0]} (about {breaks[0].tokens} tokens)" in said


def test_turns_that_only_grow_lose_nothing():
    assert not [*habits.missing_the_cache(session(lambda body, turn: None))]


@pytest.mark.parametrize(
    ("behaviour", "codes"),
    [({"per_word": 0.001}, []), ({"delay": 0.4, "timer": 0.4}, ["cache_lost"])],
)
def test_a_server_that_takes_as_long_for_a_steady_opening_has_lost_its_cache(behaviour, codes):
    bodies = [{"prompt": prose(400 + 10 * turn, 1, "steady")} for turn in range(4)]
    ran = regbisect("diagnose", *ailments.options(behaviour, bodies))
    assert [diagnosis["code"] for diagnosis in ran.result["diagnoses"]] == codes
