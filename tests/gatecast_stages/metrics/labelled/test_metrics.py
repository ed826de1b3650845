"""Each metric, from a user's files through a real model, against a value known by hand."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from gatecast_stages.errors import InputError
from tests.support.models import OnnxBuilder
from tests.support.project import passed, stages

PLACES = [(4 + 3 * n, 30 - 2 * n) for n in range(8)]
"""The left and top of a white patch, 20 by 12, in each picture of 128 by 64."""


def verified(project, data, verify="{}", step=""):
    """Gives the build of a chain that has only `verify`, perhaps after one more step."""
    verify = "{gate: {outputs: 'enforce'}}" if step else verify
    config = f"model: model.onnx\ndata: {data}\nstages: [{step}{{verify: {verify}}}]\n"
    return project.run(config + "gate: {latency: off, min_sqnr_db: -100, repair: false}").builds[0]


def score(build):
    fidelity = stages(build)["verify"].fidelity
    assert fidelity.get("metric"), (build.message, build.warnings)
    return fidelity["metric"], fidelity["scores"][fidelity["metric"]]["baseline"]


def swapped(project):
    """A step that puts `other.onnx` in the model's place."""
    project.write("swap.py", "import shutil\ndef swap(a, b): shutil.copy('other.onnx', b)")
    return "{python: {call: 'swap.py:swap', gate: {outputs: off}}}, "


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def patch(left, top, value=255):
    pixels = np.zeros((64, 128))
    pixels[top : top + 12, left : left + 20] = value
    return pixels


def patches(folder):
    for number, (left, top) in enumerate(PLACES):
        save(folder / f"{number}.png", patch(2 * left, top))


def detector(path, shift=0.0):
    """Finds the patch. Its list has a box as y, x, y, x in fractions, and two poor ones."""
    net = OnnxBuilder(1, 1, 64, 64)
    white = net.op("Cast", net.op("Greater", net.input, np.float32(0.5)), to=1)
    edges = []
    for last in (0, 1):
        for across in (3, 2):
            line = net.op("ReduceMax", white, np.int64([1, across]), keepdims=0)
            index = net.op("Cast", net.op("ArgMax", line, axis=1, select_last_index=last), to=1)
            edges.append(
                net.op("Div", net.op("Add", index, np.float32(last + shift)), np.float32(64))
            )
    rest = np.float32([[0.9, 1, 0.1, 0.1, 0.2, 0.2, 0.3, 0, 0.7, 0.7, 0.8, 0.9, 0.2, 0]])
    rows = net.op("Reshape", net.op("Concat", *edges, rest, axis=1), np.int64([1, 3, 6]))
    net.save(path, rows, 1, 3, 6)


def yolo_folder(project):
    patches(project.folder / "set/images")
    for number, (left, top) in enumerate(PLACES):
        box = f"1 {(2 * left + 10) / 128} {(top + 6) / 64} {20 / 128} {12 / 64}"
        project.write(f"set/labels/{number}.txt", box)


LETTERBOXED = "image: {scaling: 0..1, fit: letterbox}"


def test_map_follows_yolo_boxes_through_a_letterbox_and_rejects_moved_ones(project):
    yolo_folder(project)
    detector(project.folder / "model.onnx")
    detector(project.folder / "other.onnx", shift=1)
    build = verified(project, f"{{evaluation: set, {LETTERBOXED}}}", step=swapped(project))
    # A box of 10 by 6 that moves by 1 and 1 overlaps by 45 / 75, which meets 3 of 10 thresholds.
    assert score(build) == ("map", pytest.approx(1))
    assert build.status == "rejected"
    assert "map fell from 100.0% to " in build.message
    assert 0.2 - 1e-6 < build.stages[-1].fidelity["scores"]["map"]["candidate"] < 0.3 + 1e-6


def test_map_takes_coco_ids_with_gaps_and_counts_a_missed_object(project):
    patches(project.folder / "val2017")
    boxes = [(n, [2 * x, y, 20, 12]) for n, (x, y) in enumerate(PLACES)]
    boxes += [(n, [100, 2, 20, 12]) for n in range(8)]  # As many again that the model misses.
    coco = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": 128, "height": 64} for n in range(8)
        ],
        "annotations": [{"image_id": n, "bbox": box, "category_id": 18} for n, box in boxes],
        "categories": [{"id": 3, "name": "car"}, {"id": 18, "name": "dog"}],
    }
    project.write("annotations/instances_val2017.json", json.dumps(coco))
    detector(project.folder / "model.onnx")
    build = verified(project, f"{{evaluation: annotations/instances_val2017.json, {LETTERBOXED}}}")
    assert score(build) == ("map", pytest.approx(51 / 101))  # COCO samples 101 recalls.
    assert build.stages[-1].fidelity["scored"] == ("y",)


