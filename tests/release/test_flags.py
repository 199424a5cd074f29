"""Every command still takes each flag and argument that the release took."""

import pytest

from tests.release.interface import flags_of
from tests.release.sandbox import Sandbox, frozen_file

FLAGS = frozen_file("flags.json")


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path / "machine")


def spellings(command, takes_value):
    options = [option for option in FLAGS[command]["options"] if option["takes_value"] == takes_value]
    return [spelling for option in options for spelling in option["spellings"]]


@pytest.mark.parametrize("command", FLAGS)
def test_each_spelling_is_accepted(sandbox, command):
    # The whole line is parsed before the help is shown. A switch comes last, where a missing value is an error.
    with_values = [f"{name}=1" if name.startswith("--") else f"{name}1" for name in spellings(command, True)]
    for flags in (" ".join(with_values), *spellings(command, False)):
        answer = sandbox.ask(f"{command} --help {flags}")
        assert answer.exit_code == 0, answer.stderr


@pytest.mark.parametrize("command", FLAGS)
def test_what_could_be_repeated_or_left_out_still_can(sandbox, command):
    frozen, today = FLAGS[command], flags_of(sandbox, command.split()[0])[command]
    repeatable = {name for option in frozen["options"] if option["many"] for name in option["spellings"]}
    single = {name for option in today["options"] if not option["many"] for name in option["spellings"]}
    assert not repeatable & single

    def fewest(arguments):
        return sum(argument["required"] for argument in arguments)

    def most(arguments):
        return float("inf") if any(argument["many"] for argument in arguments) else len(arguments)

    assert fewest(today["arguments"]) <= fewest(frozen["arguments"])
    assert most(today["arguments"]) >= most(frozen["arguments"])
