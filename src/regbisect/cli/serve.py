"""The command that runs one release for the user's own use."""

import time
from contextlib import ExitStack, suppress
from typing import Any

import click

from regbisect.cli import options
from regbisect.domain.spec import Spec
from regbisect.errors import LaunchFailed


@click.command()
@click.argument("versions", metavar="VERSION")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: the server's usual one.")
@options.named(
    "from image package repo build build-args binary server server-args model env timeout"
)
def serve(port: int | None, **chosen: Any) -> None:
    """Run a release on your own models, without installing it. Ctrl-C ends it.

    It has your settings, and `--env NAME=` takes one away. It listens on this machine alone.
    Your installation and your models stay as they are, so a model that you pull meanwhile is not
    kept.

    \b
    Examples:
      regbisect serve 0.9.0
      regbisect serve installed --env OLLAMA_NUM_PARALLEL=2
    """
    from regbisect.artifacts.sources import installation
    from regbisect.cli import terminal
    from regbisect.jobs.tools import single

    spec = Spec.of("run", **options.given(chosen))
    if port is None:
        port = installation.port(single.profile_for(spec))
    if port:
        single.require_free(port)
    with ExitStack() as stack:
        with terminal.progress() as progress:
            label, live = stack.enter_context(single.serving(spec, progress, port))
        click.echo(f"{label} is ready at {live.client.base_url}. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            while not (ending := live.process.ending()):
                time.sleep(0.2)
            raise LaunchFailed(f"The server {ending}.")
