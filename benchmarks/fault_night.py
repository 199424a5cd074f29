"""The whole fault test: 200 jobs on four cards, and 20 kills of the orchestrator. It needs root, for a small tmpfs.

Around the kills, in turn, the disk fills and empties, the workspace moves, and results are damaged.

python -m benchmarks.fault_night [--jobs 200] [--kills 20] [--seed 1] [--folder DIR]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.faults.night import bad_night

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200, help="a multiple of 4")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="a new folder, in which the ledger and the output are kept")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcome = bad_night((given.folder or Path(scratch)).resolve(), given.jobs, given.kills, given.seed)
    print(json.dumps(outcome, indent=1))
    sys.exit(bool(outcome["violations"]))
