"""Work that no GPU need wait for."""

import threading
from collections.abc import Callable

DELAY_S = 3  # by then the card's next container has started, and the two do not compete


class BackgroundWork:
    def __init__(self) -> None:
        self._hurry = threading.Event()
        self._threads: set[threading.Thread] = set()

    def later(self, work: Callable[[], None]) -> None:
        def do() -> None:
            try:
                self._hurry.wait(DELAY_S)
                work()
            finally:
                self._threads.discard(thread)

        thread = threading.Thread(target=do, daemon=True)
        self._threads.add(thread)
        thread.start()

    def finish(self) -> None:
        self._hurry.set()
        for thread in list(self._threads):
            thread.join()
        self._hurry.clear()
