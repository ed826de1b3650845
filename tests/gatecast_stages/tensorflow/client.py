"""Reads a SavedModel's path and an `.npz` file's, and puts outputs in place of its inputs."""

import sys

import numpy as np
import tensorflow as tf

while folder := sys.stdin.readline().strip():
    exchange = sys.stdin.readline().strip()
    model = tf.saved_model.load(folder)
    inputs = {name: tf.constant(array) for name, array in np.load(exchange).items()}
    np.savez(exchange, **model.signatures["serving_default"](**inputs))
    print("done", flush=True)
