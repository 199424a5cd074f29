"""Freeze a release: write down what its code answers and stores, for the tests of this folder.

    python -m tests.release.record CHECKOUT [PART]...

CHECKOUT is a checkout of the release. The parts are those of PARTS below, and the default is all of them.
They go to sandbox.FROZEN. Never record over an earlier release's fixtures: name a new folder there.
"""

import json
import sys
import tempfile
from pathlib import Path


def write_json(name, entries):
    """One entry a line, which keeps the file small and easy to search."""
    from tests.release.sandbox import FROZEN

    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    FROZEN.mkdir(exist_ok=True)
    (FROZEN / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_dry_runs(folder):
    from tests.release import dry_runs

    answers = {line: dry_runs.answer(line, folder / str(number)) for number, line in enumerate(dry_runs.CASES)}
    write_json("dry_runs.json", answers)


def record_interface(folder):
    from tests.release import interface
    from tests.release.sandbox import Sandbox

    write_json("flags.json", interface.read_flags(Sandbox(folder)))
    write_json("modules.json", interface.read_modules())


PARTS = {"dry-runs": record_dry_runs, "interface": record_interface}


def main(checkout, *parts):
    # Nothing above imports llmdyno, so that the release's code is the one that is found.
    source = Path(checkout).resolve() / "src"
    if not (source / "llmdyno").is_dir():
        sys.exit(f"{checkout} is not a checkout of llmdyno.")
    sys.path.insert(0, str(source))
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
