"""A user's file of Keras layers. Its `keras` is the version that saved the model."""

import keras
import tensorflow as tf

FACTOR = 2.0


@keras.utils.register_keras_serializable()
class Gain(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain * FACTOR


class Unregistered(tf.keras.layers.Layer):
    def call(self, x):
        return x + 1


def squash(x):
    return x / (1 + tf.abs(x))


class Whole(keras.Model):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.dense = keras.layers.Dense(3)

    def call(self, x):
        return self.dense(x)


class Counting(keras.layers.Layer):
    def build(self, shape):
        self.calls = self.add_weight(name="calls", shape=(), initializer="zeros", trainable=False)

    def call(self, x):
        self.calls.assign_add(1.0)
        return x + self.calls
