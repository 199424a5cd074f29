"""Commands that launch give the engine what the release gave it, and answer with the release's keys and exit codes."""

import pytest

from tests.release import launches, shapes
from tests.release.matching import assert_contained, shape_differences
from tests.release.sandbox import frozen_file

LAUNCHES = frozen_file("launches.json")
SHAPES = frozen_file("shapes.json")


@pytest.mark.parametrize("line", LAUNCHES)
def test_the_engine_gets_the_same_arguments_and_work(line, tmp_path):
    assert_contained(LAUNCHES[line], launches.answer(line, tmp_path / "machine"))


@pytest.mark.parametrize("session", SHAPES)
def test_each_answer_keeps_its_keys_and_exit_code(session, tmp_path):
    today = shapes.answer(session, tmp_path / "machine")
    for line, frozen in SHAPES[session].items():
        assert today[line].get("exit_code") == frozen.get("exit_code"), line
        assert list(shape_differences(frozen["shape"], today[line]["shape"])) == [], line
