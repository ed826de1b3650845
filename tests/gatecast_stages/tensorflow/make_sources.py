"""Writes one small model of every TensorFlow kind into a folder. Runs in the toolchain."""

import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2

v1 = tf.compat.v1
folder = Path(sys.argv[1])
random = np.random.default_rng(0)


def normal(*shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def expect(name, inputs, outputs):
    """What the framework itself computes, with both sides in the order that we expect."""
    arrays = {f"in {key}": value for key, value in inputs.items()}
    np.savez(folder / f"{name}.npz", **arrays, **{f"out {k}": v for k, v in outputs.items()})


def pixels(*shape):
    return random.integers(0, 256, shape, np.uint8)


def two_heads(library):
    """Two inputs and two outputs, neither pair in alphabetical order."""
    library.utils.set_random_seed(0)
    layers = library.layers
    image = library.Input((8, 8, 3), name="pixels")
    ids = library.Input((5,), dtype="int32", name="ids")
    x = layers.BatchNormalization()(layers.Conv2D(8, 3, activation="relu")(image))
    x = layers.GlobalAveragePooling2D()(layers.DepthwiseConv2D(3)(layers.Dropout(0.5)(x)))
    x = layers.Add()([x, layers.GlobalAveragePooling1D()(layers.Embedding(256, 8)(ids))])
    if library is tf_keras:
        x = x * 2.0
    heads = [layers.Dense(4, name="scores")(x), layers.Dense(2, name="boxes")(x)]
    return library.Model([image, ids], heads)


def keras_files():
    for name, library in (("keras3", keras), ("keras2", tf_keras)):
        model = two_heads(library)
        model.save(folder / f"{name}.keras")
        model.save(folder / f"{name}.h5")
        inputs = {"pixels": normal(3, 8, 8, 3) * 14, "ids": pixels(3, 5).astype(np.int32)}
        scores, boxes = model(list(inputs.values()))
        expect(name, inputs, {"scores": scores, "boxes": boxes})
    keras.Sequential([keras.Input((6, 4), name="x"), keras.layers.LSTM(4, name="y")]).save(
        folder / "recurrent.keras"
    )
    marker = str(folder / "ran")
    doubled = tf_keras.layers.Lambda(lambda x, m=marker: (open(m, "w").close(), x * 2)[1], name="y")
    tf_keras.Sequential([tf_keras.Input((4,), name="x"), doubled]).save(folder / "lambda.h5")
    Path(marker).unlink()


class TwoSignatures(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(normal(3, 3, 3, 8))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8, "image")])
    def embed(self, image):
        x = tf.nn.relu(tf.nn.conv2d(tf.cast(image, tf.float32) / 255, self.weights, 2, "SAME"))
        return {"features": tf.reduce_mean(x, [1, 2]), "map": x}

    @tf.function(input_signature=[tf.TensorSpec([1, 8], tf.float32, "features")])
    def score(self, features):
        return {"scores": tf.nn.softmax(features * self.weights[0, 0, 0])}


class Remembering(tf.Module):
    def __init__(self):
        self.rows = tf.Variable(normal(2, 4))

    @tf.function(input_signature=[tf.TensorSpec([1, 4], tf.float32, "x")])
    def __call__(self, x):
        self.rows.scatter_nd_update([[0]], x)
        return {"y": tf.tanh(self.rows)}


def saved_models():
    remembering = Remembering()
    tf.saved_model.save(remembering, folder / "remembering", remembering.__call__)
    module = TwoSignatures()
    signatures = {"serving_default": module.embed, "score": module.score}
    tf.saved_model.save(module, folder / "two_signatures", signatures)
    image, features = pixels(3, 10, 14, 3), normal(1, 8)
    expect("embed", {"image": image}, module.embed(image))
    expect("score", {"features": features}, module.score(features))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "two_signatures"))
    (folder / "two_signatures.tflite").write_bytes(converter.convert())
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [None, 6], "x")
        y = tf.tanh(x @ v1.get_variable("w", initializer=normal(6, 3), use_resource=False))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "version1"), {"x": x}, {"y": y})
        value = normal(3, 6)
        expect("version1", {"x": value}, {"y": session.run(y, {x: value})})


def frozen(name, build, inputs=None, output=None, **flags):
    """Every node stays, as when all of a training graph's variables are made constants."""
    with v1.Session(graph=tf.Graph()) as session:
        build()
        session.run(v1.global_variables_initializer())
        if inputs:
            feeds = {f"{key}:0": value for key, value in (inputs | flags).items()}
            expect(name, inputs, {output: session.run(f"{output}:0", feeds)})
        graph = session.graph.as_graph_def()
        for node in graph.node:
            if node.op == "VariableV2":
                value = tf.make_tensor_proto(session.run(f"{node.name}:0"))
                node.op = "Const"
                for key in set(node.attr) - {"dtype"}:
                    del node.attr[key]
                node.attr["value"].tensor.CopyFrom(value)
    (folder / f"{name}.pb").write_bytes(graph.SerializeToString())


