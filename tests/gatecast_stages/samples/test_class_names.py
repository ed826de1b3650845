"""Files of class names, as people and their programs save them."""

import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.samples.class_names import read_class_names

NAMES = ["cat", "café dog", "tench, Tinca"]


@pytest.fixture
def names_in(tmp_path):
    def names_in(content, count=3, name="classes.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_class_names(tmp_path / name, count)

    return names_in


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize(
    "content",
    [
        "\ufeffcat \r\ncafé\xa0dog\r\ntench, Tinca\r\n\r\n",
        "cat\rcafé dog\rtench, Tinca".encode("utf-16"),
        "\n# pets\ncat\ncafé dog\n#and fish\ntench, Tinca\n",
        'Class name;;\ncat;;\ncafé dog;;\n"tench, Tinca";;\n;;',
        "0 cat\n1 café dog\n2 tench, Tinca",
        "2\ttench, Tinca\n0\tcat\n1\tcafé dog",
        'Our classes, May\n\nid,name\n1,cat\n2,café dog\n3,"tench, Tinca"',
        "name;id\ncat;0\ncafé dog;1\ntench, Tinca;2",
        "names:\n  0: cat\n  1: 'café dog'\n  2: tench, Tinca",
    ],
)
def test_classes_read_the_same_however_they_were_saved(names_in, content, count):
    assert names_in(content, count) == NAMES


@pytest.mark.parametrize(
    "content",
    [
        '["cat", "café dog", "tench, Tinca"]',
        '{"1": "café dog", "0": ["cat"], "2": ["tench", "Tinca"]}',
        '{"cat": 0, "tench, Tinca": 2, "café dog": 1}',
        '{"id2label": {"0": "cat", "1": "café dog", "2": "tench, Tinca"}, "layers": 2}',
    ],
)
def test_json_names_classes(names_in, content):
    assert names_in(content, name="classes.JSON") == NAMES


@pytest.mark.parametrize(
    "content",
    [
        'index,mid,display_name\n0.0,/m/1,cat\n2.0,/m/3,"tench, Tinca"\n1.0,/m/2,café dog',
        'May\nLabel;Remarks\ncat;fine\n"café\ndog";\ntench, Tinca;rare',
        "label\tanimal\n0\tcat\n1\tcafé dog\n2\ttench, Tinca",
    ],
)
def test_a_table_s_header_says_where_the_names_are(names_in, content):
    assert names_in(content, name="classes.csv") == NAMES


@pytest.mark.parametrize("content", ["a\n\nb\n\nc", "a, b, c", "Ours\n\nlabel\na\nb\nc"])
def test_the_model_s_count_settles_what_a_file_leaves_open(names_in, content):
    assert names_in(content) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "names",
    [
        ["#1", ",", '"'],
        ["name", "date", "total"],
        ["1 star", "2 stars", "3 stars"],
        ["0 stars", "1 star", "2 stars"],
        ["16:9", "4:3", "1:1"],
        ["2", "1", "0"],
    ],
)
def test_a_name_that_looks_like_something_else_stays(names_in, names):
    assert names_in("\n".join(names)) == names


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.txt", "a\n\nb", r"c\.txt:2: the line is empty"),
        ("c.txt", "# none\n", "names no classes"),
        ("c.txt", "0,a\n2,b", 'gives "b" the number 2, where 1 is due'),
        ("c.txt", "café".encode("latin-1"), "not UTF-8"),
        ("c.csv", "id,name\n0,a\n1,", r"c\.csv:3: a class's name or number is missing"),
        ("c.json", "[1, 2]", "must hold names"),
        ("c.json", "{", "not JSON"),
    ],
)
def test_a_class_is_never_guessed(names_in, name, content, words):
    with pytest.raises(InputError, match=words):
        names_in(content, name=name)
