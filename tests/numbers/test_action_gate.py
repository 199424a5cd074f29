import runpy
from pathlib import Path

import pytest
import yaml

from tests.support.cli import REPOSITORY


def arguments(given):
    inputs = yaml.safe_load((REPOSITORY / "action.yml").read_text())["inputs"]
    defaults = {name: entry["default"] for name, entry in inputs.items()}
    steps = runpy.run_path(str(REPOSITORY / ".github/action/steps.py"))
    return steps["arguments"](defaults | given, Path("results"))


@pytest.mark.parametrize(
    ("given", "strict"),
    [({"baseline": "main"}, True), ({"baseline": "main", "strict": "False"}, False), ({"save-baseline": "x"}, False)],
)
def test_the_action_is_not_green_on_an_inconclusive_gate(given, strict):
    assert ("--strict" in arguments(given)) == strict


def test_the_action_saves_a_sweeps_baseline():
    words = arguments({"command": "sweep", "save-baseline": "curve"})
    assert words[0] == "sweep" and "--save-baseline=curve" in words
