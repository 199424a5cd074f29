"""A hung engine prints no error. Its log ends in lines that say that it waits, and no work follows them."""

from dataclasses import dataclass

from llmdyno.causes.signatures import ALIVE, READY, STARTED, pattern


@dataclass(frozen=True)
class Wait:
    wording: str
    times: int  # how often it must stand, with no work after it
    times_in_start_up: int  # compiling makes an engine wait for minutes
    unchanged: bool = False  # a figure in it moves for as long as work is done


WAITS = (
    Wait(r"Async signal handler still waiting on signal", times=3, times_in_start_up=3),
    # Once a minute
    Wait(r"No available shared memory broadcast block found in \d+ seconds", times=3, times_in_start_up=5),
    Wait(r"Health check failed\. Server couldn't get a response from detokenizer", times=3, times_in_start_up=5),
    Wait(
        r"Avg prompt throughput: 0\.0 tokens/s, Avg generation throughput: 0\.0 tokens/s, "
        r".{0,80}(?:Running|Waiting|Pending): [1-9]",
        times=4,
        times_in_start_up=4,
        unchanged=True,
    ),
)
ANY_WAIT = tuple(wait.wording for wait in WAITS)
MOST_TIMES = max(wait.times_in_start_up for wait in WAITS)
BUILD_LOCK = r"waiting for baton release at (\S+)"


def endless_wait(texts: list[str]) -> str | None:
    """The line that shows a hang."""
    idle = since_last_work(texts)
    has_started = any(pattern((READY, STARTED)).search(text) for text in texts)
    for wait in WAITS:
        found = [text for text in idle if pattern(wait.wording).search(text)]
        needed = wait.times if has_started else wait.times_in_start_up
        if len(found) >= needed and not (wait.unchanged and len(set(found[-needed:])) > 1):
            return found[-1]
    # Printed only once. It is no hang while another process builds what the lock guards.
    if idle and pattern(BUILD_LOCK).search(idle[-1]) and not is_building(idle):
        return idle[-1]
    return None


def since_last_work(texts: list[str]) -> list[str]:
    for index in range(len(texts), 0, -1):
        if pattern(ALIVE).search(texts[index - 1]):
            return texts[index:]
    return texts


def is_building(idle: list[str]) -> bool:
    return any("start build [" in text for text in idle)
