"""The requests of a test at a depth, one at a time. Each prompt opens with the same `depth` tokens."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, cycle, islice

from ..load.client import Client
from ..load.driver import Phase
from ..load.sample import Sample
from ..replay.driver import send_given
from .spec import DepthLoad

FILL_TOKENS = 4096  # at a time, since a server says nothing during a prefill, and a long silence counts as a hang

Request = tuple[bytes, Sample]


@dataclass
class Samples:
    """The requests that were sent, by their purpose."""

    fills: list[Sample] = field(default_factory=list)  # that first computed the depth
    rewinds: list[Sample] = field(default_factory=list)
    prefills: list[Sample] = field(default_factory=list)
    decodes: list[Sample] = field(default_factory=list)


class DepthDriver:
    def __init__(self, client: Client, load: DepthLoad) -> None:
        self.client = client
        self.load = load
        self.samples = Samples()
        self.indexes = count()
        self.vocabulary = client.prompts.tokens
        self.fresh = random.Random()  # with no seed, so that nothing is in the cache from an earlier run
        own_tokens = max(load.depth - client.prompts.overhead, 0)  # a chat template is a part of the depth
        self.prefix = self.fresh.choices(self.vocabulary, k=own_tokens)
        # Taken in turn, since a cache of single tokens would hold an opening that an earlier request drew by chance.
        self.openings = cycle(self.fresh.sample(self.vocabulary, len(self.vocabulary)))

    async def warm_up(self, phase: Phase) -> None:
        """Fills the cache, and runs both tests once, since an engine may compile kernels for each new shape."""
        await self._run(phase, self._fills())
        if all(sample.failure is None for sample in self.samples.fills):
            await self._run(phase, self._tests(Samples(), min(self.load.decode_steps, self.load.osl or 1)))

    async def run_timed(self) -> Phase:
        phase = Phase("timed", self.load.iterations and 4 * self.load.iterations)
        await self._run(phase, self._iterations(phase))
        rewinds = {sample.index for sample in self.samples.rewinds}
        phase.samples = [sample for sample in phase.samples if sample.index not in rewinds]
        return phase

    async def _run(self, phase: Phase, requests: Iterator[Request]) -> None:
        """Adds them to a phase that may have begun already."""
        began = phase.start
        await send_given(self.client, phase, requests)
        phase.start = began or phase.start

    def _fills(self) -> Iterator[Request]:
        fills, filled, whole = self.samples.fills, 0, len(self.prefix)
        while filled < whole and not (fills and fills[-1].failure):
            pieces_help = len(fills) < 2 or fills[-1].cached_tokens
            filled = min(filled + FILL_TOKENS, whole) if pieces_help else whole
            yield self._request(fills, self.prefix[:filled], 1)

    def _iterations(self, phase: Phase) -> Iterator[Request]:
        for _ in islice(count(), self.load.iterations):
            yield from self._tests(self.samples, self.load.decode_steps)
            if self.load.duration and time.monotonic() - phase.start >= self.load.duration:
                return
            if self.load.iterations is None and all(sample.failure for sample in phase.samples[-4:]):
                return

    def _tests(self, samples: Samples, decode_steps: int) -> Iterator[Request]:
        yield self._rewind(samples)
        yield self._request(samples.prefills, self.prefix + self._new_tokens(self.load.prefill_tokens), 1)
        yield self._rewind(samples)
        # The first token comes from the prompt's own step, and each later one from a single step.
        yield self._request(samples.decodes, self.prefix + self._new_tokens(1), decode_steps + 1)

    def _rewind(self, samples: Samples) -> Request:
        """The depth alone. This request, and not the next, pays for putting away what the last one left."""
        return self._request(samples.rewinds, self.prefix or self._new_tokens(1), 1)

    def _request(self, purpose: list[Sample], tokens: list[bytes], reply_tokens: int) -> Request:
        prompts = self.client.prompts
        sample = Sample(next(self.indexes), len(tokens) + prompts.overhead, reply_tokens)
        purpose.append(sample)
        return prompts.around(b"".join(tokens), reply_tokens), sample

    def _new_tokens(self, length: int) -> list[bytes]:
        return [next(self.openings), *self.fresh.choices(self.vocabulary, k=length - 1)]
