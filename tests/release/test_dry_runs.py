"""Each command line is planned as the release planned it: the same layer wins, and the defaults are the same."""

import pytest

from tests.release import dry_runs
from tests.release.matching import assert_contained
from tests.release.sandbox import frozen_file

ANSWERS = frozen_file("dry_runs.json")


@pytest.mark.parametrize("line", ANSWERS)
def test_the_plan_is_the_releases(line, tmp_path):
    today = dry_runs.answer(line, tmp_path / "machine")
    assert_contained(ANSWERS[line], today, today["json"].get("error", ""))
