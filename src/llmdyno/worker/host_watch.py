"""Records the machine for as long as a launch runs: its load, and its settings. Nothing here raises."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import host_load, protocol
from .host_facts import Facts, card_facts, host_facts

SAMPLES_PER_STEP = 7_200  # each further hour's samples come more slowly, as the cards' do


class HostWatch:
    """In threads, since a read can hang for good on a card that has faulted."""

    def __init__(self, root: Path, gpus: list[dict[str, Any]], out: Path) -> None:
        self.root = root
        self.gpus = gpus
        self.out = out
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._sample_load, name="host load", daemon=True),
            threading.Thread(target=self._record_facts, name="host facts", daemon=True),
        ]

    def start(self) -> None:
        for thread in self._threads:
            with suppress(RuntimeError):
                thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            with suppress(RuntimeError):
                thread.join(2)

    def _sample_load(self) -> None:
        with suppress(Exception), open(self.out / protocol.HOST_LOAD, "w", encoding="ascii", buffering=1) as file:
            sensors = host_load.HostSensors(self.root)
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
            facts = host_facts(self.root)
            cards = [card_facts(self.root, gpu) for gpu in self.gpus]
            self._write(facts | {"gpus": cards})
            # A card that slept at the start answers once it has worked.
            self._stopped.wait()
            cards = [self._completed(card, gpu) for card, gpu in zip(cards, self.gpus, strict=True)]
            self._write(facts | {"gpus": cards})

    def _completed(self, card: Facts, gpu: dict[str, Any]) -> Facts:
        if gpu["vendor"] != "amd" or not card["unknown_facts"]:
            return card
        again = card_facts(self.root, gpu)
        return again if len(again["unknown_facts"]) < len(card["unknown_facts"]) else card

    def _write(self, facts: Facts) -> None:
        draft = self.out / f"{protocol.HOST_FACTS}.tmp"
        try:
            draft.write_text(json.dumps(facts))
            draft.replace(self.out / protocol.HOST_FACTS)
        finally:
            draft.unlink(missing_ok=True)
