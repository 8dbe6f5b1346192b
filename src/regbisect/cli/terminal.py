"""Blocks and progress on a terminal, or as plain lines where there is none."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Timer

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text
from tabulate import tabulate

from regbisect.cli.events import is_warning, message
from regbisect.domain.events import (
    Activity,
    Advance,
    Event,
    Narrowed,
    Progress,
    RoundDone,
    StepBegan,
)
from regbisect.domain.text import duration, file_size, printable
from regbisect.report.render.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Link,
    Paragraph,
    Table,
    spans,
)

_PATIENCE = 4.0  # A launch or a wait is first mentioned after this many seconds.
_STILL = {
    "launch": "Our launch of {} is still running",
    "wait": "Another job still has the machine",
}
_TONES = {r"(?<=  )((at times )?worse|differ)$": "bold red", r"(?<=  )better$": "bold green"}


def styled(text: str, style: str = "") -> Text:
    pieces = [(piece, "cyan" if is_verbatim else "") for piece, is_verbatim in spans(text)]
    return Text.assemble(*pieces, style=style)


def show(blocks: Sequence[Block], *, stderr: bool = False) -> None:
    """Only a terminal gets its lines wrapped, so that a search of saved output finds them whole."""
    console = Console(stderr=stderr, highlight=False)
    console.soft_wrap = not console.is_terminal
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before and not isinstance(before, Heading) and not isinstance(block, Code):
            console.print()
        match block:
            case Heading(text):
                console.print(styled(text, "bold"))
            case Paragraph(text):
                console.print(styled(text))
            case Bullets(items):
                for item in items:
                    line = styled(item.spelt_out if isinstance(item, Link) else item)
                    indented = Padding(line, (0, 0, 0, 2), expand=False)
                    console.print(indented if console.is_terminal else Text("  ") + line)
            case Table():
                width = console.width if console.is_terminal else None
                console.print(_table(block, width), soft_wrap=True)
            case Code(text):
                lines = "  " + printable(text).replace("\n", "\n  ")
                console.print(Text(lines, "dim"), soft_wrap=True)


def _table(table: Table, width: int | None) -> Text:
    """A table that is too wide for the terminal is listed row by row."""
    headers, *rows = [[styled(cell).plain for cell in row] for row in (table.headers, *table.rows)]
    columns = range(len(headers))
    align = ["right" if column in table.figures else "left" for column in columns]
    drawn = tabulate(rows, headers, colalign=align, disable_numparse=True)
    if width and max(map(len, drawn.splitlines())) > width:
        drawn = "\n".join(_listed(headers, row, width) for row in rows)
    text = Text(drawn)
    for pattern, style in _TONES.items():
        text.highlight_regex(f"(?m){pattern}", style)
    return text


def _listed(headers: Sequence[str], row: Sequence[str], width: int) -> str:
    """No cell is parted from its header."""
    lines = [f"{row[0]}:"]
    for header, cell in zip(headers[1:], row[1:], strict=True):
        entry = f"  {header}: {cell}" if cell else ""
        if len(lines[-1] + entry) > width:
            lines.append("  ")
        lines[-1] += entry
    return "\n".join(lines)


class Lines(Progress):
    def __init__(self) -> None:
        self._narrowed: object = None
        self._reminder: Timer | None = None
        self._patience = dict.fromkeys(_STILL, _PATIENCE)

    def tell(self, event: Event) -> None:
        self.fall_silent()
        if isinstance(event, Activity) and event.verb in _STILL:
            self._remind(event, self._patience[event.verb], self._patience[event.verb])
        text = f"Warning: {message(event)}" if is_warning(event) else message(event)
        if isinstance(event, Narrowed):
            if event.ends == self._narrowed:
                return
            self._narrowed = event.ends
        elif isinstance(event, RoundDone) and event.largest:
            target, row = event.largest
            if target.derived == "requests" and not row.changed:  # Such rounds come by the hundred.
                return
        elif isinstance(event, Activity):
            text = f"{text}." if event.verb in ("build", "install") else ""
        if text:
            click.echo(styled(text).plain, err=True)

    def fall_silent(self) -> None:
        if self._reminder:
            self._reminder.cancel()

    def _remind(self, activity: Activity, wait: float, elapsed: float) -> None:
        """What takes longer than all of its kind before it is mentioned, ever more seldom."""
        still = _STILL[activity.verb].format(activity.subject)

        def remind() -> None:
            click.echo(styled(f"{still} after {duration(elapsed)}.").plain, err=True)
            self._patience[activity.verb] = 3 * elapsed
            self._remind(activity, 2 * elapsed, 3 * elapsed)

        self._reminder = Timer(wait, remind)
        self._reminder.daemon = True
        self._reminder.start()

    @contextmanager
    def transfer(self, activity: Activity) -> Iterator[Advance]:
        what, told = styled(message(activity)).plain, time.monotonic()
        click.echo(f"{what}.", err=True)

        def advance(done: float, total: float | None) -> None:
            nonlocal told
            if time.monotonic() - told > 10:
                click.echo(f"{what}: {_amount(done, total)}.", err=True)
                told = time.monotonic()

        yield advance


class Display(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self.live: Live | None = None  # Rich draws this display with it.
        self._status = ""
        self._transfer: tuple[float, float | None] | None = None
        self.tell(Activity("start"))

    def tell(self, event: Event) -> None:
        if isinstance(event, Activity):
            self._activity, self._since = message(event), time.monotonic()
        elif isinstance(event, RoundDone | Narrowed):
            self._status = message(event)
        elif is_warning(event):
            self._console.print(styled(f"Warning: {message(event)}", "yellow"))
        else:
            if isinstance(event, StepBegan):
                self._status = ""
            self._console.print(styled(message(event)))

    @contextmanager
    def transfer(self, activity: Activity) -> Iterator[Advance]:
        def advance(done: float, total: float | None) -> None:
            self._transfer = (done, total)

        self.tell(activity)
        try:
            yield advance
        finally:
            self._transfer = None

    def confirm(self, question: str) -> bool:
        if not (self.live and sys.stdin and sys.stdin.isatty()):
            return False
        self.live.stop()
        try:
            return click.confirm(printable(question), err=True)
        except click.Abort:
            raise KeyboardInterrupt from None
        finally:
            self.live.start()

    def __rich__(self) -> RenderableType:
        cells: list[RenderableType] = [styled(self._activity)]
        if transfer := self._transfer:
            cells += [ProgressBar(transfer[1], transfer[0], width=24), _amount(*transfer)]
        if (elapsed := int(time.monotonic() - self._since)) > 0:
            cells.append(Text(duration(elapsed), "dim"))
        row = Grid.grid(padding=(0, 2))
        row.add_row(*cells)
        return Group(styled(self._status, "bold"), row) if self._status else row


def _amount(done: float, total: float | None) -> str:
    return file_size(done) + (f" of {file_size(total)}" if total else "")


@contextmanager
def progress() -> Iterator[Progress]:
    console = Console(stderr=True, highlight=False)
    if not console.is_interactive:
        lines = Lines()
        try:
            yield lines
        finally:
            lines.fall_silent()
        return
    display = Display(console)
    # The display is drawn seldom, since drawing shares a core with the client's clock.
    with Live(
        display, console=console, refresh_per_second=2, transient=True, redirect_stdout=False
    ) as display.live:
        yield display
