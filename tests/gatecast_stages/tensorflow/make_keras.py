"""Writes Keras models with their own layers, or with a state. Runs in the toolchain."""

import json
import sys
import types
from pathlib import Path

import h5py
import keras
import numpy as np
import tf_keras

folder = Path(sys.argv[1])
random = np.random.default_rng(0)
CODE = Path(__file__).with_name("own_layers.py").read_text()


def save(model, name, *shape, calls=1):
    """Saves a model, and then what Keras itself gives on consecutive calls."""
    model.save(folder / name)
    frames = random.standard_normal((calls, *shape)).astype(np.float32)
    arrays = {"in x": frames, "out y": np.stack([model(x) for x in frames])}
    np.savez(folder / f"{name}.npz", **arrays)


for version, library in (("3", keras), ("2", tf_keras)):
    library.utils.set_random_seed(0)
    own = sys.modules["own_layers"] = types.ModuleType("own_layers")
    code = CODE.replace("import keras", f"import {library.__name__} as keras")
    exec(code.replace("tf.keras", "keras"), vars(own))
    layers, suffix = library.layers, {"3": "keras", "2": "h5"}[version]

    x = library.Input((4,), name="x")
    y = own.Gain(name="y")(own.Unregistered()(layers.Dense(3, activation=own.squash)(x)))
    save(library.Model(x, y), f"custom{version}.{suffix}", 2, 4)

    x = library.Input((3, 4), batch_size=1, name="x")
    y = layers.GRU(5, stateful=True, return_sequences=True, name="gru")(x)
    y = layers.Dense(2, name="y")(layers.LSTM(6, stateful=True, name="lstm")(y))
    save(library.Model(x, y), f"stateful{version}.{suffix}", 1, 3, 4, calls=12)

    if library is keras:
        (whole := own.Whole())(np.zeros((1, 4), np.float32))
        save(whole, "whole.keras", 2, 4)
        save(library.Model(x, own.Counting()(x)), "counting.keras", 1, 3, 4)

# A Lambda layer whose class is written as a function, which `load` turns into its plain name.
doubling = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Lambda(lambda x: x * 2)])
doubling.save(folder / "wrapped.h5")
with h5py.File(folder / "wrapped.h5", "a") as file:
    config = json.loads(file.attrs["model_config"])
    layer = config["config"]["layers"][-1]
    layer["class_name"], layer["config"]["module"] = (
        {"class_name": "function", "config": "Lambda"},
        None,
    )
    file.attrs["model_config"] = json.dumps(config)
