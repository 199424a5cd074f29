"""Find the form of request that a server takes, and that misses its prefix cache."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .client import Client
from .driver import Phase
from .engine_metrics import EngineWatch
from .prompts import TOKEN_IDS, Dialect, Uncached
from .sample import Sample
from .target import REDIRECTS

CACHE_HIT_SHARE = 0.02  # of the prompts' tokens, beyond what was meant
FEWER_HITS = 0.1  # of a prompt; a chat template's opening may hit whatever is done
PROBE_TOKENS = 1
_REFUSALS = {400, 422}
_UNKNOWN_ID = re.compile(r"vocab|token.?ids?\b|invalid tokens|out of range", re.IGNORECASE)


def follow_redirect(client: Client, phase: Phase) -> bool:
    """Later requests go straight to where the server points, if that is on the same server."""
    if not phase.samples or any(sample.status not in REDIRECTS for sample in phase.samples):
        return False
    return client.pool.follow(phase.samples[0].location)


async def avoid_refusal(client: Client, phase: Phase) -> bool:
    """Try plainer requests, if the server refused all of them or did not know a token id."""
    statuses = {sample.status for sample in phase.samples}
    by_ids = client.prompts.by_ids
    unknown_id = by_ids and any(_UNKNOWN_ID.search(sample.error) for sample in phase.samples)
    if statuses and statuses <= _REFUSALS:
        candidates = list(_plainer(client))
    elif unknown_id or (by_ids and statuses == {500}):
        candidates = list(_smaller_ids(client.dialect))
    else:
        return False
    # As long as the load's own, lest a request that is too long for the context pass for one of the wrong form.
    tokens = max(sample.asked_output or 1 for sample in phase.samples)
    if not unknown_id and await client.probe(tokens):  # then the form was not the cause
        return False
    for dialect in candidates:
        if await client.probe(tokens, dialect):
            client.speak(dialect)
            return True
    return False


def _smaller_ids(dialect: Dialect) -> Iterator[Dialect]:
    """Text comes last. ATOM takes no ids at all."""
    for ids in TOKEN_IDS:
        if dialect.token_ids and ids.stop < dialect.token_ids.stop:
            yield replace(dialect, token_ids=ids)
    yield replace(dialect, token_ids=None)


def _plainer(client: Client) -> Iterator[Dialect]:
    """Each keeps as much as it can, so a server that refuses only `cache_salt` is still told to ignore EOS."""
    now, load = client.dialect, client.load
    forms = [now]
    if load.prompts and not load.reuse_cache:
        forms.append(replace(now, uncached=Uncached.FRESH_WORDS if load.repeats_prompts else Uncached.NOTHING))
    if load.endpoint != "embeddings":
        if load.ignore_eos:
            forms += [replace(form, ignore_eos=False) for form in forms]
        forms += [replace(form, usage=False) for form in forms]
    for form in forms:
        if form != now:
            yield form
        if client.prompts.by_ids:
            yield from _smaller_ids(form)


def reported_hit_rate(samples: Sequence[Sample]) -> float | None:
    """By the replies' own counts, which unlike /metrics cover no one else's requests."""
    reported = [sample for sample in samples if sample.cached_tokens is not None and sample.input_tokens]
    if not reported:
        return None
    cached = sum(sample.cached_tokens or 0 for sample in reported)
    return cached / sum(sample.input_tokens or 0 for sample in reported)


def hit_rate(samples: Sequence[Sample], watch: EngineWatch) -> float | None:
    reported = reported_hit_rate(samples)
    if reported is None:
        return watch.figures()[0]["prefix_cache_hit_rate"]
    return reported


async def avoid_cache(client: Client) -> bool:
    """If a prompt that is sent again hits the cache, find a way to make it miss. llama-server ignores `cache_salt`."""
    if not client.load.prompts or client.load.reuse_cache or client.dialect.uncached is Uncached.FRESH_WORDS:
        return False
    hits = await _hits_of_a_repeat(client, client.dialect)
    if hits is None or hits <= CACHE_HIT_SHARE:
        return False
    for way in (Uncached.NO_CACHE_PROMPT, Uncached.FRESH_WORDS):
        dialect = replace(client.dialect, uncached=way)
        hits_now = await _hits_of_a_repeat(client, dialect)
        if hits_now is not None and hits_now <= max(hits - FEWER_HITS, CACHE_HIT_SHARE):
            client.speak(dialect)
            return True
    return False


async def _hits_of_a_repeat(client: Client, dialect: Dialect) -> float | None:
    if not await client.probe(PROBE_TOKENS, dialect):
        return None
    with EngineWatch(client.target) as watch:
        repeat = await client.probe(PROBE_TOKENS, dialect)
    return hit_rate([repeat], watch) if repeat else None
