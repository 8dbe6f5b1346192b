"""The command that runs one release for the user's own use."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from regbisect.cli import options

if TYPE_CHECKING:
    from regbisect.jobs.tools.single import Serving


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
    from regbisect.cli import terminal
    from regbisect.domain.spec import Spec
    from regbisect.jobs.tools import single
    from regbisect.servers import profile as profiles

    spec = Spec.of("run", **options.given(chosen))
    if port is None:
        port = profiles.load(spec.launch.server or profiles.DEFAULT).usual_port
    if port:
        single.require_free(port)
    with ExitStack() as stack:
        with terminal.progress() as progress:
            serving = stack.enter_context(single.serving(spec, progress, port))
        click.echo(f"{serving.label} is ready at {serving.address}. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            _wait_for(serving)


def _wait_for(serving: "Serving") -> None:
    import time

    from regbisect.errors import LaunchFailed
    from regbisect.files import logs

    while not (ending := serving.running.ending()):
        time.sleep(0.2)
    raise LaunchFailed(logs.explain(f"The server {ending}.", logs.trim(serving.log)))
