"""Writes the SavedModels of `slowdowns.py`, given as BLOCK=PATH. Runs in TensorFlow's toolchain."""

import sys

import numpy as np
import tensorflow as tf

SIDE, WIDTH, BLOCKS = 48, 48, 3
random = np.random.default_rng(0)


def weights(*shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def pointwise(x):
    return tf.nn.relu(tf.nn.conv2d(x, weights(1, 1, WIDTH, WIDTH), 1, "SAME"))


def plain(x):
    return pointwise(tf.nn.depthwise_conv2d(x, weights(3, 3, WIDTH, 1), [1, 1, 1, 1], "SAME"))


def transposes(x):
    x = tf.nn.depthwise_conv2d(x, weights(3, 3, WIDTH, 1), [1, 1, 1, 1], "SAME")
    return tf.transpose(pointwise(tf.transpose(x, [0, 3, 2, 1])), [0, 3, 2, 1])


def split_groups(x):
    parts = [tf.nn.conv2d(part, weights(3, 3, 1, 1), 1, "SAME") for part in tf.split(x, WIDTH, 3)]
    return pointwise(tf.concat(parts, 3))


def log_gamma(x):
    return tf.math.lgamma(plain(x) + 1)


def save(block, path):
    @tf.function(input_signature=[tf.TensorSpec([1, SIDE, SIDE, WIDTH], name="x")])
    def serve(x):
        for _ in range(BLOCKS):
            x = block(x)
        return {"y": tf.reduce_mean(x, [1, 2])}

    tf.saved_model.save(tf.Module(), path, signatures=serve)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, path = argument.partition("=")
        save(globals()[name], path)
