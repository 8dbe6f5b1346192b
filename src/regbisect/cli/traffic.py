"""The commands that capture a user's requests, and show them."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from regbisect.cli import options
from regbisect.domain.spec import Spec
from regbisect.domain.text import count
from regbisect.errors import InputError, MachineError

if TYPE_CHECKING:
    from regbisect.scenario.recorder import Recorder


class _WithClient(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows `--` is the client, also where no FILE stands before it."""
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["client"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.command(cls=_WithClient)
@click.argument(
    "file", metavar="[FILE] [-- COMMAND...]", required=False, type=click.Path(dir_okay=False)
)
@click.option("--out", type=click.Path(dir_okay=False), metavar="FILE", help="The same as FILE.")
@click.option("--to", "upstream", metavar="URL", help="Your server; by default, the one that runs.")
@click.option("--port", type=click.IntRange(0, 65535), help="Ours (11435; with a COMMAND, any).")
@options.one_server
def record(
    file: str | None, out: str | None, upstream: str | None, port: int | None, **chosen: Any
) -> None:
    """Record your own requests as a scenario (recorded.jsonl), with their timing.

    With a COMMAND, it runs that against the recorder. Without, it records until Ctrl-C.
    --versions starts a server for it, so that you need none running.

    \b
    Examples:
      regbisect record chat.jsonl -- python app.py
      regbisect record chat.jsonl --versions 0.12.3 -- ollama run gemma3 "Name a river."
    """
    from regbisect.cli import terminal
    from regbisect.scenario import recorder as recorders

    path, client = Path(file or out or "recorded.jsonl"), click.get_current_context().meta["client"]
    if any(chosen.values()) and (upstream or not chosen["versions"]):
        raise click.UsageError("The options for a server go with --versions, and without --to.")
    recorders.check_new(path)
    status = 0
    with ExitStack() as stack:
        if chosen["versions"]:
            from regbisect.jobs.tools.single import serving

            with terminal.progress() as progress:
                spec = Spec.of("run", **options.given(chosen))
                _, live = stack.enter_context(serving(spec, progress))
                upstream = str(live.client.base_url)
        if port is None:
            port = 0 if client else 11435
        running = None if upstream else _running_server()
        tell = partial(click.echo, err=True)
        recorder = stack.enter_context(recorders.recording(path, upstream, port, tell, running))
        onward = recorder.upstream.netloc.decode()
        if client:
            tell(f"Requests go on to {onward}.")
            status = recorders.run_client(client, recorder.address)
        else:
            click.echo(
                f"Point your app at {recorder.address}; it goes on to {onward}. Ctrl-C ends.",
                err=True,
            )
            while True:
                time.sleep(0.2)
    _sum_up(recorder, str(path), status)
    if recorder.loss:
        cause = f"{path} is incomplete: {recorder.loss.strerror}."
        raise MachineError(cause, "Your app was served. Free some space, and record again.")
    if client and not recorder.ends:
        hint = (
            "A client must follow OLLAMA_HOST, OPENAI_BASE_URL or http_proxy. Else point it at"
            " us yourself, and record without a command."
        )
        raise MachineError(f"{client[0]} made no request that could be recorded.", hint)


def _running_server() -> str | None:
    """Ollama comes first even while it holds no model, since it loads one on request."""
    from regbisect.servers import own
    from regbisect.servers import profile as profiles

    servers = map(own.find, profiles.all_built_in())
    return next((server.url for server in servers if server), None)


def _sum_up(recorder: "Recorder", path: str, status: int) -> None:
    from regbisect import scenario
    from regbisect.cli.terminal import show
    from regbisect.report.render.document import Bullets
    from regbisect.report.text import diagnoses, remarks
    from regbisect.report.text.words import shell
    from regbisect.scenario import habits

    told = remarks.worded(recorder.remarks.all())
    if status:
        told.append(f"The command exited with status {status}, so some may be missing.")
    click.echo(f"Recorded {count(len(recorder.ends), 'request')}.")
    show([Bullets(told)])
    if recorder.ends:
        with suppress(InputError):  # The recording is safe, and `diagnose` tells what is wrong.
            suspicions = [
                one.suspicion for one in habits.of(scenario.load(path).requests, can_reload=True)
            ]
            show(diagnoses.without_a_launch(suspicions, path))
        line = shell(["regbisect", "investigate", "--scenario", path])
        click.echo(f"To find out whether they got slower, and why:\n  {line}")


@click.command()
@click.argument("names", metavar="[NAME|FILE]...", nargs=-1)
@click.option("--server", metavar="NAME|FILE", help="Show them as this server gets them (ollama).")
@click.option("--model", metavar="NAME|FILE", help="As for `run`.")
@click.option("--json", "as_json", is_flag=True, help="Print every request whole, as JSON Lines.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of YAML scenarios.")
def scenarios(
    names: tuple[str, ...], schema: bool, as_json: bool, server: str | None, model: str | None
) -> None:
    """List the built-in scenarios, or show the requests of the ones named as they will be sent."""
    if schema:
        from regbisect.scenario.schema import json_schema

        click.echo(json_schema(), nl=False)
    elif names:
        for name in names:
            _show_requests(name, server, model, as_json=as_json)
    else:
        _list_built_in()


def _show_requests(name: str, server: str | None, model: str | None, *, as_json: bool) -> None:
    from regbisect.cli.terminal import show
    from regbisect.jobs.planning.workloads import preview
    from regbisect.report.sections import requests
    from regbisect.report.text import diagnoses
    from regbisect.scenario import habits
    from regbisect.servers import profile as profiles
    from regbisect.servers.protocols import PROTOCOLS

    profile = profiles.load(server or profiles.DEFAULT)
    workload, protocol = preview(name, model, profile), PROTOCOLS[profile.protocol]
    if as_json:
        click.echo(requests.as_json(workload, protocol), nl=False)
    found = habits.of(workload.requests, can_reload=protocol.can_unload)
    warnings = diagnoses.without_a_launch([habit.suspicion for habit in found], name)
    show([*requests.listing(workload, protocol, bodies=not as_json), *warnings], stderr=as_json)


def _list_built_in() -> None:
    from regbisect import scenario
    from regbisect.cli.terminal import show
    from regbisect.report.render.document import Table

    surveyed = scenario.SURVEY.keys() - set(scenario.DEEP)
    rows = [
        [known.name, "yes" if known.name in surveyed else "", known.description]
        for known in map(scenario.load, scenario.built_in())
    ]
    show([Table(["Scenario", "In --survey", "What it sends"], rows)])
