"""The quick ways of writing must give what the slow ones do."""

import json

import pytest

from llmdyno.report.console import console, print_json, printable, say


@pytest.mark.parametrize("text", ["", "a\tb\nlonger\tc", "[bold]:smile: 12 é", "x " * 300 + "y", "\x1b[2Jend\n"])
def test_a_line_into_a_pipe_is_as_rich_would_write_it(text, capsys):
    console().print(printable(text), style="bold", soft_wrap=True)
    expected = capsys.readouterr().out

    say(text, style="bold")

    assert capsys.readouterr().out == expected


def test_colour_can_be_forced_into_a_pipe(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    say("done", style="bold")

    assert capsys.readouterr().out == "\x1b[1mdone\x1b[0m\n"


@pytest.mark.parametrize("name", ["é \U0001f600", "not UTF-8: \udc80"])
def test_json_is_laid_out_as_by_the_json_module(name, capsys):
    value = {"name": name, "empty": [[], {}], "numbers": [1e300, 10**40, -0.0, 1e-7, None]}

    print_json(value)

    assert capsys.readouterr().out == json.dumps(value, indent=1) + "\n"
