"""Freeze a release: write down what its code answers and stores, for the tests of this folder.

    python -m tests.release.record CHECKOUT [PART]...

CHECKOUT is a checkout of the release. The parts are those of `all_parts`, and the default is all of them.
The part `real` needs Docker, the image llmdyno-test:vllm and the hub.
They go to sandbox.FROZEN. Never record over an earlier release's fixtures: name a new folder there.
"""

import json
import lzma
import sys
import tempfile
from functools import partial
from pathlib import Path


def write_json(name, entries):
    """One entry a line, which keeps the file small and easy to search."""
    from tests.release.sandbox import FROZEN

    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    FROZEN.mkdir(exist_ok=True)
    data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    (FROZEN / name).write_bytes(lzma.compress(data) if name.endswith(".xz") else data)


def record_dry_runs(folder):
    from tests.release import dry_runs

    answers = {line: dry_runs.answer(line, folder / str(number)) for number, line in enumerate(dry_runs.CASES)}
    write_json("dry_runs.json", answers)


def record_interface(folder):
    from tests.release import interface
    from tests.release.sandbox import Sandbox

    write_json("flags.json", interface.read_flags(Sandbox(folder)))
    write_json("modules.json", interface.read_modules())


def record_launches(folder):
    from tests.release import launches

    answers = {line: launches.answer(line, folder / str(number)) for number, line in enumerate(launches.LINES)}
    write_json("launches.json", answers)


def record_shapes(folder):
    from tests.release import shapes

    write_json("shapes.json", {name: shapes.answer(name, folder / name) for name in shapes.SESSIONS})


def record_python(folder):
    from tests.release import python_api

    write_json("python.json.xz", python_api.answers(folder))


def record_workspace(name, folder):
    from tests.release import workspaces

    workspaces.write(name, folder)


def record_answers(name, folder):
    """From the archive, unpacked elsewhere, as the tests will find it."""
    from tests.release import workspaces

    sandbox = workspaces.unpack(name, folder / "read")
    answers = workspaces.read(name, sandbox)
    if workspaces.STORIES[name].cut_at:
        answers["resume"] = workspaces.resume(workspaces.unpack(name, folder / "resumed"))
    write_json(f"{name}.json.xz", answers)


def all_parts():
    from tests.release.workspaces import STORIES

    parts = {
        "dry-runs": record_dry_runs,
        "interface": record_interface,
        "launches": record_launches,
        "shapes": record_shapes,
        "python": record_python,
    }
    for name in STORIES:
        parts[name] = partial(record_workspace, name)
        parts[f"{name}-answers"] = partial(record_answers, name)
    return parts


def main(checkout, *chosen):
    # Nothing above imports llmdyno, so that the release's code is the one that is found.
    source = Path(checkout).resolve() / "src"
    if not (source / "llmdyno").is_dir():
        sys.exit(f"{checkout} is not a checkout of llmdyno.")
    sys.path.insert(0, str(source))
    parts = all_parts()
    for name in chosen or parts:
        print(f"Recording {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
