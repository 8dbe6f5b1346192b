"""Options and terminal output. Heavy imports wait until a command needs them."""

import click

from regbisect import __version__
from regbisect.cli import jobs, serve, stored, tools, traffic, watch
from regbisect.cli.failures import Guarded, require_address_space
from regbisect.domain.text import printable

_SECTIONS = {
    "Start here": (jobs.investigate, jobs.diagnose, serve.serve, tools.versions, traffic.record),
    "Step by step": (jobs.run, jobs.bisect, stored.explain, jobs.judge),
    "Keep it fast": (watch.watch,),
    "Results": (stored.resume, stored.report, stored.verify),
    "Tools": (traffic.scenarios, tools.doctor, tools.cache, tools.synthetic),
}


class _Main(Guarded):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{one.name:11}", one.get_short_help_str(200)) for one in commands]
                )


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="regbisect")
def main() -> None:
    """Find why an inference server got slower, and what to do about it.

    \b
    Examples:
      regbisect diagnose --live              what is wrong with your running server, in seconds
      regbisect investigate                  since which release, and what helps
      regbisect investigate --repo ./ollama  and which commit, lines and function
      regbisect diagnose chat.jsonl          why these requests are slow, in any version
    """
    from regbisect.jobs.storage import unloaded

    require_address_space()
    for model in unloaded.left_behind():
        text = (
            f"A job that was killed had unloaded {model}. Ollama loads it with your next request."
        )
        click.echo(f"Warning: {printable(text)}", err=True)


for commands in _SECTIONS.values():
    for command in commands:
        main.add_command(command)
