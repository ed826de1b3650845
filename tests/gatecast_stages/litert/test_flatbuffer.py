import zipfile

from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Recipe
from gatecast_stages.litert.editor import LiteRtEditor
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import litert_classifier


def test_weights_are_aligned_as_the_schema_promises(tmp_path):
    data = litert_classifier(tmp_path / "net.tflite", width=7).read_bytes()
    root = schema.Model.GetRootAs(data)
    buffers = filter(schema.Buffer.DataLength, map(root.Buffers, range(root.BuffersLength())))
    assert {
        data.index(buffer.DataAsNumpy().tobytes()) % 16
        for buffer in buffers
        if buffer.DataLength() > 8
    } == {0}


def test_the_labels_behind_a_model_survive_an_edit(tmp_path):
    with zipfile.ZipFile(path := litert_classifier(tmp_path / "net.tflite"), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    Flatbuffer.read(path).copy().write(edited := tmp_path / "edited.tflite")
    assert zipfile.Path(edited, "labels.txt").read_text() == "cat\ndog"


def test_a_file_with_only_short_op_codes_is_quantized_like_any_other(tmp_path):
    model = Flatbuffer.read(new := litert_classifier(tmp_path / "new.tflite"))
    for code in model.model.operatorCodes:
        code.builtinCode = 0
    model.write(old := tmp_path / "old.tflite")
    for path in (old, new):
        LiteRtEditor(path).quantize(Recipe(QuantizeOptions(mode="dynamic"), {}, frozenset()), path)
    assert old.read_bytes() == new.read_bytes()
