"""Graph launches of which the profiler recorded only some kernels.

A trace does not say which graph a launch replays. So a launch counts only if its kernels are a part of those at the
same place in a like step, and the GPU also shows a hole in which the missing ones could have run.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from llmdyno.traces.columns import Trace
from llmdyno.traces.links import Links

_NOTABLE_LOSS = 0.02  # of the full launch's time


@dataclass
class _Replay:
    counts: Counter[int] = field(default_factory=Counter)  # by name
    times: Counter[int] = field(default_factory=Counter)
    idle_before: int = 0
    idle_inside: int = 0
    idle_after: int = 0

    def idle(self, edges: bool) -> int:
        return self.idle_inside + (self.idle_before + self.idle_after if edges else 0)


def thin_graph_launches(trace: Trace, links: Links) -> list[int]:
    if len(links.graph_calls) < 2 or not links.steps:
        return []
    sizes = Counter(links.call)
    groups = [([call for call in calls if sizes[call]], same_size) for calls, same_size in _like_launches(trace, links)]
    groups = [(calls, same_size) for calls, same_size in groups if len({sizes[call] for call in calls}) > 1]
    replays = _replays(trace, links, {call for calls, _ in groups for call in calls}) if groups else {}
    thin = []
    for calls, same_size in groups:
        # Where steps may differ in size, a smaller graph that then waits for the CPU would look like a lost tail.
        full = min((replays[call] for call in calls), key=lambda r: (-r.counts.total(), r.idle(same_size)))
        for call in calls:
            if (own := replays[call]).counts < full.counts:
                lost = sum(full.times[name] * n / full.counts[name] for name, n in (full.counts - own.counts).items())
                hole = own.idle(same_size) - full.idle(same_size)
                if lost > _NOTABLE_LOSS * full.times.total() and hole > lost / 2:
                    thin.append(call)
    return sorted(thin)


def _like_launches(trace: Trace, links: Links) -> list[tuple[list[int], bool]]:
    """Launches at the same place in like steps, and whether those steps are known to hold as many tokens."""
    numbers: dict[object, list[int]] = defaultdict(list)
    for number, step in enumerate(links.steps):
        numbers[step.process].append(number)
    by_step: dict[int, list[int]] = defaultdict(list)
    for call in sorted(links.graph_calls, key=trace.calls.start.__getitem__):
        own, moment = numbers[trace.threads.by_number[trace.calls.lane[call]][0]], trace.calls.start[call]
        before = bisect_right(own, moment, key=lambda number: links.steps[number].start)
        if before and moment <= links.steps[own[before - 1]].end:
            by_step[own[before - 1]].append(call)
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for number, calls in by_step.items():
        step = links.steps[number]
        for place, call in enumerate(calls):
            groups[step.label.tokens, step.label.requests, step.label.phase, step.process, len(calls), place] += [call]
    return [(calls, key[0] is not None) for key, calls in groups.items()]


def _replays(trace: Trace, links: Links, calls: set[int]) -> dict[int, _Replay]:
    starts, ends, names = trace.work.start, trace.work.end, trace.work.name
    replays = {call: _Replay() for call in calls}
    frontier, latest = starts[links.order[0]], None
    for index in links.order:
        replay, gap = replays.get(links.call[index]), max(0, starts[index] - frontier)
        if latest and latest is not replay:
            latest.idle_after = gap
        if replay:
            if replay.counts:
                replay.idle_inside += gap
            else:
                replay.idle_before = gap
            replay.idle_after = 0
            replay.counts[names[index]] += 1
            replay.times[names[index]] += ends[index] - starts[index]
        if ends[index] > frontier:
            frontier, latest = ends[index], replay
    return replays