def test_boxes_that_cannot_be_read_decide_nothing_until_a_function_decodes_them(project):
    yolo_folder(project)
    detector(project.folder / "model.onnx", shift=64)
    data = f"{{evaluation: set, {LETTERBOXED}}}"
    build = verified(project, data)
    assert "`verify.decode`" in build.warnings[0]
    assert not build.stages[-1].fidelity["scored"]
    named = verified(project, data, "{metric: map}")
    assert (named.status, "map cannot be scored" in named.message) == ("error", True)
    project.write(
        "own.py",
        """
        def boxes(outputs):
            return [[64 * (r[i] - 1) for i in (1, 0, 3, 2)] + [r[4], r[5]] for r in outputs["y"][0]]
        """,
    )
    assert score(verified(project, data, "{decode: 'own.py:boxes'}")) == ("map", pytest.approx(1))


def head(path):
    """A raw head of 16 by 16 places, with a centre and a size, and a second output besides."""
    net = OnnxBuilder(1, 1, 64, 64)
    covered = net.op("AveragePool", net.input, kernel_shape=[4, 4], strides=[4, 4])
    y, x = np.mgrid[2:64:4, 2:64:4].astype(np.float32)
    boxes = np.stack([x, y, np.full_like(x, 4), np.full_like(x, 4)])[None]
    scores = (net.op("Mul", covered, np.float32(factor)) for factor in (0, 0.9))
    rows = net.op("Reshape", net.op("Concat", boxes, *scores, axis=1), np.int64([1, 6, 256]))
    mean = net.op("Flatten", net.op("GlobalAveragePool", net.input))
    mean.name, mean.dtype, mean.shape = "brightness", ir.DataType.FLOAT, ir.Shape([1, 1])
    net.graph.outputs.append(mean)
    net.save(path, rows, 1, 6, 256)


def test_a_raw_head_is_scored_and_the_output_beside_it_keeps_its_own_check(project):
    for number in range(6):
        pixels, (x, y) = np.zeros((64, 64)), (4 * number, 60 - 4 * number)
        pixels[y : y + 4, x : x + 4] = 255
        save(project.folder / f"pictures/{number}.png", pixels)
        project.write(f"boxes/{number}.txt", f"1 {(x + 2) / 64} {(y + 2) / 64} 0.0625 0.0625")
    head(project.folder / "model.onnx")
    build = verified(project, "{evaluation: pictures, truth: boxes, image: 0..1}")
    assert score(build) == ("map", pytest.approx(1))
    assert build.stages[-1].fidelity["scored"] == ("y",)


def test_a_metric_of_the_user_s_is_given_the_labels(project):
    yolo_folder(project)
    detector(project.folder / "model.onnx")
    project.write("own.py", "def kind(outputs, reference, label): return label['boxes'][0][4] + 2")
    build = verified(project, f"{{evaluation: set, {LETTERBOXED}}}", "{metric: 'own.py:kind'}")
    assert score(build) == ("own.py:kind", 3)


def test_a_named_metric_without_its_labels_is_refused_before_any_run(project):
    yolo_folder(project)
    detector(project.folder / "model.onnx")
    with pytest.raises(InputError, match=r"miou needs pictures in .*, which has boxes"):
        verified(project, f"{{evaluation: set, {LETTERBOXED}}}", "{metric: miou}")


def scaled(path, factor, offset, shape=(1, 1, 64, 64)):
    net = OnnxBuilder(*shape)
    values = net.op("Add", net.op("Mul", net.input, np.float32(factor)), np.float32(offset))
    net.save(path, values, *shape)


@pytest.mark.parametrize("white", [1, 255])
def test_miou_leaves_out_what_is_cropped_away(project, white):
    for number in range(4):
        save(project.folder / f"set/images/{number}.png", patch(40, 8 + number))
        mask = patch(50, 8 + number, white) + patch(4, 40, white)
        save(project.folder / f"set/masks/{number}_mask.png", mask)
    scaled(project.folder / "model.onnx", 8, -4)
    build = verified(project, "{evaluation: set, image: {scaling: 0..1, fit: crop}}")
    background = (64 * 64 - 360) / (64 * 64 - 120)
    assert score(build) == ("miou", pytest.approx((120 / 360 + background) / 2))


