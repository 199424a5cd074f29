"""Decides whether a launch that ran and failed was stopped by the host's state, and so does not count."""

import re
from pathlib import Path

from llmdyno.errors import Failure
from llmdyno.execute import host_trouble
from llmdyno.execute.journal import Record
from llmdyno.execute.runtimes.base import Ending
from llmdyno.execute.runtimes.container_view import ContainerView
from llmdyno.plan.job import Job

# A job can fail on a disk by its own doing every time. Where the disks are well again as soon as it has ended, it is
# excused this often: for its tries in one sitting, or once if it took the room with its own files.
EXCUSES = 3
EXCUSES_FOR_OWN_FILES = 1


def blame(
    record: Record, job: Job, ending: Ending, disk_trouble: Failure | None, earlier: list[Record], cache: Path
) -> None:
    """`disk_trouble` is what is wrong with the batch's disks now."""
    failure = record.failure
    if failure is None or record.status == "interrupted":
        return
    if disk_trouble:
        record.excuse_for_host(failure if host_trouble.is_disk_failure(failure) else disk_trouble)
    elif host_trouble.is_download_failure(failure):
        record.excuse_for_host(failure)
    elif passing := _passing_disk_trouble(failure, job, ending, cache):
        excused = [other for other in earlier if other.failure and host_trouble.is_disk_failure(other.failure)]
        if len(excused) < (EXCUSES_FOR_OWN_FILES if record.filled_the_disk else EXCUSES):
            record.excuse_for_host(passing)


def _passing_disk_trouble(failure: Failure, job: Job, ending: Ending, cache: Path) -> Failure | None:
    ours = (str(cache), ContainerView.launch, ContainerView.cache, ContainerView.script_files)
    names_our_folder = any(re.search(rf"(?<![\w./-]){re.escape(folder)}/", failure["evidence"]) for folder in ours)
    if failure["cause"] == host_trouble.DISK_FULL:
        # What a job does to a disk that the user mounted for it is its own affair.
        supervisor_met_it = ending.ended == host_trouble.DISK_FULL or "No space left on device" in ending.output
        on_our_disk = supervisor_met_it or names_our_folder
        has_own_disk = any(not mount.read_only for mount in job.mounts)
        return failure if on_our_disk or not has_own_disk else None
    if host_trouble.says_broken_disk(ending.record.get("error", "") + ending.output):
        return host_trouble.unwritable(failure["evidence"])
    if names_our_folder and host_trouble.says_broken_disk(failure["evidence"]):
        return host_trouble.unwritable(failure["evidence"])
    return None
