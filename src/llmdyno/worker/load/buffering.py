"""Whether something between the engine and the client holds tokens back.

Chunks that arrive together are only a suspicion: speculation, a fast server and a late client all cause that too. What
sets a buffer apart is that the first token waits for later ones, so a reply of one token begins sooner than a long one.
A buffer that lets the first token through shows in a reply of two tokens, whose end flushes it after one true step.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from .client import Client
from .driver import Phase
from .sample import Sample

TOGETHER = 0.0005  # seconds between two chunks, at most
HELD = 0.015  # seconds; a shorter wait cannot be told from a busy machine's
HELD_SHARE = 0.03  # of the time to the first token
SUSPECT_SHARE = 0.3  # of the replies
# No engine both begins a reply with several chunks at once, and sends this many at once before so long a pause.
LARGE_BURST, LONG_PAUSE = 6, 0.05
LARGE_CHUNK = 16  # tokens, which is more than a step of speculation gives on average
PROBE_TOKENS = 64
SHORT_PROBES, LONG_PROBES, STEP_PROBES = 3, 3, 5
BURST_SHARE = 0.6  # of the chunks, which bursts of three exceed
SHORTEST_STEP = 0.002  # seconds; a quicker server's chunks may come together by themselves
LEAST_SPECULATION_GAIN = 1.4  # with several tokens a step


async def is_buffered(client: Client, phase: Phase) -> bool:
    replies = [sample for sample in phase.completed if sample.times]
    suspects = [sample for sample in replies if _looks_held(sample)]
    if not suspects or len(suspects) < SUSPECT_SHARE * len(replies):
        return False
    if min(map(_wait, replies)) - fmean(phase.lags or [0]) < HELD:
        return False
    tokens = min(max(sample.asked_output or 0 for sample in suspects), PROBE_TOKENS)
    verdict = await _first_token_waits(client, tokens)
    if verdict is None:
        return median(_first_burst(sample.times) for sample in suspects) >= LARGE_BURST
    return verdict


async def _first_token_waits(client: Client, tokens: int) -> bool | None:
    """None if the probes cannot tell: they failed, or the server takes no notice of their length."""
    waits = []
    for _ in range(SHORT_PROBES):
        short = await client.probe(1)
        if short is None or len(short.times) > 2:
            return None
        waits.append(_wait(short))
    unheld = median(waits)
    held = 0
    for number in range(2 * LONG_PROBES):
        long = await client.probe(tokens)
        if long is None:
            return None
        if not _looks_held(long):  # behind a load balancer, the next one may
            if number - held >= LONG_PROBES:
                return False
            continue
        if _wait(long) - unheld < max(HELD, HELD_SHARE * unheld) and not _flushed_by_a_timer(long):
            return False
        held += 1
        if held == LONG_PROBES:
            return True
    return False


async def holds_later_tokens(client: Client, phase: Phase) -> bool:
    """Whether tokens that the engine made one at a time came in bursts."""
    replies = [sample for sample in phase.completed if sample.times]
    suspects = [sample for sample in replies if _comes_in_bursts(sample)]
    if not suspects or len(suspects) < SUSPECT_SHARE * len(replies):
        return False
    step = await _one_step(client)
    if step is None or step < SHORTEST_STEP:
        return False
    tokens = min(max(sample.asked_output or 0 for sample in suspects), PROBE_TOKENS)
    for _ in range(LONG_PROBES):
        long = await client.probe(tokens)
        if long is None or not _comes_in_bursts(long):
            return False
        if fmean(long.itl) * LEAST_SPECULATION_GAIN < step:
            return False
    return True


async def _one_step(client: Client) -> float | None:
    steps = []
    for _ in range(STEP_PROBES):
        pair = await client.probe(2)
        if pair is None or len(pair.times) != 2:
            return None
        steps.append(pair.times[1] - pair.times[0])
    return median(steps)


def _comes_in_bursts(sample: Sample) -> bool:
    gaps = sample.itl
    together = sum(gap <= TOGETHER for gap in gaps)
    return together > BURST_SHARE * len(gaps) and max(gaps) > LONG_PAUSE


def _wait(sample: Sample) -> float:
    return sample.times[0] - sample.sent


def _looks_held(sample: Sample) -> bool:
    times, tokens = sample.times, sample.output_tokens or sample.asked_in_all
    in_one_chunk = len(times) == 1 and tokens > len(sample.choices)
    in_large_chunks = tokens > LARGE_CHUNK * sample.chunks
    # A buffer that is smaller than an event lets its start through, and keeps its end until the next one comes.
    torn = sample.torn_seconds > max(HELD, (times[-1] - times[0]) / 2)
    return _first_burst(times) > 1 or in_one_chunk or in_large_chunks or torn


def _flushed_by_a_timer(sample: Sample) -> bool:
    """A timer may hold a reply of one token just as long as a long one."""
    times, first = sample.times, _first_burst(sample.times)
    if not 1 < first < len(times) or times[first] - times[first - 1] <= LONG_PAUSE:
        return False
    # The first burst holds only what was made between the prefill and the timer's next tick.
    return max(first, _first_burst(times[first:])) >= LARGE_BURST


def _first_burst(times: Sequence[float]) -> int:
    """How many chunks came together with the first."""
    for count, (earlier, later) in enumerate(pairwise(times), 1):
        if later - earlier > TOGETHER:
            return count
    return len(times)
