"""Bytes to text, and the sizes of files."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmdyno.config.yamlfile import parse_yaml
from llmdyno.errors import InputError
from llmdyno.text import decode, encoding_by_start, read_text
from llmdyno.traces.source import Source
from tests.support.in_process import llmdyno

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufeff\0"))


@given(TEXT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_anything_else(text, encoding):
    assert decode(text.encode(encoding)).text == text


@given(st.binary())
def test_what_is_not_unicode_opens_whenever_cp1252_has_its_bytes(data):
    data = b"\xe9 " + data
    try:
        expected = (data.decode("cp1252"), "cp1252")
    except UnicodeDecodeError:
        expected = None
    assert decode(data) == expected


@given(st.sampled_from([b"", b"\xff\xfe", b"\xef\xbb\xbf", b"\x81\x8d", b"\x84\x31\x95\x33"]), st.binary())
def test_a_log_has_an_encoding_whatever_its_bytes(opening, rest):
    assert encoding_by_start(opening + rest + b"\n\n\n") in ("utf_8", "utf_16", "cp1252", "latin_1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_start_that_ends_within_a_character_keeps_its_encoding(encoding):
    data = "{ café 日本語 😊😊".encode(encoding)
    assert {encoding_by_start(data[:end]) for end in range(4, len(data))} == {encoding.replace("-", "_")}


def test_a_charset_that_the_text_mentions_is_not_obeyed():
    text = "<meta charset=windows-1252> café"
    assert decode(text.encode()).text == text


@pytest.mark.parametrize("stray", [b"caf\xe9", "你好".encode("gbk")], ids=["cp1252", "gbk"])
def test_any_command_warns_once_with_the_encoding_and_the_line(workspace, stray):
    (workspace / ".config").mkdir(exist_ok=True)
    (workspace / ".config/settings.yaml").write_bytes("# naïve\nlog_dir: here\n# ".encode() + stray + b"\n")

    errors = llmdyno("status", "--json").stderr

    assert errors.count("warning [encoding]") == 1
    assert "settings.yaml:3" in errors and "cp1252" in errors


def test_bytes_of_no_known_encoding_are_refused_with_their_line(tmp_path):
    (path := tmp_path / "f").write_bytes(b"a\nb\n\x81\x8d")
    with pytest.raises(InputError, match="f:3: this is not text"):
        read_text(path)


def test_memory_follows_neither_the_limit_nor_a_file_past_it(tmp_path):
    (small := tmp_path / "small").write_text("hello")
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(2**29 + 1)
    tracemalloc.start()
    try:
        assert read_text(small, 2**29) == "hello"
        with pytest.raises(InputError, match="limit of 512 MiB"):
            read_text(large, 2**29)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("filler", ["\t", "\r", " \t"])
def test_a_long_run_of_blanks_is_read_in_linear_time(tmp_path, filler):
    (path := tmp_path / "f").write_bytes(f"a: |\n  b\n  {filler * 1_000_000}  c\n".encode())
    assert parse_yaml(read_text(path), "f").plain()["a"].split() == ["b", "c"]


def test_a_trace_with_a_stray_byte_is_warned_of_but_a_database_is_not(tmp_path, capsys):
    for name, content in (("t.json", b'[\n"caf\xe9"]\n'), ("t.db", b"SQLite format 3\0\x81\xff\0\0")):
        (tmp_path / name).write_bytes(content)
        assert b"".join(Source(tmp_path / name).chunks()) == content

    [warning] = capsys.readouterr().err.splitlines()
    assert "t.json:2: this line is not UTF-8, so the file was read as UTF-8, with its bad bytes replaced" in warning