def test_psnr_finds_the_scale_and_allows_half_a_decibel(project):
    lines = ["input,target"]
    for number in range(4):
        pixels = np.random.default_rng(number).integers(20, 200, (32, 64))
        save(project.folder / f"a{number}.png", pixels)
        save(project.folder / f"b{number}.png", pixels + 5)
        lines.append(f"a{number}.png,b{number}.png")
    project.write("pairs.csv", "\n".join(lines))
    scaled(project.folder / "model.onnx", 2, -1)
    scaled(project.folder / "other.onnx", 2, -1 - 2 / 255)
    build = verified(project, f"{{evaluation: pairs.csv, {LETTERBOXED}}}", step=swapped(project))
    assert score(build) == ("psnr", pytest.approx(20 * np.log10(255 / 5), abs=1e-3))
    assert "psnr fell from 34.15 dB to 32.57 dB" in build.message
    assert "may fall by 0.5 dB" in build.message


def test_error_rates_decode_ctc_and_ask_for_the_alphabet(project):
    lines = []
    for number, (shown, true) in enumerate(
        [("11_1 2", "11 2"), ("2_1 12", "21 1.0"), ("1_2___", "12")]
    ):
        save(project.folder / f"{number}.png", 255 * np.eye(5)[["12 x_".index(c) for c in shown]])
        lines.append(f"{number}.png,{true}")
    project.write("lines.csv", "\n".join(["file,text", *lines]))
    project.write("symbols.txt", "").write_text("1\n2\n \nx\n")
    scaled(project.folder / "model.onnx", 5, 0, (1, 1, 6, 5))
    data = "{evaluation: lines.csv, image: 0..1"
    assert "`data.alphabet`" in verified(project, data + "}").warnings[0]
    data += ", alphabet: symbols.txt}"
    assert score(verified(project, data)) == ("cer", pytest.approx(2 / 12))
    assert score(verified(project, data, "{metric: wer}")) == ("wer", pytest.approx(1 / 5))


@pytest.mark.parametrize("sign", [1, -1])
def test_spearman_ranks_by_one_score_and_decides_nothing_where_the_source_fails(project, sign):
    grades = [0.1, 0.3, 0.2, 0.4, 0.5]
    for number in range(5):
        save(project.folder / f"{number}.png", np.full((4, 4), 40 * number))
    project.write(
        "set.csv", "file,label\n" + "\n".join(f"{n}.png,{g}" for n, g in enumerate(grades))
    )
    net = OnnxBuilder(1, 1, 4, 4)
    mean = net.op("Flatten", net.op("GlobalAveragePool", net.input))
    net.save(project.folder / "model.onnx", net.op("Mul", mean, np.float32(sign)), 1, 1)
    build = verified(project, "{evaluation: set.csv, image: 0..1}")
    fidelity = build.stages[-1].fidelity
    assert fidelity["scores"]["spearman"]["baseline"] == pytest.approx(sign * (1 - 6 * 2 / 120))
    assert fidelity["metric"] == ("spearman" if sign > 0 else None)
    assert any("little better than guessing" in text for text in build.warnings) == (sign < 0)


def language_model(path, sure):
    """Gives this probability to the token that follows in order, out of 11."""
    net = OnnxBuilder(1, 8)
    net.input.dtype = ir.DataType.INT64
    table = np.log(np.where(np.roll(np.eye(11), 1, axis=1), sure, (1 - sure) / 10))
    net.save(path, net.op("Gather", np.float32(table + 3), net.input), 1, 8, 11)


def test_perplexity_leaves_out_padding_and_may_rise_by_a_share(project):
    np.save(project.folder / "ids.npy", [[n, n + 1, n + 2, n + 3, 0, 0, 0, 0] for n in range(1, 7)])
    language_model(project.folder / "model.onnx", 0.5)
    language_model(project.folder / "other.onnx", 0.4)
    build = verified(project, "{evaluation: ids.npy}", step=swapped(project))
    assert score(build) == ("perplexity", pytest.approx(2))
    assert "perplexity rose from 2 to 2.5" in build.message
    passed(project.run(None, "verify.max_drop=0.3"))
