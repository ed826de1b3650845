"""Lists of samples, as people and their programs save them."""

import json
import os
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gatecast_stages.errors import InputError
from gatecast_stages.samples.labels import class_indices
from gatecast_stages.samples.listing import list_data

A, B = "my photos/a 1.jpg", "café, old.PNG"
FILES = [(A, "3"), (B, "12")]


@pytest.fixture
def listed(tmp_path):
    def listed(content, name="list.txt", labels=True):
        for file in (A, B, "notes.xyz", "plain.png"):
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).touch()
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = list_data(tmp_path / name, labels).rows
        return [(*(row.text or [row.path.removeprefix(f"{tmp_path}/")]), row.label) for row in rows]

    return listed


@pytest.mark.parametrize(
    "content",
    [
        f"{A} 3\n{B} 12\n",
        f"{A}\t3\r\n{B}\t12",
        f"{A} 3\r{B} 12\r",
        f"\ufeff{A};3\n;\n\n{B};12\n",
        f"{A} 3\n{B} 12\n".encode("utf-16"),
        f'path,label\n{A},3\n"{B}",12\n',
        f'sep=,\nValidation set, May\n\nFile, Label\n"{A}", 3.0\n"{B}", 1.2E+01\n',
        f"id;Class ID;file;width\n1;3;{A};640\n2;12;{B};480\n",
        f"label\tfile\n3\t{A}\nlabel\tfile\n12\t{B}\n",
        f"# exported by hand\n  {A}   3 640 480\n'{B}' 12\n",
        unicodedata.normalize("NFD", f"{A} 3\n{B} 12\n").replace("/", "\\"),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(listed, content):
    assert listed(content) == [(A, "3"), (B, "12")]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("file,gt,note", "F,L,ok"),
        ("file,note,Ground Truth", "F,ok,L"),
        ("file,label,note\n-,index,text", "F,L,ok"),
        ("file,width,label\n,px,", "F,640,L"),
        ("file,width,label\npath,px,class", "F,640,L"),
        ("file,note,label\n---,---,---", "F,ok,L"),
        ("file,note,label\n==========", "F,ok,L"),
        (",file,note,label,\n,:---,---,---:,", ",F,ok,L,"),
        ("Images, May, 2024\nfile,note,label", "F,ok,L"),
        ("Export, date, checked", "F,L"),
        ("Export, date", "F,L"),
        ("# file,width,label", "F,640,L"),
        (",file,breed", "L0,F,L"),
        ("file,breed,note", "F,L,"),
        ("", "F,,L"),
    ],
)
def test_labels_are_found_under_any_header(listed, above, row, delimiter):
    rows = (row.replace("L", n).replace(",", delimiter).replace("F", f'"{f}"') for f, n in FILES)
    assert listed("\n".join([above.replace(",", delimiter), *rows]), "l.csv") == FILES


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("l.txt", "file width label\nplain.png 640 3", "3"),
        ("l.txt", "Picture set labels\nplain.png 3", "3"),
        ("l.jsonl", '{"file": "plain.png", "note": "ok", "gt": 3}', "3"),
        ("l.csv", "text,gt\n---,---\nfine,3", "3"),
        ("l.txt", "sentence\tlabel\nfine\t3", "3"),
        ("l.csv", "file,width,height\nplain.png,640,480", None),
        ("l.csv", "idx,question,context\n0,why,because", None),
    ],
)
def test_other_tables_keep_their_labels_and_invent_none(listed, name, content, label):
    assert [row[-1] for row in listed(content, name)] == [label]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("l.csv", f"file,breed,note\n{A},3,ok", 'l.csv:2: .* could be in "breed" or "note"'),
        ("l.csv", f"7,3,{A}", "could be in number 1 or number 2"),
        ("l.csv", f"file,note,label\n{A},3", "number 3, is empty on every line"),
        ("l.jsonl", json.dumps({"file": A, "breed": 3, "age": 4}), '"breed" or "age"'),
        ("l.csv", "text,sentiment\nfine,1", 'could be in "sentiment"'),
        ("l.txt", "fine\t1\ndull\t0", "l.txt:1: most lines seem to hold a label"),
    ],
)
def test_labels_that_cannot_be_told_stop_an_evaluation_alone(listed, name, content, words):
    with pytest.raises(InputError, match=words):
        listed(content, name)
    assert {row[-1] for row in listed(content, name, labels=False)} == {None}


def test_a_picture_outside_the_class_folders_does_not_drop_every_label(tmp_path):
    (tmp_path / "cat").mkdir()
    for name in ("cat/1.jpg", "cover.jpg"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"cover\.jpg is in no class's folder"):
        list_data(tmp_path, labels=True)
    assert len(list_data(tmp_path).rows) == 2


def test_json_lines_name_files_or_hold_text(listed):
    files = [{"label": 3, "image": A}, {"image": B, "label": "cat"}]
    assert listed("\n".join(map(json.dumps, files)), "m.jsonl") == [(A, "3"), (B, "cat")]
    assert listed(json.dumps(files, indent=1), "m.json") == [(A, "3"), (B, "cat")]
    commented = "\r\n".join(["# May", *(f"{json.dumps(file)}," for file in files), "// end"])
    assert listed(commented, "M.JSONL") == [(A, "3"), (B, "cat")]
    texts = [{"text": "one\ntwo", "text_pair": "three", "label": 0}]
    assert listed(json.dumps(texts[0]), "m.jsonl") == [("one\ntwo", "three", "0")]


