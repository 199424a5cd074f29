"""Which runs and traces are old, and tidying up after them."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from llmdyno.commands.clean.item import Item, Rule
from llmdyno.errors import InputError
from llmdyno.execute.batch import PLAN, Batch, batch_ids
from llmdyno.files import folder_size, safe_name
from llmdyno.results.baselines import Baselines
from llmdyno.results.store import NEWEST, RESULT, Run, link_newest, run_folders
from llmdyno.results.verdicts import MERGED_BATCHES


def made_at(run: Run) -> float:
    """A copy changes a file's time, so the result's own comes first."""
    try:
        created = datetime.fromisoformat(str(run.result.created).replace("Z", "+00:00"))
        return created.replace(tzinfo=created.tzinfo or timezone.utc).timestamp()
    except ValueError:
        return (run.dir / RESULT).stat().st_mtime


def baseline_runs(baselines: Baselines) -> list[Run]:
    return [run for name in baselines.names() for save in baselines.history(name) for run in save.runs]


def batches_to_spare(logs: Path, rule: Rule) -> list[Batch]:
    """Those that run, and those that wait for a resume, unless the user calls them old."""
    spared = []
    for batch_id in batch_ids(logs):
        with suppress(InputError):
            batch = Batch.open(logs, batch_id)
            live = batch.live()
            abandoned = rule.older_than_s is not None and rule.old(_last_change(batch))
            if live or (batch.unfinished() and not abandoned):
                spared.append(batch)
    return spared


def _last_change(batch: Batch) -> float:
    return max(file.stat().st_mtime for file in (batch.folder / PLAN, *batch.folder.glob("*.jsonl")))


def run_items(runs: list[Run], rule: Rule, baselines: list[Run], spared: list[Batch]) -> Iterator[Item]:
    """`runs` come oldest first. A sweep's points of one model share a folder, and each keeps its own newest."""
    pinned = {run.result.id for run in baselines} - {None}
    unfinished = {batch.id for batch in spared}
    series: defaultdict[tuple[Path, str], list[Run]] = defaultdict(list)
    for run in runs:
        series[run.dir.parent, run.result.point.id].append(run)
    newest = {run.dir for own in series.values() for run in _of_newest_batches(own, rule.newest)}
    for run in runs:
        reasons = {
            "in a baseline": run.result.id in pinned,
            "in an unfinished batch": run.result.batch in unfinished,
            "recent": run.dir in newest or not rule.old(made_at(run)),
        }
        kept = next((reason for reason, holds in reasons.items() if holds), None)
        traces = run.dir / "traces"
        size = 0 if traces.is_symlink() else folder_size(traces)
        if size:
            yield Item("traces", str(traces), size, partial(shutil.rmtree, traces), kept)
        kept = kept or (None if rule.whole_runs else "results go only with --keep or --older-than")
        yield Item("runs", str(run.dir), folder_size(run.dir) - size, partial(shutil.rmtree, run.dir), kept)


def _of_newest_batches(runs: list[Run], count: int) -> list[Run]:
    """The sides of a comparison, or a sweep's servers, are several runs of one point. They stay or go together."""
    batches = [run.result.batch or run.dir for run in runs]
    newest = list(dict.fromkeys(reversed(batches)))[:count]
    return [run for run, batch in zip(runs, batches, strict=True) if batch in newest]


def tidy(logs: Path, runs: list[Run]) -> None:
    """Mend the links of the folders that lost runs, and drop the batches that have none left."""
    gone = [run for run in runs if not run.dir.exists()]
    for folder in {run.dir.parent for run in gone}:
        for link in (folder / name for name in ("latest", *NEWEST)):
            if link.is_symlink() and not link.exists():
                link.unlink()
        if left := list(run_folders(folder)):
            link_newest(max(left))
        for empty in (folder, folder.parent):
            with suppress(OSError):
                if logs in empty.parents:
                    empty.rmdir()
    emptied = {run.result.batch for run in gone} - {run.result.batch for run in runs if run.dir.exists()}
    for batch_id in filter(emptied.__contains__, batch_ids(logs)):
        shutil.rmtree(logs / ".batches" / batch_id, ignore_errors=True)
    for batch_id in filter(None, emptied):
        shutil.rmtree(logs / MERGED_BATCHES / safe_name(batch_id), ignore_errors=True)
