import zipfile

from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer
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
