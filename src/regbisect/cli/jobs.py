"""The commands that begin a job of their own."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from regbisect.cli import options
from regbisect.cli.failures import ABORT
from regbisect.domain.metrics import ANSWERS
from regbisect.domain.options import OPTIONS
from regbisect.domain.spec import Spec

_ENDS: tuple[list[str], ...] = (
    [],
    ["good", "bad"],
    ["versions"],
    ["since"],
    ["since", "bad"],
    ["since", "versions"],
)
_OF_A_LAUNCH = (
    *("versions", "since", "repo", "scenario", "logs", "survey", "env", "server_args", "configs"),
    *("vary", "unload", "cluster"),
)


def _begin(spec: Spec, out: str | None, *, as_json: bool) -> None:
    from regbisect.cli.results import see_through
    from regbisect.jobs.beginning import begin

    see_through(lambda progress: begin(spec, progress, options.path(out)), as_json=as_json)


def _ends(chosen: dict[str, Any]) -> list[str]:
    ends = [name for name in ("good", "since", "bad", "versions") if chosen[name]]
    if ends not in _ENDS:
        raise click.UsageError(
            "Give both --good and --bad, or --versions OLD..NEW, or --since, or none."
        )
    return ends


@click.command()
@options.named("good bad no-build no-revert-proof path dependency")
@options.job
def investigate(out: str | None, as_json: bool, **chosen: Any) -> None:
    """Find what got slower, since which release, and what to do about it.

    It measures whether a newer release or a setting brings the speed back, and ranks the commits
    that may have done it. With --repo it builds those. By default it compares the installed
    release with the one that it replaced, or else with the one of six months earlier, on your
    newest model and several kinds of work.

    \b
    Examples:
      regbisect investigate
      regbisect investigate --since 2026-03-01 --scenario chat.jsonl
      regbisect investigate --versions 0.9..installed --repo ./ollama
    """
    from regbisect.artifacts.sources.versions import RECENT

    default = {} if _ends(chosen) else {"since": RECENT}
    given = default | options.given(chosen, repo_beside_source=True)
    names_its_work = bool(given.keys() & {"scenario", "command", "request"})
    names_its_work = names_its_work or given.get("metrics") == (ANSWERS,)
    given["survey"] = not (names_its_work or "scenario" in given.get("vary", ()))
    _begin(Spec.of("investigate", **given), out, as_json=as_json)


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@options.job
@options.named("live log history survey")
def diagnose(files: tuple[str, ...], out: str | None, as_json: bool, **chosen: Any) -> None:
    """Find why it is slow now, with no second version, and measure the remedy.

    A FILE is a scenario, a recording or a server's log. Two logs are the old and the new, and for
    logs alone nothing is launched. By default it looks at your running server first, and then
    launches a copy of it.

    \b
    Examples:
      regbisect diagnose --live
      regbisect record chat.jsonl -- python app.py
      regbisect diagnose chat.jsonl
      regbisect diagnose old.log new.log
      journalctl -u ollama | regbisect diagnose -
    """
    from regbisect.artifacts.sources.versions import AS_INSTALLED
    from regbisect.jobs.planning.files import sorted_out

    if chosen["command"]:
        raise click.UsageError("`diagnose` examines a server, so leave out --command.")
    launching = [name for name in _OF_A_LAUNCH if chosen[name]]
    if chosen["live"] and (files or launching):
        named = files[0] if files else f"--{OPTIONS[launching[0]].flag}"
        raise click.UsageError(f"--live examines the server as it runs, so leave out {named}.")
    names = [_saved_input() if name == "-" else name for name in files]
    given = options.given(chosen | sorted_out(names, chosen))
    spec = Spec.of("diagnose", **given)
    if not (spec.reads_only_logs or spec.launch.live or given.keys() & {"versions", "since"}):
        spec = Spec.of("diagnose", versions=AS_INSTALLED, **given)
    _begin(spec, out, as_json=as_json)


def _saved_input() -> str:
    """A log is read more than once, which a pipe does not allow."""
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    file = Path(folder, "input.log")
    with file.open("ab") as saved:
        shutil.copyfileobj(sys.stdin.buffer, saved)
    return str(file)


@click.command()
@options.job
@options.named("survey")
def run(out: str | None, as_json: bool, **chosen: Any) -> None:
    """Compare versions. The first is the baseline.

    \b
    Examples:
      regbisect run --versions 0.9.1..0.9.5
      regbisect run --versions 0.9.0,0.9.6 --from conda --survey
      regbisect run --versions installed,latest --answers
      regbisect run --versions main,HEAD --repo . --check
      regbisect run --versions 0.9.0 --vary num_batch=16,128,1024
      regbisect run --server llama.cpp --versions 9222 --config one='-np 1' --config four='-np 4'
      regbisect run --versions as-installed --vary model=gemma3:4b,qwen3:4b
      regbisect run --model m.gguf --config a='version=0.12.3' \\
          --config b='server=llama.cpp version=9222'
    """
    words = [word for _, own in chosen["configs"] for word in own]
    is_in_a_config = any(word.startswith("version=") for word in words)
    is_varied = "version" in dict(chosen["vary"])
    if not (chosen["versions"] or chosen["since"] or is_in_a_config or is_varied):
        raise click.UsageError(
            "Name the versions, such as --versions 0.9.1..0.9.5, or give --since."
        )
    _begin(Spec.of("run", **options.given(chosen)), out, as_json=as_json)


@click.command()
@options.named("good bad no-revert-proof path dependency find-fix trust")
@options.job
def bisect(out: str | None, as_json: bool, trust: bool, **chosen: Any) -> None:
    """Find the commit (with --repo) or the release where a metric changed.

    Without ends, it follows the step that the newest `run` in this folder found, with that run's
    settings. It builds and runs the repository's code. With one version and two --config, it
    finds the smallest set of their differences that makes the change.

    \b
    Examples:
      regbisect bisect --repo ./ollama
      regbisect bisect --versions 0.7.0..0.12.3 --from conda
      regbisect bisect --repo . --good v1.2 --bad main --command ./bench.sh
    """
    if _ends(chosen):
        _begin(Spec.of("bisect", **options.given(chosen)), out, as_json=as_json)
        return
    from regbisect.cli.results import see_through
    from regbisect.domain.events import Progress
    from regbisect.jobs.beginning import begin
    from regbisect.jobs.planning import inherit
    from regbisect.jobs.planning.trust import runnable
    from regbisect.jobs.runner import Runner
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored

    def prepare(progress: Progress) -> Runner:
        stored, given = Stored(folders.newest("run")), options.given(chosen)
        runnable(stored, given, trusted=trust)
        spec, earlier = inherit.step_of(stored, given, progress)
        return begin(spec, progress, options.path(out), earlier)

    see_through(prepare, as_json=as_json)


class _ForGit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            sys.exit(ABORT)


@click.command(cls=_ForGit)
@click.option("--good", metavar="REV", help="Default: git's current good end.")
@click.option("--bad", metavar="REV", help="Default: git's current bad end.")
@options.measuring
def judge(good: str | None, bad: str | None, **chosen: Any) -> None:
    """Judge the checked-out commit, as the script of `git bisect run`.

    It measures the commit beside both ends. Exit 0 is good, 1 bad, 125 skip; 128 stops the search.

    \b
    Example:
      git bisect start v0.9.2 v0.9.1
      git bisect run regbisect judge --model synthetic
    """
    from regbisect.cli import terminal
    from regbisect.cli.results import bench
    from regbisect.jobs.tools import judge as judging
    from regbisect.report import layout

    with terminal.progress() as progress:
        result, head, end = judging.measure(good, bad, options.given(chosen), progress, bench())
    terminal.show(layout.for_terminal(result))
    sys.exit(judging.answer(result, head, end))
