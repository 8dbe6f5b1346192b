"""The commands that a manual shows."""

import re
import shlex
from pathlib import Path

import click

from regbisect.cli import main

_COMMAND = re.compile(r"(?m)^ *(?:\$ |- run: |git bisect run )?regbisect (\w[^|#>\n]*)")


def pages(tree):
    return [tree / "README.md", *tree.glob("docs/*.md"), *tree.glob("bisect/*.*")]


def commands_in(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    text = re.sub(r'"\$(@|\{\w+\[@\]\})"', "", text)
    return _COMMAND.findall(text)


def parse(command):
    """Raises a usage error as the program would, and runs nothing."""
    Path("DIR").mkdir(exist_ok=True)
    Path("report.zip").touch()
    name, *arguments = shlex.split(command)
    main.commands[name].make_context(name, arguments, click.Context(main))
