"""The command line's manners, and the commands that the docs show."""

import os
import re
import subprocess
import sys

import pytest

from regbisect import __version__
from regbisect.domain import typed_in
from tests.conftest import ROOT
from tests.support import manual
from tests.support.world import REGBISECT, posix, regbisect, server_options, servers


def test_help_imports_nothing_heavy_and_gives_examples():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *REGBISECT[1:], "run", "--help"],
        capture_output=True,
        text=True,
    )
    assert "Examples:" in ran.stdout
    assert not re.search(r"\b(numpy|httpx|pydantic|rich|psutil)\b", ran.stderr)
    assert __version__ in regbisect("--version").stdout


def test_shell_completion():
    asked = {
        "_REGBISECT_COMPLETE": "bash_complete",
        "COMP_WORDS": "regbisect run --ver",
        "COMP_CWORD": "2",
    }
    code = "from regbisect.cli import main; main(prog_name='regbisect')"
    assert "--versions" in subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | asked, text=True
    )


@posix
@pytest.mark.parametrize("no_colour", ["", "1"])
@pytest.mark.slow
def test_a_terminal_gets_live_progress_and_honours_no_color(no_colour, monkeypatch):
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    command = [*REGBISECT, "run", *servers(a={}, b={"delay": 0.2}), *server_options()]
    code = f"import pty; pty.spawn({command!r})"
    shown = subprocess.check_output([sys.executable, "-c", code], stdin=subprocess.DEVNULL).decode()
    assert "\x1b[2K" in shown and "Launching" in shown
    assert bool(re.search(r"\x1b\[(1;)?3\dm", shown)) != bool(no_colour)


def test_times_and_margins():
    assert [*map(typed_in.seconds, ["90", "20m", "1h 30min", "0.5s"])] == [90, 1200, 5400, 0.5]
    assert [*map(typed_in.share, ["5%", "5", "0.05", "0.5%"])] == [0.05, 0.05, 0.05, 0.005]


def test_a_bug_is_exit_70(monkeypatch):
    monkeypatch.setattr("regbisect.scenario.built_in", lambda: 1 / 0)
    assert "This is a bug" in regbisect("scenarios", status=70).stderr


@pytest.mark.parametrize("doc", manual.pages(ROOT), ids=lambda doc: doc.name)
def test_documented_commands_parse_and_links_lead_somewhere(doc):
    for command in manual.commands_in(doc):
        manual.parse(command)
    text = doc.read_text("utf-8")
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        page = doc.parent / link if link else doc
        assert page.exists()
        assert not anchor or anchor in anchors(page), f"{link}#{anchor}"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