def test_a_markdown_fence_is_no_sample(listed):
    pairs = '```csv\nquery,passage\nwho,"a\n```\nb"\nwhy,c\n```\n'
    assert listed(pairs, "p.csv") == [("who", "a\n```\nb", None), ("why", "c", None)]
    assert listed(f"~~~\n{A} 3\n{B} 12\n~~~\n") == FILES


def test_text_keeps_its_punctuation(listed):
    lines = ['Good, "very" good; 10', "# 1 film", "I opened holiday.jpg"]
    assert listed("\n".join(lines)) == [(line, None) for line in lines]
    assert listed('sentence\tlabel\n"Odd, quote\t1\nb\t0\n', "t.tsv") == [
        ('"Odd, quote', "1"),
        ("b", "0"),
    ]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab é,;"|\n', min_size=1).map(lambda text: f"a{text}b"), min_size=1),
    st.sampled_from(",;\t"),
)
def test_quoted_text_survives_any_delimiter(listed, texts, delimiter):
    rows = ('"' + text.replace('"', '""') + f'"{delimiter}{n}' for n, text in enumerate(texts))
    found = listed("\r\n".join([f"Text{delimiter}Label", *rows]), "t.csv")
    assert found == [(text, str(n)) for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("l.txt", f"{A} 3\ngone.jpg 4", r"l\.txt:2: .*gone\.jpg does not exist"),
        ("l.txt", f"{A} 3\n{B}", r"l\.txt:2: give every sample a label"),
        ("l.txt", f"notes.xyz 1\n{A} 3", r'l\.txt:1: "notes\.xyz.*" is not a picture'),
        ("l.txt", f"{B} 3".encode("latin-1"), "not UTF-8"),
        ("net.onnx", b"\x08\x0a\x12\xff\0", "or name a folder"),
        ("l.txt", "\n", "has no pictures"),
        ("l.csv", "review,stars\nfine,3", 'no "text" column'),
        ("l.csv", "text,label\nfine, really,1", r"l\.csv:2: more cells"),
        ("l.csv", "path,label\n", "has no pictures"),
        ("l.jsonl", '{"text": "a"}\n[1]', r"l\.jsonl:2: each line"),
        ("l.json", '[\n{"text": "a"}\n{"text": "b"}]', r"l\.json:3: this is not JSON"),
        pytest.param("l.json", "[" * 10**5, "not JSON", id="deep"),
        ("l.xlsx", "PK", "Save it as CSV"),
        ("l.zip", "PK", "Unpack it"),
        ("l.pkl", "", "numpy.savez"),
    ],
)
def test_a_wrong_list_names_its_line(listed, name, content, words):
    with pytest.raises(InputError, match=words):
        listed(content, name)


def test_folders_are_classes_and_debris_is_skipped(tmp_path):
    for name in ("dog/1.jpg", "cat/x/2.JPG", "cat/._2.jpg", ".DS_Store", "__MACOSX/a.jpg", "a.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    assert [row.label for row in list_data(tmp_path, labels=True).rows] == ["cat", "dog"]
    assert not list_data(tmp_path).labelled


def test_no_sample_of_a_folder_is_left_out_unseen(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    for name in ("a.jpg", "a.HEIC", "inner/b.heic"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"b\.heic is in a format that is not read"):
        list_data(tmp_path)
    (tmp_path / "inner/b.png").symlink_to("gone.png")
    with pytest.raises(InputError, match=r"b\.png is a broken link"):
        list_data(tmp_path)

    def scandir(folder, real=os.scandir):  # Permissions do not bind root, who may run this.
        if folder.endswith("inner"):
            raise PermissionError(13, "Permission denied", folder)
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(InputError, match="inner cannot be read: Permission denied"):
        list_data(tmp_path)


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.npy")
    with pytest.raises(InputError, match="neither a file nor a folder"):
        list_data(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        (["10", "2"], [], [10, 2]),
        (["10", "2"], ["1", "10", "2", *"abcdefghi"], [1, 2]),
        (["Big_Fish", "n01440764"], ["n01440764 tench", "shark, big fish", *"abcdefghij"], [1, 0]),
        (list("lkjihgfedcba"), [], range(11, -1, -1)),
    ],
)
def test_labels_become_indices(labels, classes, indices):
    assert class_indices(labels, classes, 12, True) == dict(zip(labels, indices, strict=True))


@pytest.mark.parametrize(
    ("labels", "classes", "words"),
    [
        (["cat", "dog"], [], "classes: FILE"),
        (["crane"], ["crane, bird", "crane, machine"], '"crane" is not'),
        (["1", "12"], [], "count from 0. These seem to count from 1"),
        (["-1", "2"], [], '"-1" is not'),
        (["9" * 5000], [], "is not a class index"),
        (["a"], list("abcdefghijk"), "11 classes are named, but the model scores 12"),
    ],
)
def test_a_label_is_never_guessed(labels, classes, words):
    with pytest.raises(InputError, match=words):
        class_indices(labels, classes, 12, True)
