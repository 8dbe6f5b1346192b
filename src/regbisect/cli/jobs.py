"""The commands that measure, and the one that reports."""

import sys
from dataclasses import replace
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


def _path(name: str | None) -> Path | None:

    return Path(name).expanduser() if name else None


def _begin(spec: Spec, out: str | None, *, as_json: bool) -> None:
    from regbisect.cli.results import see_through
    from regbisect.jobs.beginning import begin

    see_through(lambda progress: begin(spec, progress, _path(out)), as_json=as_json)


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
    """
    from regbisect.artifacts.sources.versions import AS_INSTALLED
    from regbisect.jobs.planning.files import sorted_out

    if chosen["command"]:
        raise click.UsageError("`diagnose` examines a server, so leave out --command.")
    launching = [name for name in _OF_A_LAUNCH if chosen[name]]
    if chosen["live"] and (files or launching):
        named = files[0] if files else f"--{OPTIONS[launching[0]].flag}"
        raise click.UsageError(f"--live examines the server as it runs, so leave out {named}.")
    given = options.given(chosen | sorted_out(files, chosen))
    spec = Spec.of("diagnose", **given)
    if not (spec.reads_only_logs or spec.launch.live or given.keys() & {"versions", "since"}):
        spec = Spec.of("diagnose", versions=AS_INSTALLED, **given)
    _begin(spec, out, as_json=as_json)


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
    has_own = "version" in dict(chosen["vary"]) or any(word[:8] == "version=" for word in words)
    if not (chosen["versions"] or chosen["since"] or has_own):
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
        return begin(spec, progress, _path(out), earlier)

    see_through(prepare, as_json=as_json)


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path())
@options.named(
    "max-rounds max-time deadline cluster unload beside-server trust with-prompts no-prompts json"
)
def resume(folder: str | None, trust: bool, as_json: bool, **chosen: Any) -> None:
    """Go on with a job; by default, the newest one.

    --max-rounds and --max-time extend it, finished or not. They count the launches so far, which
    are kept.

    A folder that you did not make goes through the checks of `verify`.
    """
    from regbisect.cli.results import conclude, see_through
    from regbisect.domain.journal import End, Extended
    from regbisect.jobs import runner
    from regbisect.jobs.kit import Kit
    from regbisect.jobs.planning.trust import runnable
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored

    path = _path(folder) or folders.newest()
    if path.is_file():
        raise click.UsageError("A zip cannot be resumed. Name a results folder.")
    stored = Stored(path)
    journal = stored.journal
    stored.choose(options.privacy(chosen))
    extension, finished = None, bool(journal.of(End))
    if chosen["max_rounds"] or chosen["max_time"]:
        extension = Extended(chosen["max_rounds"], chosen["max_time"])
    elif finished and journal.messages("remainder"):
        extension = Extended(*journal.limits)
    elif finished:
        click.echo(f"{path} is already finished. --max-rounds extends it.", err=True)
        conclude(path, as_json=as_json)
    # The cluster's address may be new.
    given = {name: chosen[name] for name in ("cluster", "unload", "beside_server") if chosen[name]}
    runnable(stored, given, trusted=trust)
    stored.adopt()
    spec = Spec.of(journal.start.spec.kind, **journal.start.spec.options | given)
    see_through(
        lambda progress: runner.resume(Kit(spec, progress), path, journal, extension),
        as_json=as_json,
    )


@click.command()
@click.argument("results", metavar="[DIR|ZIP]", required=False, type=click.Path())
@click.option("--out", type=click.Path(), metavar="DIR", help="Write the reports here.")
@click.option(
    "--format", "export", type=click.Choice(["csv", "benchstat"]), help="Print this instead."
)
@options.named("with-prompts no-prompts json")
def report(
    results: str | None, out: str | None, export: str | None, as_json: bool, **sharing: Any
) -> None:
    """Render results again; by default, the newest. Nothing in them is run.

    \b
    Examples:
      regbisect report ~/Downloads/report.zip
      regbisect report --format benchstat | benchstat -col /target -
    """
    from regbisect.cli.results import present
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored
    from regbisect.report.render import exports
    from regbisect.report.sharing.privacy import Scrubber

    if export and out:
        raise click.UsageError("--format prints, so leave out --out, and redirect the output.")
    stored = Stored(_path(results) or folders.newest())
    journal = stored.journal
    chosen = options.privacy(sharing)
    privacy = chosen or stored.privacy
    if export:
        shared = Scrubber(journal, privacy).journal(journal)
        write = exports.as_csv if export == "csv" else exports.as_benchstat
        click.echo(write(shared), nl=False)
        return
    folder = _path(out)
    if stored.path.is_dir() and (not folder or folder.resolve() == stored.path.resolve()):
        folder = stored.path
        stored.choose(chosen)
    else:
        folders.check_vacant(folder)
        folder = folders.create(folder, "report")
    present(stored, folder, privacy, as_json=as_json)


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(exists=True))
@options.named("only max-rounds max-time deadline seed cluster unload beside-server out trust")
@options.named("with-prompts no-prompts json")
def explain(folder: str | None, out: str | None, as_json: bool, trust: bool, **chosen: Any) -> None:
    """Go below the leading finding of a results folder; by default, the newest.

    It names the functions and the GPU kernels whose time rose, the smallest requests that show the
    slowdown, and the hunks of a culprit commit that make it. A folder that you did not make goes
    through the checks of `verify`.
    """

    from regbisect.cli.results import see_through
    from regbisect.jobs.beginning import begin_from
    from regbisect.jobs.planning.inherit import finding_of
    from regbisect.jobs.planning.trust import runnable
    from regbisect.jobs.storage import folders
    from regbisect.jobs.storage.journals import Stored

    if (given := _path(folder)) and given.is_file():
        raise click.UsageError(
            f"{folder} is a file. Run `regbisect verify` on a zip, and explain its results."
        )
    stored, own = Stored(given or folders.newest()), options.given(chosen)
    found = finding_of(runnable(stored, own, trusted=trust), "explain")
    inherited = found.spec.options | {"prompts": stored.privacy != "strict"}
    found = replace(found, spec=Spec.of("explain", **inherited | own))
    see_through(lambda progress: begin_from(found, progress, _path(out)), as_json=as_json)


@click.command()
@click.argument("results", metavar="ZIP|DIR", type=click.Path(exists=True))
@options.named("trust")
@options.named("from repo model versions scenario server server-args env command build build-args")
@options.named("max-rounds max-time deadline timeout seed cluster unload beside-server out")
@options.named("with-prompts no-prompts json")
def verify(results: str, trust: bool, out: str | None, as_json: bool, **chosen: Any) -> None:
    """Measure the leading finding of someone's report on this machine.

    Without --trust it runs only built-in servers from their official sources, with harmless
    settings. The options take the place of the report's own.

    \b
    Examples:
      regbisect verify report.zip
      regbisect verify report.zip --repo ./ollama --model synthetic
    """

    from regbisect.cli.results import see_through
    from regbisect.domain.events import Progress
    from regbisect.jobs.beginning import begin_from
    from regbisect.jobs.planning import verify as verifying
    from regbisect.jobs.runner import Runner
    from regbisect.jobs.storage.journals import Stored

    def prepare(progress: Progress) -> Runner:
        theirs = verifying.prepare(
            Stored(Path(results)), options.given(chosen), progress, trusted=trust
        )
        return begin_from(theirs, progress, _path(out))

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
