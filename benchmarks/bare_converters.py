"""The converters as their manuals call them. Each runs in its toolchain's Python, without gatecast.

python bare_converters.py FUNCTION SOURCE DESTINATION
"""

import sys
import time
from pathlib import Path

SHAPE = (1, 3, 224, 224)
GREY_SHAPE = (120, 160, 1)


def efficientnet(channels=3):
    """Seeded weights, with batch norm statistics that keep the activations alive."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("efficientnet_b0", in_chans=channels, bn_momentum=1.0)
    with torch.no_grad():
        model(torch.randn(2, channels, *SHAPE[2:]))
    return model.eval()


def make_saved_model(_, destination):
    """A MobileNetV2 for greyscale pictures."""
    import keras
    import numpy as np
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(GREY_SHAPE, weights=None, classes=10)
    for layer in model.layers:
        layer.momentum = 0.0
    model(np.random.default_rng(0).random((8, *GREY_SHAPE)), training=True)
    model.export(destination, input_signature=[tf.TensorSpec((1, *GREY_SHAPE), name="image")])


def pytorch_to_onnx(_, destination, opset=20):
    import torch

    names = {"input_names": ["x"], "output_names": ["y"]}
    example = (torch.randn(SHAPE),)
    torch.onnx.export(
        efficientnet(), example, destination, opset_version=opset, dynamo=False, **names
    )


def make_onnx(_, destination):
    """At an opset that onnx-tf reads without help."""
    pytorch_to_onnx(_, destination, opset=11)


def make_spectrogram_onnx(_, destination):
    import torch

    torch.onnx.export(
        efficientnet(channels=1), (torch.randn(1, 1, 128, 96),), destination, opset_version=11,
        input_names=["x"], output_names=["y"], dynamic_axes={"x": [0], "y": [0]}, dynamo=False,
    )  # fmt: skip


def pytorch_to_litert(_, destination):
    import litert_torch
    import torch

    litert_torch.convert(efficientnet(), (torch.randn(SHAPE),)).export(destination)


def saved_model_to_onnx(source, destination):
    _tf2onnx("--saved-model", source, destination)


def litert_to_onnx(source, destination):
    _tf2onnx("--tflite", source, destination)


def _tf2onnx(flag, source, destination):
    from tf2onnx import convert

    sys.argv = ["tf2onnx", flag, source, "--output", destination, "--opset", "18"]
    convert.main()


def saved_model_to_litert(source, destination):
    import tensorflow as tf

    Path(destination).write_bytes(tf.lite.TFLiteConverter.from_saved_model(source).convert())


def onnx_to_saved_model(source, destination):
    import onnx
    from onnx_tf.backend import prepare

    prepare(onnx.load(source)).export_graph(destination)


def calibrate(source, destination):
    """Writes the seconds from the converter's first request for a sample to its last."""
    import numpy as np
    import tensorflow as tf
    from PIL import Image

    listing = Path(source).with_name("pictures.txt")

    def samples():
        start = time.perf_counter()
        for line in listing.read_text().splitlines():
            picture = Image.open(listing.with_name(line.split()[0]))
            yield [np.asarray(picture, np.float32).reshape(1, *GREY_SHAPE) / 255]
        Path(destination).write_text(str(time.perf_counter() - start))

    converter = tf.lite.TFLiteConverter.from_saved_model(source)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = samples
    converter.convert()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
