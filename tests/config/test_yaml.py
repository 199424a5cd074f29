import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from llmdyno.config.yamlfile import load_yaml, parse_yaml
from llmdyno.errors import InputError

TEXT = st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1).filter(lambda text: text != "<<")
DATA = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12)


@given(DATA, st.booleans())
def test_it_reads_what_pyyaml_writes(data, flow):
    assert parse_yaml(yaml.safe_dump(data, default_flow_style=flow), "f").plain() == data


@given(st.text("ab:-[]{},&*!|>'\"%@`#? \t\n\x00"))
def test_any_text_gives_a_value_or_an_error_with_its_line(text):
    try:
        assert parse_yaml(text, "f").line >= 1
    except InputError as error:
        assert error.message.split(":")[1].isdigit()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, ending):
    (file := tmp_path / "f.yaml").write_bytes(
        f"---{ending}a:{ending}\xa0\xa0b: café{ending}\t{ending}".encode(encoding)
    )

    assert load_yaml(file).plain() == {"a": {"b": "café"}}


def test_a_file_pasted_with_its_fence_and_indented_with_tabs():
    assert parse_yaml("```yaml\na:\n\t- b: 1\n\t\tc: 2\n```\n", "f").plain() == {"a": [{"b": "1", "c": "2"}]}


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"

    assert parse_yaml(text, "f").plain()["c"] == {"x": "3", "y": "1", "z": "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"f:3: the key 'a' is repeated \(first on line 1\)"),
        ("a:\n  c: [1]\n\tb: 1", "f:3: .*spaces, not tabs"),
        ("a: &a [*a]", "f:1: .* no earlier anchor"),
        ("a: 1\n---\nb: 2", "f:3: a second YAML document"),
        ("[" * 60 + "]" * 60, "nested more than 50"),
        ("[" * 100_000, "nested more than 50"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "200,000 values"),
        (
            "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(20)),
            "200,000 values",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "32 MiB"),
    ],
    ids=["repeat", "tab", "cycle", "documents", "depth", "great-depth", "bomb", "merge-bomb", "text-bomb"],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "f")
