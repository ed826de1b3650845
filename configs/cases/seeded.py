"""TensorFlow layers whose weights come from a seed, and whose statistics come from samples.

A network is a function of a `Layers` and an input. It runs twice: eagerly on samples, which sets
each batch norm and each fake-quant range as training would, and then into a graph.
"""

import numpy as np
import tensorflow as tf

EPSILON = 1e-3


class Layers:
    def __init__(self, fake_quant=False):
        self.fake_quant, self.ranges = fake_quant, set()
        self._random, self._values = np.random.default_rng(0), []

    def graph(self, network, samples, batch):
        network(self, tf.constant(samples))
        with tf.Graph().as_default() as graph:
            images = tf.compat.v1.placeholder(samples.dtype, (batch, *samples.shape[1:]), "images")
            tf.identity(network(self, images), "output")
        return graph

    def conv(self, x, channels, size=3, stride=1):
        weights = self._weights(size, size, x.shape[-1], channels)
        return tf.nn.conv2d(x, self._rounded(weights), stride, "SAME")

    def depthwise(self, x, stride):
        weights = self._weights(3, 3, 1, x.shape[-1]).reshape(3, 3, -1, 1)
        # Trained filters mostly smooth. Purely random ones amplify noise from layer to layer.
        return tf.nn.depthwise_conv2d(x, weights + 0.3, (1, stride, stride, 1), "SAME")

    def dense(self, x, width):
        product = tf.matmul(x, self._rounded(self._weights(x.shape[-1], width)))
        return tf.nn.bias_add(product, self._weights(100, width)[0])

    def norm(self, x, gain=1.0, shift=0.0):
        mean, variance = self._kept(lambda: _moments(x))
        gains, shifts = (np.full_like(mean, value) for value in (gain, shift))
        if len(x.shape) == 2:
            return tf.nn.batch_normalization(x, mean, variance, shifts, gains, EPSILON)
        fused = tf.compat.v1.nn.fused_batch_norm
        return fused(x, gains, shifts, mean, variance, EPSILON, is_training=False)[0]

    def conv_norm(self, x, channels, stride, shift):
        if not self.fake_quant:
            return self.norm(self.conv(x, channels, stride=stride), shift=shift)
        # Quantization-aware training folds the batch norm, and rounds the folded weights.
        weights = self._weights(3, 3, x.shape[-1], channels)
        mean, variance = self._kept(lambda: _moments(tf.nn.conv2d(x, weights, stride, "SAME")))
        gain = 1 / np.sqrt(variance + EPSILON)
        product = tf.nn.conv2d(x, self._rounded(weights * gain), stride, "SAME")
        return tf.nn.bias_add(product, shift - mean * gain)

    def ranged(self, x):
        if not self.fake_quant:
            return x
        low, high = self._kept(lambda: (min(float(np.min(x)), 0.0), float(np.max(x))))
        self.ranges.add((low, high))
        return tf.quantization.fake_quant_with_min_max_vars(x, low, high)

    def _rounded(self, weights):
        if not self.fake_quant:
            return weights
        most = float(np.abs(weights).max())
        return tf.quantization.fake_quant_with_min_max_vars(weights, -most, most, narrow_range=True)

    def _weights(self, *shape):
        spread = np.sqrt(2 / np.prod(shape[:-1]))
        return self._kept(lambda: self._random.normal(0, spread, shape).astype(np.float32))

    def _kept(self, make):
        if not tf.executing_eagerly():
            return self._values.pop(0)
        self._values.append(make())
        return self._values[-1]


def _moments(x):
    rows = np.reshape(x, (-1, x.shape[-1]))
    return rows.mean(axis=0), rows.var(axis=0)
