"""What a CI runner keeps of a batch: a step summary, JUnit XML, and the batch's own files."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from llmdyno.files import open_untrusted, regular_files, safe_name, short_hash, write_atomically
from llmdyno.report.ci_junit import render_junit
from llmdyno.report.ci_summary import MAX_BYTES, Record, render_summary
from llmdyno.report.console import warn
from llmdyno.results.result import Result
from llmdyno.results.store import Run
from llmdyno.results.verdicts import Verdict
from llmdyno.worker.scrub import is_withheld

_BATCH_FILES = (".json", ".jsonl", ".html", ".md")


def write_ci_files(
    batch_id: str,
    runs: Sequence[Run],
    skipped: Sequence[Record],
    verdicts: Sequence[Verdict],
    summary: Path | None,
    junit: Path | None,
    artifacts: Path | None,
    exit_code: int = 0,
) -> None:
    """Write those that are asked for. One that cannot be written is a warning: the results are safe already."""
    results = [run.result for run in runs]
    summarize = partial(render_summary, batch_id, results, skipped, verdicts, exit_code=exit_code)
    writers: list[tuple[Path | None, Callable[[Path], None]]] = [
        (summary, lambda path: _append(path, partial(summarize, analyses=_analyses(runs)))),
        (artifacts, lambda path: _copy_batch(batch_id, runs, path)),
        # Last, so that whoever finds it knows that the others are whole.
        (junit, lambda path: write_atomically(path, render_junit(batch_id, results, skipped, verdicts, exit_code))),
    ]
    for path, write in writers:
        try:
            if path:
                write(path)
        except OSError as error:
            warn([{"code": "ci-file-not-written", "message": f"{path} is missing or incomplete: {error}"}])


def _analyses(runs: Sequence[Run]) -> list[tuple[Result, str]]:
    if not (traced := [run for run in runs if run.result.traces]):
        return []
    from llmdyno.report.trace_summary import markdown_short_form

    return [(run.result, markdown_short_form(run.dir)) for run in traced]


def _append(path: Path, render: Callable[[int], str]) -> None:
    """Other commands of the same step share the file, and its limit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    used = path.stat().st_size if path.is_file() else 0
    with path.open("a", encoding="utf-8") as file:
        file.write(("\n" if used else "") + render(MAX_BYTES - used - 1))


def _copy_batch(batch_id: str, runs: Sequence[Run], target: Path) -> None:
    """Into <GPU>/<MODEL>/<run id>/, as in .logs/, so that every command that reads results reads the copy too."""
    target.mkdir(parents=True, exist_ok=True)
    copies = [(path, path.relative_to(run.dir.parents[2])) for run in runs for path in regular_files(run.dir)]
    for logs in {run.dir.parents[2] for run in runs}:
        own = (logs / ".batches" / batch_id).glob("*")
        copies += [(path, Path(path.name)) for path in own if path.suffix in _BATCH_FILES and not path.is_symlink()]
    for source, relative in copies:
        copy = target.joinpath(*map(_uploadable, relative.parts))
        if is_withheld(source) or copy.resolve() == source.resolve():
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        with open_untrusted(source) as reader, copy.open("wb") as writer:
            shutil.copyfileobj(reader, writer)


def _uploadable(name: str) -> str:
    """One name that an upload refuses fails it all, and a job names its own files."""
    return name if safe_name(name) == name else safe_name(Path(name).stem, f"-{short_hash(name)}{_suffix(name)}")


def _suffix(name: str) -> str:
    suffix = Path(name).suffix
    return suffix if suffix[1:].isalnum() and len(suffix) < 12 else ""
