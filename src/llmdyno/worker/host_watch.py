"""Records the machine for as long as a launch runs: its load, and its settings. Nothing here raises."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import host_load, protocol

SAMPLES_PER_STEP = 7_200  # each further hour's samples come more slowly, as the cards' do


class HostWatch:
    """In threads, since a read can hang for good on a card that has faulted."""

    def __init__(self, root: Path, gpus: list[dict[str, Any]], out: Path) -> None:
        self.root = root
        self.gpus = gpus
        self.out = out
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Before the job's first process."""
        self._threads.append(threading.Thread(target=self._record_facts, daemon=True))
        with suppress(OSError, AttributeError):  # `bench` also runs where there is no Linux
            sensors = host_load.HostSensors(self.root)
            self._threads.append(threading.Thread(target=self._sample_load, args=(sensors,), daemon=True))
        for thread in self._threads:
            with suppress(RuntimeError):
                thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            with suppress(RuntimeError):
                thread.join(2)

    def _sample_load(self, sensors: host_load.HostSensors) -> None:
        with suppress(Exception), open(self.out / protocol.HOST_LOAD, "w", encoding="ascii", buffering=1) as file:
            file.write(",".join(host_load.COLUMNS) + "\n")
            count = 0
            while True:
                is_last = self._stopped.is_set()
                reading = sensors.read()
                cells = [f"{reading[name]:.3f}" if name in reading else "" for name in host_load.COLUMNS]
                file.write(",".join(cells) + "\n")
                if is_last:
                    return
                count += 1
                self._stopped.wait(host_load.INTERVAL_S * (1 + count // SAMPLES_PER_STEP))

    def _record_facts(self) -> None:
        with suppress(Exception):
            from .host_facts import card_facts, host_facts  # here, so that the job's start does not wait for it

            facts = host_facts(self.root)
            cards = facts["gpus"] = [card_facts(self.root, gpu) for gpu in self.gpus]
            self._write(facts)
            self._stopped.wait()
            for index, gpu in enumerate(self.gpus):
                if gpu["vendor"] != "amd" or not cards[index]["unknown_facts"]:
                    continue
                awake = card_facts(self.root, gpu)  # a card that slept at the start answers once it has worked
                if len(awake["unknown_facts"]) < len(cards[index]["unknown_facts"]):
                    cards[index] = awake
                    self._write(facts)

    def _write(self, facts: dict[str, Any]) -> None:
        draft = self.out / f"{protocol.HOST_FACTS}.tmp"
        try:
            draft.write_text(json.dumps(facts))
            draft.replace(self.out / protocol.HOST_FACTS)
        finally:
            draft.unlink(missing_ok=True)
