"""The public Python names take and give what they did in the release."""

import pytest

import llmdyno
from llmdyno.errors import InputError
from tests.release import python_api
from tests.release.matching import assert_contained
from tests.release.sandbox import frozen_file

FROZEN = frozen_file("python.json.xz")


def test_signatures_and_results_are_the_releases(tmp_path):
    assert_contained(FROZEN, python_api.answers(tmp_path / "machine"))


def test_a_new_parameter_has_a_default():
    required = FROZEN["signatures"]["analyze"]["path"]["default"]
    for function, parameters in python_api.signatures().items():
        new = parameters.keys() - FROZEN["signatures"][function].keys()
        assert not [name for name in new if parameters[name]["default"] == required]


def test_bad_input_raises_what_it_did(tmp_path):
    for function in (llmdyno.analyze, llmdyno.load_runs):
        with pytest.raises(InputError) as raised:
            function(tmp_path / "absent")
        assert raised.value.message and raised.value.hint and raised.value.exit_code == 2
    with pytest.raises(ValueError):
        llmdyno.compare_samples([1, 0], [1])
