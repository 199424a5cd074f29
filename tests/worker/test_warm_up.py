"""Which iterations count after a brief warm-up, on a made-up engine and clock."""

import json
import os
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from llmdyno.execute.account import seconds_by_part
from llmdyno.execute.launch_events import LaunchEvents
from llmdyno.worker.context import Context
from llmdyno.worker.offline.base import Reply
from llmdyno.worker.redaction import Redactor
from llmdyno.worker.tasks import offline
from tests.support.batches import write

EPOCH = 1_700_000_000
TOKENS = 1000


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """`seconds` are those of the whole iterations, the last for all that follow. Each token is a step."""

    def run(*seconds, compiles_in=(), max_tokens=TOKENS, trace=None, **length):
        clock, asked, traced, watchers = [0.0], [], [], []

        def iterate(tokens):
            asked.append(tokens)
            number = asked.count(max_tokens) if tokens == max_tokens else 0
            spent = seconds[min(number, len(seconds)) - 1] if number else 0.5
            if number in compiles_in:
                os.utime(write(tmp_path / f"cache/kernel{number}", ""), (0, EPOCH + clock[0] + spent / 2))
            clock[0] += spent
            for step_ended in watchers * tokens:
                step_ended()
            return [Reply(input_tokens=1, output_tokens=tokens)]

        @contextmanager
        def watch_steps(step_ended):
            watchers.append(step_ended)
            yield
            watchers.clear()

        driver = SimpleNamespace(run=iterate, watch_steps=watch_steps, memory=dict)
        point = {"id": "text", "workload": "text", "prompts": [[{"text": "a"}]], "chat_template": False}
        point |= {"sampling": {"max_tokens": max_tokens}, **(length or {"duration_s": 30})}
        spec = {"kind": "timed", "engine": "transformers", "points": [point], "inputs": {}, "trace": trace}
        spec |= {"gpus": [{"vendor": "cpu"}], "cache": str(tmp_path / "cache")}
        write(tmp_path / "in/launch.json", json.dumps(spec))
        (tmp_path / "out").mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(offline, "driver_of", lambda _: lambda *_: driver)
            patch.setattr(offline, "trace_iteration", lambda _driver, _tokens, steps, _folder: traced.append(steps))
            patch.setattr(time, "monotonic", lambda: clock[0])
            patch.setattr(time, "time", lambda: EPOCH + clock[0])
            offline.run(Context(tmp_path))

        events = LaunchEvents(Redactor([]))
        events.feed((tmp_path / "out/events.jsonl").read_bytes())
        return SimpleNamespace(
            asked=asked,
            traced_steps=traced,
            metrics=events.points["text"].metrics,
            cache_files=events.windows["text"].cache_files,
            warm_up_s=events.stages["warm-up"],
            account=seconds_by_part(events.parts, {"start": 0.0, "end": clock[0]}, is_script=False),
            samples=(tmp_path / "out/points/text/samples.jsonl").read_text().splitlines(),
        )

    return run


def test_a_first_iteration_that_is_as_fast_as_the_second_counts(launch):
    done = launch(10.05, 10)

    assert done.asked == [32, TOKENS, TOKENS, TOKENS]
    assert done.metrics["output_throughput"] == pytest.approx(3000 / 30.05)
    assert done.account == pytest.approx({"warm-up": 0.5, "timed window": 30.05})


@pytest.mark.parametrize("first_s", [10.25, 14, 9.75, 45])
def test_one_that_is_slower_or_faster_was_warm_up(launch, first_s):
    done = launch(first_s, 10)

    assert (done.metrics["output_throughput"], done.metrics["duration"]) == pytest.approx((100, 30))
    assert len(done.samples) == done.metrics["iterations"] == 3
    assert done.warm_up_s == pytest.approx(0.5 + first_s)
    assert done.account == pytest.approx({"warm-up": 0.5 + first_s, "timed window": 30})


def test_an_iteration_that_is_longer_than_the_window_is_timed_once(launch):
    done = launch(40)

    assert (done.metrics["output_throughput"], done.metrics["iterations"], done.warm_up_s) == (25, 1, 40.5)


@pytest.mark.parametrize(("compiles_in", "inside"), [([1], 0), ([2], 1), ([1, 3], 1), ([], 0)])
def test_only_what_was_compiled_after_the_windows_new_start_is_inside_it(launch, compiles_in, inside):
    counts = launch(14, 10, compiles_in=compiles_in).cache_files

    assert (counts["launch"], counts["end"] - counts["start"], counts["end"]) == (0, inside, len(compiles_in))


@pytest.mark.parametrize(("work", "tokens"), [({"iterations": 3}, TOKENS), ({"max_tokens": 100}, 100)])
def test_counted_or_short_iterations_follow_a_whole_one(launch, work, tokens):
    done = launch(10, **work)

    assert done.asked == [tokens] * 4 and done.warm_up_s == 10


@pytest.mark.parametrize("length", [{"iterations": 3}, {"duration_s": 30}])
def test_the_trace_is_told_the_steps_of_a_whole_iteration(launch, length):
    assert launch(10, trace="timed", **length).traced_steps == [TOKENS]