def variable(value):
    return v1.Variable(value, use_resource=False)


def in_training(with_head=True):
    images = v1.placeholder(tf.uint8, [None, 8, 8, 3], "images")
    labels = v1.placeholder(tf.int32, [None], "labels")
    flag = v1.placeholder(tf.bool, [], "is_training")
    x = tf.nn.conv2d(tf.cast(images, tf.float32) / 255, variable(normal(3, 3, 3, 8)), 1, "SAME")
    mean = variable(np.full(8, 0.1, np.float32))

    def learning():
        with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, [0, 1, 2]))]):
            return tf.nn.dropout(x, 0.5)

    x = tf.nn.elu(tf.cond(flag, learning, lambda: x - mean))
    logits = tf.matmul(tf.reduce_mean(x, [1, 2]), variable(normal(8, 4)), name="logits")
    if with_head:
        tf.nn.softmax(logits, name="probabilities")
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    v1.train.AdamOptimizer().minimize(loss)
    v1.summary.scalar("loss", loss)
    v1.train.Saver()


def fake_quantized():
    quantization = tf.quantization
    x = quantization.fake_quant_with_min_max_args(
        v1.placeholder("float32", [1, 8, 8, 3], "x"), -4, 4
    )
    weights = normal(3, 3, 3, 8)
    limits = np.abs(weights).max((0, 1, 2))
    weights = quantization.fake_quant_with_min_max_vars_per_channel(
        weights, -limits, limits, narrow_range=True
    )
    x = tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, weights, 1, "SAME"), normal(1, 8)[0] / 4))
    quantization.fake_quant_with_min_max_vars(x, 0.0, 5.1, name="y")


def one_op(op, shape=(1, 4, 4)):
    return lambda: tf.identity(op(v1.placeholder(tf.float32, shape, "x")), "y")


def writing(x):
    with tf.control_dependencies([tf.io.write_file(str(folder / "written"), "text")]):
        return x + 1


def looping():
    images = tf.cast(v1.placeholder(tf.uint8, [None, 4, 4, 3], "images"), tf.float32)
    x = tf.reshape(tf.map_fn(lambda image: image[:, :, ::-1], images), [-1, 48])
    tf.nn.l2_normalize(x @ variable(normal(48, 4)), 1, name="features")


def branching():
    x = v1.placeholder(tf.float32, [None, 4], "x") @ variable(normal(4, 4))
    x = tf.nn.dropout(x, 1 - v1.placeholder(tf.float32, [], "keep_prob"))
    phase = v1.placeholder_with_default(False, [], "keras_learning_phase")
    tf.identity(tf.cond(phase, lambda: x + tf.random.normal(tf.shape(x)), lambda: tf.tanh(x)), "y")


def frozen_graphs():
    v1.disable_control_flow_v2()
    images = {"images": pixels(3, 8, 8, 3)}
    frozen("training", in_training, images, "probabilities", is_training=False)
    frozen("headless", lambda: in_training(with_head=False))
    frozen("fake_quant", fake_quantized, {"x": normal(1, 8, 8, 3) * 8}, "y")
    frozen("unsupported", one_op(lambda x: tf.linalg.qr(x).q))
    frozen("shapeless", one_op(tf.tanh, None))
    frozen("looping", looping, {"images": pixels(3, 4, 4, 3)}, "features")
    frozen("writing", one_op(writing))
    v1.enable_control_flow_v2()
    frozen("branching", branching, {"x": normal(3, 4)}, "y", keep_prob=1)


def reaching_out():
    """Files that name another one, outside themselves."""
    (notes := folder / "notes.txt").write_text("four")
    for name in ("linked.h5", "apart.h5"):
        shutil.copy(folder / "keras2.h5", folder / name)
    with h5py.File(folder / "linked.h5", "a") as file:
        file["more"] = h5py.ExternalLink("keras2.h5", "/model_weights")
    with h5py.File(folder / "apart.h5", "a") as file:
        file.create_dataset("more", (1,), "f4", external=[(str(notes), 0, 4)])
    with zipfile.ZipFile(shutil.copy(folder / "keras2.keras", folder / "apart.keras"), "a") as file:
        file.write(folder / "apart.h5", "more.weights.h5")
    model = shutil.copytree(folder / "two_signatures", folder / "reaching") / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(model.read_bytes())
    proto.meta_graphs[0].asset_file_def.add(filename="../../notes.txt")
    model.write_bytes(proto.SerializeToString())


keras_files()
saved_models()
reaching_out()
frozen_graphs()
