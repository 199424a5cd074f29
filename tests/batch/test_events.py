"""A launch's events come from the job, and pass through masking twice: beside the GPU, and here."""

import json

import pytest

from llmdyno.execute.launch_events import LaunchEvents
from llmdyno.worker import protocol
from llmdyno.worker.redaction import Redactor
from llmdyno.worker.scrub import scrub

REPORT = {"point": "text", "metrics": {"output_throughput": 1024.5}, "unmeasured": {}, "warnings": [], "extra": {}}


def events_of(out, redactor):
    events = LaunchEvents(redactor)
    events.feed((out / protocol.EVENTS).read_bytes())
    return events


@pytest.mark.parametrize("word", ["text", "point", "output", "output_throughput", "short-outputs", "code", "1024"])
def test_masking_leaves_keys_ids_codes_and_numbers_alone(tmp_path, word):
    warning = {"code": "short-outputs", "message": f"é {word}"}
    protocol.emit(tmp_path, "point", **REPORT | {"warnings": [warning], "extra": {"outputs": [{"text": word}]}})
    samples = tmp_path / "points/text/samples.jsonl"
    samples.parent.mkdir(parents=True)
    samples.write_text('{"output_tokens": 1024}\n')
    size = (tmp_path / protocol.EVENTS).stat().st_size

    scrub(tmp_path, Redactor([word]))

    report = events_of(tmp_path, Redactor([word])).points["text"]
    assert report.metrics == {"output_throughput": 1024.5}
    assert report.warnings == [{"code": "short-outputs", "message": "é " + "*" * len(word)}]
    assert report.extra == {"outputs": [{"text": "*" * len(word)}]}
    assert json.loads(samples.read_text()) == {"output_tokens": 1024}
    assert (tmp_path / protocol.EVENTS).stat().st_size == size


def test_a_real_secret_is_masked_even_as_a_name(tmp_path):
    protocol.emit(tmp_path, "point", **REPORT | {"metrics": {"hf_Xq7Lm2Pz": 1}})

    assert events_of(tmp_path, Redactor(["hf_Xq7Lm2Pz"])).points["text"].metrics == {"[redacted]": 1}


def test_a_malformed_event_is_passed_over(tmp_path):
    protocol.emit(tmp_path, "facts", setup={"versions": 3})
    protocol.emit(tmp_path, "window", point="text", window={"start": "now"})
    protocol.emit(tmp_path, "point", **REPORT | {"point": "bad", "extra": {"outputs": 3}})
    protocol.emit(tmp_path, "stage", name="load", seconds=float("nan"))
    protocol.emit(tmp_path, "point", **REPORT | {"metrics": {"a": "fast", "b": float("inf"), "c": True, "d": 2}})

    events = events_of(tmp_path, Redactor(()))

    assert (events.setup, events.windows, events.stages, list(events.points)) == ({}, {}, {}, ["text"])
    assert events.points["text"].metrics == {"a": None, "b": None, "c": None, "d": 2}
