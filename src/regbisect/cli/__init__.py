"""Options and terminal output. Heavy imports wait until a command needs them."""

import click

from regbisect import __version__
from regbisect.cli import jobs, tools, traffic
from regbisect.cli.failures import Guarded


@click.group(cls=Guarded, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="regbisect")
def main() -> None:
    """Find the release and the commit behind a slowdown in an inference server.

    \b
    Examples:
      regbisect run --versions 0.9.1..0.9.5   which release, and by how much
      regbisect bisect --repo ./ollama        which commit, after that run
    """


for command in (*jobs.COMMANDS, *traffic.COMMANDS, *tools.COMMANDS):
    main.add_command(command)
