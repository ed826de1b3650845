"""ONNX and LiteRT files that cannot be used are bad input, and take no other file along."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import InputError
from gatecast_stages.onnx.source import load
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.stage import Job
from tests.support.models import CLASSIFIERS, LiteRtBuilder, OnnxBuilder, infer

FLOAT = TensorProto.FLOAT


def model_of(nodes, dtype=FLOAT, shape=(1, 4), opset=20, **keywords):
    ends = [[helper.make_tensor_value_info(name, dtype, shape)] for name in "xy"]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    graph = helper.make_graph(nodes, "g", *ends)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **keywords)


def one_op(kind="Relu", source="x", **keywords):
    return model_of([helper.make_node(kind, [source], ["y"])], **keywords).SerializeToString()


def litert_of(path, *shape):
    net = LiteRtBuilder(*shape)
    return net.save(path, net.op("RELU", net.input)).read_bytes()


def whole(format, path):
    return CLASSIFIERS[format][0](path).read_bytes()


FILES = {
    "empty.onnx": (lambda path: b"", "holds no ONNX graph"),
    "half.onnx": (lambda path: whole("onnx", path)[:9000], "cut short"),
    "litert.onnx": (lambda path: whole("litert", path), "not an ONNX model"),
    "pointer.onnx": (lambda path: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "unknown-op.onnx": (lambda path: one_op("Nothing"), "source model does not run"),
    "dangling.onnx": (lambda path: one_op(source="lost"), "lost"),
    "future.onnx": (lambda path: one_op(opset=99), "99"),
    "strings.onnx": (lambda path: one_op("Identity", dtype=TensorProto.STRING), "Only numbers"),
    "no-rank.onnx": (lambda path: one_op(shape=None), "does not say the shape"),
    "huge.onnx": (lambda path: one_op(shape=(10**6, 10**6)), "over the limit"),
    "empty.tflite": (lambda path: b"", "cut short"),
    "half.tflite": (lambda path: whole("litert", path)[:9000], "cut short"),
    "onnx.tflite": (lambda path: one_op(), "not a LiteRT model"),
    "huge.tflite": (lambda path: litert_of(path, 10**6, 10**6), "over the limit"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_model_that_cannot_be_used_is_bad_input(project, name):
    content, words = FILES[name]
    (path := project.folder / name).write_bytes(content(path))
    target = "onnx" if path.suffix == ".onnx" else "litert"
    try:
        result = project.run(f"model: {name}\ntargets: [{target}]\ngate: {{latency: off}}")
        status, message = result.exit_status, result.builds[0].message
    except InputError as error:
        status, message = 2, str(error)
    assert (status, words in message) == (2, True), message


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", CLASSIFIERS)
def test_any_damaged_byte_is_harmless_to_loading_or_is_bad_input(tmp_path, format):
    build, name, _ = CLASSIFIERS[format]
    data, random = build(path := tmp_path / name, width=1).read_bytes(), np.random.default_rng(0)
    job = Job(LoadOptions(model=str(path)), tmp_path / f"out-{name}", tmp_path, print)
    refused = 0
    for place in random.integers(len(data), size=200):
        path.write_bytes(data[:place] + random.bytes(1) + data[place + 1 :])
        try:
            resolve(f"gatecast_stages.{format}.source:load")(job)
            resolve(format_named(format).describe)(job.destination)
        except InputError:
            refused += 1
    assert 0 < refused < 200


def test_a_folder_is_no_model_file(project):
    (project.folder / "m.onnx").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        project.run("model: m.onnx\ntargets: [onnx]")


@pytest.mark.parametrize("data", ["", "data: {calibration: s.npy}"])
def test_a_free_dimension_cannot_be_made_too_large(project, data):
    net = OnnxBuilder("n", 1000)
    net.save(project.folder / "m.onnx", net.op("Relu", net.input), "n", 1000)
    project.samples("s.npy", 2, 1000)
    result = project.run(f"model: m.onnx\ntargets: [onnx]\n{data}", "gate.dims.n=2000000000")
    assert result.exit_status == 2
    assert "over the limit" in result.builds[0].message


def holding(place, location):
    """A model that adds four numbers from a side file, which it keeps at this place."""
    tensor = TensorProto(name="w", data_type=FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    result = [helper.make_tensor_value_info("v", FLOAT, [4])]
    branch = helper.make_graph([helper.make_node("Identity", ["w"], ["v"])], "b", [], result)
    branch.initializer.append(tensor)
    nodes = [helper.make_node("Constant", [], ["c"], value=tensor)]
    if "branch" in place:
        yes = helper.make_tensor("yes", TensorProto.BOOL, [], [True])
        nodes = [
            helper.make_node("Constant", [], ["yes"], value=yes),
            helper.make_node("If", ["yes"], ["c"], then_branch=branch, else_branch=branch),
        ]
    nodes.append(helper.make_node("Add", ["x", "c"], ["y"]))
    if "function" not in place:
        return model_of(nodes)
    function = helper.make_function("own", "F", ["x"], ["y"], nodes, [helper.make_opsetid("", 20)])
    return model_of([helper.make_node("F", ["x"], ["y"], domain="own")], functions=[function])


@pytest.mark.parametrize("place", ["constant", "branch", "function", "function's branch"])
def test_a_side_file_is_checked_wherever_the_model_names_it(tmp_path, place):
    def loaded(location):
        path.write_bytes(holding(place, location).SerializeToString())
        load(Job(LoadOptions(model=str(path)), tmp_path / "out.onnx", tmp_path, print))
        return tmp_path / "out.onnx"

    (path := tmp_path / "model" / "m.onnx").parent.mkdir()
    for file in (tmp_path / "other.bin", path.with_name("own.bin")):
        file.write_bytes(np.arange(4, dtype=np.float32).tobytes())
    assert infer(loaded("own.bin"), np.ones((1, 4), np.float32))[0].tolist() == [[1, 2, 3, 4]]
    assert b"own.bin" not in onnx.load(loaded("own.bin")).SerializeToString()
    os.link(tmp_path / "other.bin", path.with_name("hard.bin"))
    for location in ("../other.bin", str(tmp_path / "other.bin"), "hard.bin", "a\0"):
        with pytest.raises(InputError, match=r"outside its folder|hard link"):
            loaded(location)
