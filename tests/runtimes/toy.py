"""A runtime that the product has never heard of. Run as a program, it is llmdyno with one more table entry."""

import dataclasses

import msgspec

from llmdyno.config.gpus import GpuEntry
from llmdyno.config.runtimes import RUNTIMES, RuntimeKind, RuntimeOption

ENTRY = RuntimeKind(
    name="toy",
    title="Toy",
    class_path="tests.runtimes.toy:ToyRuntime",
    brings_gpus=True,
    options=(RuntimeOption("shelf", "--shelf", "NAME", "where jobs go."),),
)
RUNTIMES[ENTRY.name] = ENTRY

from llmdyno.doctor.check import OK, Check  # noqa: E402
from llmdyno.execute.runtimes.local import LocalRuntime  # noqa: E402
from llmdyno.hardware.gpu import Gpu  # noqa: E402
from llmdyno.hardware.inventory import Slot  # noqa: E402


class ToyRuntime(LocalRuntime):
    @classmethod
    def slots(cls, request):
        name = f"shelf-{request.options['shelf']}" if request.options else "floor"
        return [Slot(0, Gpu(name=name, folder=name, vendor="cpu", device="cpu"), GpuEntry(name, "cpu"))], []

    def examine(self, facts, jobs, thorough):
        yield Check("shelves", OK, "They are level.")

    def start(self, launch, handle):
        job = msgspec.structs.replace(launch.job, env=launch.job.env | {"SHELF": launch.job.runtime_options["shelf"]})
        super().start(dataclasses.replace(launch, job=job), handle)


if __name__ == "__main__":
    from llmdyno.cli.main import main

    main()
