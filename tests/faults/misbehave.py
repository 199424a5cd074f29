"""A user's script that does what FAULT says, and keeps a ledger of its own, against which the results are checked."""

import ctypes
import fcntl
import itertools
import json
import os
import sys
import time

JOB = f"{os.environ['DEVICE_NAME']} {sys.argv[sys.argv.index('--model') + 1]}"
[NODE] = os.listdir("/dev/dri")


def note(event):
    with open("/ledger/events", "a") as ledger:
        ledger.write(json.dumps({"event": event, "job": JOB, "container": os.uname().nodename}) + "\n")


def fill(path):
    with open(path, "wb", buffering=0) as file:
        os.unlink(path)  # the room comes back when this process ends
        for _ in range(1024):
            file.write(bytes(1 << 20))


# The kernel frees this lock when the process ends, however it ends.
card = os.open(f"/ledger/{NODE}", os.O_CREAT | os.O_RDWR)
try:
    fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note("overlap")
note("start")
time.sleep(float(os.environ["SECONDS_OF_WORK"]))
fault = os.environ["FAULT"]
note("victim" if fault in ("killed", "removed") else "worked")
if fault == "crash":
    raise ValueError("the script is wrong")
if fault == "segfault":
    ctypes.string_at(0)
if fault == "memory":
    hoard = [b"x" * (16 << 20) for _ in range(64)]
if fault == "disk":
    fill(f"/small/{NODE}")
if fault in ("spin", "killed", "removed"):
    for step in itertools.count():
        print(step, flush=True)
        time.sleep(0.2)
if fault == "hang":
    time.sleep(600)
with open(os.environ["LLMDYNO_METRICS_FILE"], "w") as metrics:
    json.dump({"output_throughput": float(os.environ["SECONDS_OF_WORK"])}, metrics)
