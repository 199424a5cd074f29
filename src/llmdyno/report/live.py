"""What a running batch shows: a live line per GPU on a terminal, and plain lines elsewhere."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from llmdyno.errors import Notice
from llmdyno.execute.updates import Download, Figures, Finished, Update, Warned
from llmdyno.plan.job import Job
from llmdyno.report.console import console, printable, warn
from llmdyno.report.run_table import figures_line, names_by_folder
from llmdyno.results.result import Result
from llmdyno.units import format_duration

REDRAW_S = 1
DOWNLOAD_LINE_S = 10


class LiveView:
    """Draws on a thread of its own, so that a terminal that blocks cannot hold up a job."""

    def __init__(self) -> None:
        self.warnings: list[Notice] = []
        self._updates: SimpleQueue[Update | None] = SimpleQueue()
        self._lines: dict[str, tuple[str, float | None]] = {}  # by GPU folder: its text, and since when
        self._left: dict[str, int] = {}
        self._names: dict[str, str] = {}  # by GPU folder, as the closing table has them
        self._download = ""
        self._download_shown = 0.0

    def tell(self, update: Update) -> None:
        self._updates.put(update)

    @contextmanager
    def showing(self, jobs: Sequence[Job]) -> Iterator[None]:
        self._names = names_by_folder((job.gpu.folder, job.gpu.name) for job in jobs)
        self._left = {}
        for job in jobs:
            self._left[job.gpu.folder] = self._left.get(job.gpu.folder, 0) + 1
        self._lines = dict.fromkeys(self._left, ("waiting", None))
        drawer = threading.Thread(target=self._draw, daemon=True)
        drawer.start()
        try:
            yield
        finally:
            self._updates.put(None)
            drawer.join()

    def _draw(self) -> None:
        self._console = console()
        with ExitStack() as stack:
            live: Any = None
            if self._console.is_terminal and not self._console.is_dumb_terminal:
                from rich.live import Live

                options = {"auto_refresh": False, "transient": True, "redirect_stdout": False, "redirect_stderr": False}
                live = stack.enter_context(Live(console=self._console, **options))  # type: ignore[arg-type]
            drawn = 0.0
            while True:
                with suppress(Empty):
                    if (update := self._updates.get(timeout=REDRAW_S if live else None)) is None:
                        return
                    self._take(update, plain=live is None)
                if live and self._updates.empty() and time.monotonic() - drawn > REDRAW_S / 4:
                    live.update(self._picture(), refresh=True)
                    drawn = time.monotonic()

    def _print(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(f"{time.strftime('%H:%M:%S')} {text}"), style=style, soft_wrap=True)

    def _take(self, update: Update, plain: bool) -> None:
        if isinstance(update, Warned):
            self.warnings.append(update.warning)
            warn([update.warning]) if plain else self._print(f"warning: {update.warning['message']}", "yellow")
        elif isinstance(update, Download):
            new = update.text.partition(":")[0] != self._download.partition(":")[0]
            if plain and update.text and (new or time.monotonic() - self._download_shown > DOWNLOAD_LINE_S):
                self._print(update.text)
                self._download_shown = time.monotonic()
            self._download = update.text
        elif isinstance(update, Figures):
            job = update.job
            point = f" [{update.point}]" if len(job.points) > 1 else ""
            self._print(f"{self._heading(job)}{point}: {figures_line(update.metrics)}", "green")
        elif isinstance(update, Finished):
            self._finished(update.job, update.results, plain)
        else:
            job = update.job
            since = self._lines.get(job.gpu.folder, ("", None))[1] or time.monotonic()
            self._lines[job.gpu.folder] = f"{job.title}: {update.text}", since
            if plain and not update.minor:
                self._print(f"{self._heading(job)}: {update.text}")

    def _finished(self, job: Job, results: list[Result], plain: bool) -> None:
        folder = job.gpu.folder
        self._left[folder] = self._left.get(folder, 1) - 1
        self._lines[folder] = "waiting" if self._left[folder] else "done", None
        bad = next((result for result in results if not result.is_ok), None)
        if bad:
            cause = f" ({bad.failure['cause']})" if bad.failure else ""
            self._print(f"{self._heading(job)}: {bad.status}{cause}", "red")
        elif plain or job.script:
            self._print(f"{self._heading(job)}: ok")

    def _heading(self, job: Job) -> str:
        return f"{self._names.get(job.gpu.folder, job.gpu.name)}  {job.title}"

    def _picture(self) -> Any:
        from rich.text import Text

        width, lines = max(map(len, self._names.values()), default=0), []
        for folder, (text, since) in self._lines.items():
            clock = (
                f" ({format_duration(time.monotonic() - since)}; {self._left[folder] - 1} more to go)" if since else ""
            )
            lines.append(f"{self._names.get(folder, folder):<{width}}  {text}{clock}")
        return Text(printable("\n".join(filter(None, [*lines, self._download]))), no_wrap=True, overflow="ellipsis")
