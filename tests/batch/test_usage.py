"""The command line's own answers: its version, and its errors."""

import json

import pytest

from llmdyno import __version__
from llmdyno.cli.main import main
from tests.support.in_process import llmdyno


def test_version(capsys):
    main(["version"])
    assert capsys.readouterr().out == f"llmdyno {__version__}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("status --limit 0", "--limit"),
        ("status --limit", "--limit"),
        ("status a b", "extra argument"),
        ("bench", "Missing argument"),
        ("baseline shwo", "No such command"),
        ("baseline list --nope", "No such option: --nope"),
    ],
)
def test_a_usage_error_has_our_form(line, message):
    first, hint = llmdyno(*line.split(), code=2).stderr.splitlines()
    assert first.startswith("error: ") and message in first
    assert hint.startswith(f"See 'llmdyno {line.split()[0]}")
    error = json.loads(llmdyno(*line.split(), "--json", code=2).stdout)["error"]
    assert error["exit_code"] == 2


@pytest.mark.parametrize(
    ("line", "near"),
    [
        ("clean --isl", None),
        ("status --list", None),
        ("status -x", None),
        ("status --limti", "--limit"),
        ("status --work", "--workspace"),
        ("run --dry_run", "--dry-run"),
        ("run --repeats", "--repeat"),
    ],
)
def test_only_a_near_flag_is_suggested(line, near):
    hint = llmdyno(*line.split(), code=2).stderr.splitlines()[1]
    assert hint.startswith(f"Did you mean {near}?" if near else "See ")
