"""Labels that are no classes are found with their samples, or the run stops."""

import json

import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.samples.evaluation import list_evaluation
from gatecast_stages.samples.listing import list_data
from gatecast_stages.samples.truth.alphabet import read_alphabet

BOX = "1 0.5 0.5 0.5 0.25"


def coco(**changes):
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}]
    boxes = [{"image_id": 8, "category_id": 3, "bbox": [1, 2, 3, 4], "iscrowd": 1} | changes]
    return json.dumps({"images": images, "annotations": boxes})


@pytest.fixture
def found(project):
    def read(data, files, truth=None, wanted=None):
        for name, text in {"a.jpg": "", "b.jpg": "", **files}.items():
            project.write(name, text)
        listing = list_evaluation(project.folder / data, truth and project.folder / truth, wanted)
        if listing.truth:  # A worker lists the samples again, without their labels.
            assert [
                row.path for row in list_data(project.folder / data).rows
            ] == listing.truth.samples
        return listing.truth

    return read


@pytest.mark.parametrize(
    ("text", "wanted", "values"),
    [
        ("file,text\na.jpg,12.00\nb.jpg,", None, ["12.00", ""]),
        ('id;transcript;path\n1;"so; then";a.jpg\n2;no;b.jpg', None, ["so; then", "no"]),
        ("a.jpg 12 red apples\nb.jpg 'tis", "transcripts", ["12 red apples", "'tis"]),
        ("a.jpg\tyes, and\nb.jpg\t007", "transcripts", ["yes, and", "007"]),
        ("file;label\na.jpg;0,5\nb.jpg;-2", None, [0.5, -2]),
        ("text,text_pair,relevance\nwho,she,3\nwho,it,0", None, [3, 0]),
        ("file;score\na.jpg;1,250\nb.jpg;0,125", None, [1.25, 0.125]),
        ("file,score\na.jpg,1.250\nb.jpg,2", None, [1.25, 2]),
        ("file,label\na.jpg,1\nb.jpg,0", "numbers", [1, 0]),
        ("file,label,score,text\na.jpg,1,0.5,one\nb.jpg,0,0.1,none", None, None),
    ],
)
def test_a_column_is_read_as_it_was_written(found, text, wanted, values):
    truth = found("set.csv", {"set.csv": text}, wanted=wanted)
    assert (truth and truth.values) == values


@pytest.mark.parametrize("data", ["set", "set/images/val", "set/val.txt"])
def test_yolo_labels_are_found_and_a_picture_without_any_shows_nothing(found, data):
    files = {"set/images/val/a.jpg": "", "set/images/val/b.jpg": "", "set/labels/val/b.txt": BOX}
    truth = found(data, files | {"set/val.txt": "images/val/a.jpg\nimages/val/b.jpg"})
    assert [one.boxes for one in truth.values] == [[], [(0.25, 0.375, 0.75, 0.625, 1, False)]]


@pytest.mark.parametrize("header", ["mask,image", "# hr,lr", "label,file"])
def test_masks_in_the_first_column_are_no_samples(found, project, header):
    truth = found("set.csv", {"set.csv": f"{header}\nb.jpg,a.jpg"}, wanted="pictures")
    assert [*truth.samples, *truth.values] == [str(project.folder / f"{n}.jpg") for n in "ab"]


def test_what_an_editor_or_a_mac_leaves_is_no_label(found):
    debris = {"s/labels/.ipynb_checkpoints/a-checkpoint.txt": BOX}
    assert len(found("s", {"s/images/a.jpg": "", "s/labels/a.txt": BOX} | debris).values) == 1
    files = {"t/a.jpg": "", "t/c.json": coco(), "t/._c.json": coco()}
    assert found("t", files).kind == "boxes"


@pytest.mark.parametrize(("data", "truth"), [("c.json", None), (".", None), (".", "c.json")])
def test_a_coco_file_is_the_data_or_comes_with_it(found, data, truth):
    values = found(data, {"c.json": coco()}, truth).values
    assert [one.boxes for one in values] == [[], [(1, 2, 4, 6, 3, True)]]


@pytest.mark.parametrize(
    ("data", "files", "message"),
    [
        ("c.json", {"c.json": coco(image_id=9)}, "the image 9, which is not listed"),
        ("c.json", {"c.json": coco(bbox=[1, 2, -3, 4])}, "annotations.0.bbox.2"),
        ("c.json", {"c.json": coco().replace("b.jpg", "z.jpg")}, "z.jpg, which is not there"),
        ("s", {"s/images/a.jpg": "", "s/labels/a.txt": "1 5 5 9 9"}, "a.txt:1: give the box in"),
        ("s", {"s/images/a.jpg": "", "s/labels/a.txt": BOX + " 0.9"}, "is no box"),
        ("s", {"s/images/a.jpg": "", "s/labels/a.txt": BOX, "s/labels/z.txt": BOX}, "no picture"),
        ("s", {"s/images/a.jpg": "", "s/images/b.jpg": "", "s/masks/a.png": ""}, "b.jpg has 0"),
        (".", {"c.json": coco()[:-9]}, "c.json:1: this COCO file is damaged"),
        ("s.csv", {"s.csv": "mask,target\nb.jpg,a.jpg"}, "no column is headed as the pictures"),
        ("s.csv", {"s.csv": 'file,score\na.jpg,950\nb.jpg,"1,234"'}, '3: "1,234" may be'),
        ("s.csv", {"s.csv": "file;score\na.jpg;9,5\nb.jpg;1.234"}, '3: "1.234" may be'),
        ("s.csv", {"s.csv": "query,doc,relevance\nwho,she,3\nTotal,,3"}, "3: the second text"),
        ("s.jsonl", {"s.jsonl": '{"query": "who", "doc": ["she"]}'}, '1: "doc" holds more'),
        ("s.csv", {"s.csv": "file,text\na.jpg,yes, and\nb.jpg,no"}, "s.csv:2: there are more"),
        ("s.csv", {"s.csv": "file,score\na.jpg,0.5\nb.jpg,0.1\nb.jpg,"}, "s.csv:4"),
    ],
)
def test_labels_that_would_be_lost_or_misread_stop_the_run(found, data, files, message):
    with pytest.raises(InputError, match=message):
        found(data, files)


def test_an_alphabet_keeps_its_spaces_and_marks(project):
    path = project.folder / "symbols.txt"
    path.write_bytes(b'#\r\n"\r\n \r\n')
    assert read_alphabet(path) == ("#", '"', " ")
    for text in ("a \nb \n \n", "a 0\nb 1\n  2\n", "b 2\n\na 1\n  3\n \n"):
        path.write_text(text)
        assert read_alphabet(path) == ("a", "b", " ")
    with pytest.raises(InputError, match='gives "c" the number 3, where 2 is due'):
        read_alphabet(project.write("gap.txt", "a 0\nb 1\nc 3\n"))
    assert read_alphabet(project.write("v.json", '{"b": 1, "<pad>": 0}')) == ("<pad>", "b")
