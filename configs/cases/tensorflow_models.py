"""The TensorFlow models of the cases. `prepare.py` runs this in the TensorFlow toolchain.

Usage: python tensorflow_models.py FOLDER SHRINK CASE...
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from seeded import Layers

SAMPLES = 32


def reidentification(net, images, shrink):
    """After DeepSORT's mars-small128."""
    elu, stem = tf.nn.elu, 32 // shrink
    x = tf.cast(images, tf.float32)
    for _ in range(2):
        x = elu(net.norm(net.conv(x, stem)))
    x = tf.nn.max_pool2d(x, 3, 2, "VALID")
    for number, channels in enumerate(stem * np.array([1, 1, 2, 2, 4, 4])):
        stride = channels // x.shape[-1]
        branch = elu(net.norm(x)) if number else x
        branch = net.conv(elu(net.norm(net.conv(branch, channels, stride=stride))), channels)
        x = (net.conv(x, channels, 1, stride) if stride > 1 else x) + branch
    x = tf.reshape(x, (-1, np.prod(x.shape[1:])))
    x = net.norm(elu(net.norm(net.dense(x, 128))))
    return tf.math.l2_normalize(x, axis=1)


def mobilenet(net, x, shrink):
    """MobileNetV2, with ten outputs."""
    groups = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))

    def active(x):
        return tf.nn.relu6(net.norm(x, shift=1.0))

    x = active(net.conv(x, 32, stride=2))
    for channels, repeats, stride in groups[: len(groups) // shrink + 1]:
        for repeat in range(repeats):
            branch = x if channels == 16 else active(net.conv(x, 6 * x.shape[-1], 1))
            branch = net.conv(active(net.depthwise(branch, 1 if repeat else stride)), channels, 1)
            x = x + net.norm(branch, gain=0.3) if repeat else net.norm(branch)
    x = active(net.conv(x, 1280 // shrink, 1))
    return net.dense(tf.reduce_mean(x, axis=(1, 2)), 10)


def text_lines(net, x, shrink):
    """Nine blocks that leave one row of 120 steps, and a wide layer that scores characters."""
    widths = (32, 64, 64, 128, 128, 256, 256, 256, 512)
    strides = ((1, 1), (2, 2), (1, 1), (2, 2), (1, 1), (2, 1), (2, 1), (2, 1), (2, 1))
    x = net.ranged(x)
    for channels, stride in zip(widths, strides, strict=True):
        x = net.ranged(tf.nn.relu(net.conv_norm(x, channels // shrink, stride, shift=0.5)))
    steps, characters = x.shape[2], 6000 // shrink
    scores = net.ranged(net.dense(tf.reshape(x, (-1, x.shape[3])), characters))
    return tf.reshape(scores, (steps, -1, characters))


def pictures(folder):
    paths = sorted(folder.iterdir())[:SAMPLES]
    return np.stack([np.atleast_3d(Image.open(path)) for path in paths])


def freeze(graph, path):
    path.write_bytes(graph.as_graph_def().SerializeToString())


def save(graph, path):
    shutil.rmtree(path, ignore_errors=True)
    with tf.compat.v1.Session(graph=graph) as session:
        ends = ({name: graph.get_tensor_by_name(f"{name}:0")} for name in ("images", "output"))
        tf.compat.v1.saved_model.simple_save(session, str(path), *ends)


def main(folder, shrink, cases):
    if "reidentification" in cases:
        network = partial(reidentification, shrink=shrink)
        freeze(Layers().graph(network, pictures(folder / "crops"), None), folder / "mars.pb")
    if "calibration" in cases:
        samples = pictures(folder / "frames") / np.float32(255)
        save(Layers().graph(partial(mobilenet, shrink=shrink), samples, 1), folder / "mobilenet")
    if "text-lines" in cases:
        samples = pictures(folder / "lines") / np.float32(255)
        for name, fake_quant in (("lines.pb", False), ("lines-fake-quant.pb", True)):
            net = Layers(fake_quant)
            freeze(net.graph(partial(text_lines, shrink=shrink), samples, 1), folder / name)
        (folder / "lines-ranges.json").write_text(json.dumps(sorted(net.ranges)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
