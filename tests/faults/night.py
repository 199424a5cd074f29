"""A bad night, from a seed.

Jobs misbehave, containers and the orchestrator are killed, the disk fills and empties, the workspace moves, and
results are damaged.
"""

import json
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import yaml

from tests.support.cli import COMMAND
from tests.support.sysroot import make_sysroot

IMAGE = "llmdyno-test:python"
DISK_MIB = 96
CARDS = ["7900xtx", "7900xtx", "9070xt", "r9700"]
# A fault, and the status and cause that it must end with.
FAULTS = {
    "crash": ("failed", "unknown"),
    "segfault": ("failed", "crashed"),
    "hang": ("failed", "stalled"),
    "spin": ("timeout", "stalled"),
    "memory": ("failed", "host-out-of-memory"),
    "disk": ("failed", "disk-full"),
    "killed": ("failed", "unknown"),
    "removed": ("failed", "unknown"),
}


@contextmanager
def small_disk(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Night:
    def __init__(self, folder, faults, seed):
        """`faults` has one entry for each job, and its length is a multiple of the number of cards."""
        self.folder, self.random = folder, random.Random(seed)
        self.disk, self.ledger, self.small = folder / "disk", folder / "ledger", folder / "small"
        self.workspace = self.disk / "workspace"
        self.mishaps = Counter()
        self.api = docker.from_env().api
        self.process, self.served, self.frozen, self.changed = None, set(), {}, set()
        self.env = os.environ | {
            "LLMDYNO_WORKSPACE": str(self.workspace),
            "LLMDYNO_SYSROOT": str(folder / "sysroot"),
            "LLMDYNO_LEASE_DIR": str(folder / "leases"),
        }
        make_sysroot(folder / "sysroot", CARDS)
        self._write_workspace(self.random.sample(faults, len(faults)))

    @property
    def logs(self):
        return self.workspace / ".logs"

    def _write_workspace(self, faults):
        models = [f"model{number}" for number in range(len(faults) // len(CARDS))]
        gpus = [{"name": f"card{n}", "device": f"/dev/dri/renderD{128 + n}"} for n in range(len(CARDS))]
        self.faults, self.figures = {}, {}
        for gpu in gpus:
            for model in models:
                fault = self.faults[f"{gpu['name']} {model}"] = faults.pop()
                figure = self.figures[f"{gpu['name']} {model}"] = round(self.random.uniform(0.1, 1), 4)
                gpu[model] = {"FAULT": fault, "SECONDS_OF_WORK": figure}
        runners = self.workspace / "scripts/container/runners"
        for folder in (runners, self.workspace / "yaml", self.workspace / ".config", self.ledger, self.small):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("misbehave.py"), runners)
        listed = [{"name": model, "script": "misbehave.py"} for model in models]
        (self.workspace / "yaml/models.yaml").write_text(yaml.safe_dump({"models": listed}))
        (self.workspace / ".config/gpus.yaml").write_text(yaml.safe_dump({"gpus": gpus}))

    def begin(self, stall_s=60, timeout_s=120):
        limits = ["--memory-limit", "200m", "--stall-timeout", str(stall_s), "--timeout", str(timeout_s)]
        mounts = ["--mount", f"{self.ledger}:/ledger", "--mount", f"{self.small}:/small"]
        self.spawn("run", "--iterations", "1", "--docker-image", IMAGE, *limits, *mounts)
        self.watch(240, until=self.events)

    def spawn(self, *arguments):
        with (self.folder / "stdout").open("w") as output, (self.folder / "stderr").open("a") as errors:
            self.process = subprocess.Popen(
                [*COMMAND, *arguments, "--json"], env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )

    def events(self, kind=None):
        path = self.ledger / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def watch(self, seconds, until=None):
        """Let time pass, and kill each container that asks for it."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (until and until()):
            for event in self.events("victim"):
                if event["container"] not in self.served:
                    self.served.add(event["container"])
                    if self.faults[event["job"]] == "killed":
                        self.api.kill(event["container"])
                    else:
                        self.api.remove_container(event["container"], force=True)
            time.sleep(0.03)

    def kill_and_resume(self, times):
        """Each kill comes at a random moment after a random share of the jobs. Gives how many hit a live process."""
        hits = 0
        moments = sorted(self.random.sample(range(len(self.faults) - len(CARDS)), times))
        for number, started in enumerate(moments):
            self.watch(120, until=lambda started=started: len(self.events("start")) > started or self.over())
            if number % 3 == 0:
                self.fill_the_disk(self.random.uniform(1, 4))
            self.watch(self.random.uniform(0, 1.5))
            hits += not self.over()
            self.process.kill()
            self.process.wait()
            self.freeze()
            if number % 3 == 1:
                self.move()
            if number % 3 == 2 or number == times - 1:
                self.damage_results()
            self.watch(self.random.choice([0, 0, 0.5, 2]))
            self.spawn("resume")
        return hits

    def fill_the_disk(self, seconds):
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            for _ in range(2 * DISK_MIB):
                file.write(bytes(1 << 20))
        assert os.statvfs(self.disk).f_bavail < 1024, "the disk did not fill"
        self.watch(seconds)
        filler.unlink()
        self.mishaps["full disks"] += 1

    def move(self):
        self.mishaps["moves"] += 1
        self.workspace = self.workspace.rename(self.disk / f"moved{self.mishaps['moves']}")
        self.env["LLMDYNO_WORKSPACE"] = str(self.workspace)

    def damage_results(self):
        files = sorted(self.result_files())
        harms = [
            lambda file: file.write_text(""),
            lambda file: file.write_bytes(file.read_bytes()[:200]),
            lambda file: shutil.rmtree(file.parent),
        ]
        for file, harm in zip(self.random.sample(files, min(len(files), len(harms))), harms, strict=False):
            harm(file)
            self.mishaps["damaged results"] += 1

    def over(self):
        return self.process.poll() is not None

    def finish(self, seconds):
        self.watch(seconds, until=self.over)
        assert self.over(), "the batch never ended"
        return self.process.returncode

    def result_files(self):
        return [path for path in self.logs.glob("card*/*/*/result.json") if not path.parent.is_symlink()]

    def results(self):
        """Each with its job's name. One that is damaged, or that stands in for a job which waits, is none."""
        for path in self.result_files():
            with suppress(ValueError):
                result = json.loads(path.read_text())
                if "llmdyno resume" not in (result["failure"] or {}).get("advice", ""):
                    yield f"{result['gpu']} {result['model']}", result

    def outcomes(self):
        starts = Counter(event["job"] for event in self.events("start"))
        for job, result in self.results():
            yield job, (result["status"], result["failure"] and result["failure"]["cause"]), starts[job]

    def freeze(self):
        """A result, once written, must stand, and its job must not start again."""
        for job, outcome, starts in self.outcomes():
            if self.frozen.setdefault(job, (outcome, starts)) != (outcome, starts):
                self.changed.add(job)

    def containers(self):
        """Found by the ledger that they mount, so that nothing rests on the product's own labels."""
        listed = self.api.containers(all=True)
        return [c["Id"] for c in listed if any(m.get("Source") == str(self.ledger) for m in c.get("Mounts") or [])]

    def violations(self):
        self.freeze()
        found = Counter(job for job, _, _ in self.outcomes())
        problems = [f"{job} has {found[job]} results" for job in self.faults if found[job] != 1]
        for job, outcome, _ in self.outcomes():
            if outcome != FAULTS.get(self.faults[job], ("ok", None)):
                problems.append(f"{job} ({self.faults[job]}) ended as {outcome}")
        worked = Counter(event["job"] for event in self.events("worked"))
        for job, result in self.results():
            if result["status"] == "ok" and result["metrics"]["output_throughput"] != self.figures[job]:
                problems.append(f"{job} has the figure {result['metrics']['output_throughput']}")
            # A launch that the full disk stopped is rightly made again.
            worked[job] -= sum(
                launch["status"] == "interrupted" and bool(launch["failure"]) for launch in result["launches"]
            )
        problems += [f"{job} ran to its end {count} times" for job, count in worked.items() if count > 1]
        problems += [f"{job} changed, or ran again, after its result" for job in self.changed]
        problems += [f"{event['job']} shared its card" for event in self.events("overlap")]
        problems += [f"container {name[:12]} is left" for name in self.containers()]
        problems += [f"{path.name} is left in the cache" for path in self.workspace.glob(".cache/launches/*")]
        problems += [f"the draft {path.name} is left" for path in self.logs.rglob(".*.tmp")]
        problems += [f"{path.name} was made again" for path in self.disk.iterdir() if path != self.workspace]
        if "Traceback (most recent call last)" in (errors := (self.folder / "stderr").read_text()):
            problems.append(errors[errors.index("Traceback (most") :][:3000])
        return problems

    def clear(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        for name in self.containers():
            self.api.remove_container(name, force=True)


def bad_night(folder, jobs, kills, seed, stall_s=6, timeout_s=9):
    """Two fifths of the jobs misbehave, and each fault comes at least once."""
    bad = list(FAULTS) * max(1, jobs * 2 // 5 // len(FAULTS))
    began = time.monotonic()
    with small_disk(folder / "disk", f"{DISK_MIB}m"), small_disk(folder / "small", "4m"):
        night = Night(folder, bad + ["none"] * (jobs - len(bad)), seed)
        try:
            night.begin(stall_s, timeout_s)
            hits = night.kill_and_resume(kills)
            code = night.finish(240 + 5 * jobs)
            return {
                "jobs": jobs,
                "seed": seed,
                "orchestrator_kills": hits,
                "container_kills": len(night.served),
                "mishaps": night.mishaps,
                "exit_code": code,
                "reported_runs": len(json.loads((folder / "stdout").read_text() or "{}").get("runs", [])),
                "outcomes": Counter(" ".join(filter(None, outcome)) for _, outcome, _ in night.outcomes()),
                "seconds": round(time.monotonic() - began),
                "violations": night.violations(),
            }
        finally:
            night.clear()
