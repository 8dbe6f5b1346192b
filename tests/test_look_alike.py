"""A private report holds generated requests in the shape of the user's, and says if they serve."""

import base64
import io
import json
import os
import zipfile
from pathlib import Path

from PIL import Image

from regbisect.domain.workload import Request
from regbisect.scenario import look_alike
from tests.support.world import posix, regbisect, server_options, servers, shared_text

SYSTEM = "You advise Zanzibar Holdings.\nNever name the merger. " * 5


def chat(question, **more):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    return Request("1", "/api/chat", {"messages": messages, **more})


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def test_it_keeps_routes_roles_lengths_shared_openings_and_options():
    options = {"num_ctx": 8192, "temperature": 0.3}
    own = [
        chat("What is the price today?", options=options),
        chat("What is the plan?", think=False),
    ]
    first, second = look_alike.of(own)
    assert (first.path, first.body["options"], second.body["think"]) == (
        "/api/chat",
        options,
        False,
    )
    assert [message["role"] for message in first.body["messages"]] == ["system", "user"]
    assert [*map(len, contents(first))] == [*map(len, contents(own[0]))]
    assert contents(first)[0] == contents(second)[0] and contents(first)[0].count("\n") == 5
    assert len(os.path.commonprefix([contents(first)[1], contents(second)[1]])) >= 13  # noqa: RUF071
    assert contents(first)[1][:17] != contents(second)[1]


def test_it_tells_nothing_of_a_text_but_its_length_and_lines():
    same_shape = [chat("Sell all of it.\nNow"), chat("a b c d e f g h\nijk")]
    first, second = (look_alike.of([request]) for request in same_shape)
    assert first == second


def test_a_schema_stays_one_and_loses_its_names():
    schema = {
        "type": "object",
        "properties": {"salary": {"$ref": "#/$defs/Payroll"}},
        "required": ["salary"],
        "$defs": {"Payroll": {"type": "integer", "enum": [31337]}},
    }
    (request,) = look_alike.of([chat("Go", format=schema)])
    shared = request.body["format"]
    (name,), (definition,) = shared["properties"], shared["$defs"]
    assert shared["required"] == [name] and shared["$defs"][definition]["type"] == "integer"
    assert shared["properties"][name]["$ref"] == f"#/$defs/{definition}"
    assert not [word for word in ("salary", "Payroll", "31337") if word in str(shared)]


def test_a_picture_keeps_only_its_size():
    file = io.BytesIO()
    Image.effect_noise((30, 20), 50).save(file, "JPEG")
    body = {"prompt": "Look", "images": [base64.b64encode(file.getvalue()).decode()]}
    (request,) = look_alike.of([Request("1", "/api/generate", body)])
    picture = Image.open(io.BytesIO(base64.b64decode(request.body["images"][0])))
    assert picture.size == (30, 20) and len(picture.getcolors()) == 1


def run(new, prompt):
    options = [*servers(a={"delay": 0.01}, b={"delay": 0.01} | new), *server_options()]
    Path("requests.jsonl").write_text(json.dumps({"prompt": prompt}))
    return regbisect("run", *options, "--metric", "ttft")


@posix
def test_a_private_report_is_checked_with_fresh_launches_and_can_be_verified():
    ran = run({"delay": 0.1}, "The Zanzibar merger")
    assert ran.result["look_alike"]["answer"] == "reproduced"
    assert "Zanzibar" not in shared_text(ran.folder) and "--with-prompts" in ran.stdout
    with zipfile.ZipFile(ran.folder / "report.zip") as archive:
        shared = json.loads(archive.read("scenario.jsonl").splitlines()[-1])["body"]["prompt"]
    checking = [launch for launch in ran.launches if launch.stage.phase == "look-alike"]
    assert checking and all(shared in (ran.folder / one.log).read_text() for one in checking)
    reply = regbisect("verify", ran.folder / "report.zip", "--trust")
    assert reply.result["verified"] == "reproduced" and "on the zip's look-alike" in reply.stdout
    assert "look-alike was not measured" not in (reply.folder / "report.md").read_text("utf-8")
    shown = regbisect("report", ran.folder / "report.zip").stdout
    assert "regbisect verify" in shown and "gh issue" not in shown


@posix
def test_a_look_alike_that_lacks_the_slowdown_is_said_to_and_refutes_nothing():
    ran = run({"slow_when": "Zanzibar"}, "The Zanzibar merger")
    assert ran.result["look_alike"]["answer"] == "not_reproduced"
    assert "DOES NOT SHOW" in (ran.folder / "report.md").read_text("utf-8")
    reply = regbisect("verify", ran.folder / "report.zip", "--trust", "--env", "VK_DRIVER_FILES=x")
    assert reply.result["verified"] == "inconclusive" and "cannot refute" in reply.stdout


def has_scenario(folder):
    with zipfile.ZipFile(folder / "report.zip") as archive:
        return "scenario.jsonl" in archive.namelist()


@posix
def test_the_choice_of_what_is_shared_stays_with_the_folder():
    folder = run({"delay": 0.1}, "The Zanzibar merger").folder
    assert has_scenario(folder)
    regbisect("report", "--with-prompts")
    regbisect("resume")
    assert "Zanzibar" in shared_text(folder)
    regbisect("report", "--no-prompts")
    regbisect("resume")
    assert "Zanzibar" not in shared_text(folder) and not has_scenario(folder)
