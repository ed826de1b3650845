"""Tiny real models with seeded weights, built without PyTorch or TensorFlow."""

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner


def infer(path, *inputs):
    runner = OnnxRunner if path.suffix == ".onnx" else LiteRtRunner
    return runner(path, RuntimeSettings()).run(inputs)


class Weights:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def normal(self, *shape, fan_in=100):
        return (self.random.standard_normal(shape) * np.sqrt(2 / fan_in)).astype(np.float32)


class OnnxBuilder(Weights):
    """Channels come first. Methods take and give values."""

    def __init__(self, *shape, seed=0, opset=20):
        super().__init__(seed)
        self.input = ir.val("x", ir.DataType.FLOAT, shape)
        self.graph = ir.Graph([self.input], [], nodes=[], opset_imports={"": opset}, name="tiny")

    def constant(self, array):
        name = f"weight{len(self.graph.initializers)}"
        value = ir.val(name, const_value=ir.tensor(np.asarray(array), name=name))
        self.graph.register_initializer(value)
        return value

    def op(self, kind, *inputs, **attributes):
        values = [v if isinstance(v, ir.Value) else self.constant(v) for v in inputs]
        node = ir.node(kind, values, attributes, name=f"{kind.lower()}{len(self.graph)}")
        self.graph.append(node)
        return node.outputs[0]

    def conv(self, x, before, after, size=3, groups=1):
        fan_in = before // groups * size * size
        weights = self.normal(after, before // groups, size, size, fan_in=fan_in)
        return self.op("Conv", x, weights, self.normal(after), group=groups, pads=[size // 2] * 4)

    def head(self, x, before, classes=10):
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        weights = self.normal(classes, before, fan_in=before)
        return self.op("Gemm", pooled, weights, self.normal(classes), transB=1)

    def save(self, path, output, *shape):
        output.name, output.dtype = "y", ir.DataType.FLOAT
        output.shape = ir.Shape(shape) if shape else None
        self.graph.outputs.append(output)
        ir.save(ir.Model(self.graph, ir_version=10), path)
        return path


class LiteRtBuilder(Weights):
    """Channels come last. Methods take and give tensor indices."""

    def __init__(self, *shape, seed=0):
        super().__init__(seed)
        subgraph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model = schema.ModelT(3, [], [subgraph], buffers=[schema.BufferT()])
        self.model = Flatbuffer(model)
        self.input = self.model.add_tensor("x", shape)
        subgraph.inputs = [self.input]

    def op(self, kind, *inputs, shape=None, options=None):
        model = self.model
        indices = [v if isinstance(v, int) else model.add_constant("weight", v) for v in inputs]
        name = f"{kind.lower()}{len(model.ops)}"
        output = model.add_tensor(name, shape or model.shape(indices[0]))
        model.ops.append(model.make_op(kind, indices, [output], options))
        return output

    def conv(self, x, after, size=3, relu=False):
        *sides, before = self.model.shape(x)
        weights = self.normal(after, size, size, before, fan_in=before * size * size)
        options = schema.Conv2DOptionsT(strideW=1, strideH=1, fusedActivationFunction=int(relu))
        shape = (*sides, after)
        return self.op("CONV_2D", x, weights, self.normal(after), shape=shape, options=options)

    def depthwise(self, x, size=3):
        channels = self.model.shape(x)[-1]
        weights = self.normal(1, size, size, channels, fan_in=size * size)
        options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
        return self.op("DEPTHWISE_CONV_2D", x, weights, self.normal(channels), options=options)

    def concat(self, *parts):
        shape = (*self.model.shape(parts[0])[:-1], sum(self.model.shape(x)[-1] for x in parts))
        options = schema.ConcatenationOptionsT(axis=-1)
        return self.op("CONCATENATION", *parts, shape=shape, options=options)

    def head(self, x, classes=10):
        batch, *_, before = self.model.shape(x)
        axes = np.array([1, 2], np.int32)
        pooled = self.op("MEAN", x, axes, shape=(batch, before), options=schema.ReducerOptionsT())
        weights, bias = self.normal(classes, before, fan_in=before), self.normal(classes)
        options = schema.FullyConnectedOptionsT()
        shape = (batch, classes)
        return self.op("FULLY_CONNECTED", pooled, weights, bias, shape=shape, options=options)

    def save(self, path, output):
        self.model.tensors[output].name = b"y"
        self.model.subgraph.outputs = [output]
        self.model.write(path)
        return path


def onnx_classifier(path, batch=1, side=16, width=32, seed=0):
    net = OnnxBuilder(batch, 3, side, side, seed=seed)
    x = net.op("Relu", net.conv(net.input, 3, width))
    x = net.op("Relu", net.conv(x, width, width))
    return net.save(path, net.head(x, width), batch, 10)


def onnx_dense(path, seed=0):
    net = OnnxBuilder(1, 256, seed=seed)
    weights = np.random.default_rng(seed).standard_normal((256, 256)).astype(np.float32)
    return net.save(path, net.op("MatMul", net.input, weights), 1, 256)


def litert_classifier(path, batch=1, side=16, width=32, seed=0):
    net = LiteRtBuilder(batch, side, side, 3, seed=seed)
    x = net.conv(net.conv(net.input, width, relu=True), width, relu=True)
    return net.save(path, net.head(x))


CLASSIFIERS = {
    "onnx": (onnx_classifier, "tiny.onnx", (3, 16, 16)),
    "litert": (litert_classifier, "tiny.tflite", (16, 16, 3)),
}


def classifier_project(project, format, **options):
    """Write a model and `samples.npy`, and return the start of a config for them."""
    build, name, shape = CLASSIFIERS[format]
    build(project.folder / name, **options)
    # Noise alone averages out in the pool, and would leave the same scores for every sample.
    tints = np.random.default_rng(1).standard_normal((24, *(3 if n == 3 else 1 for n in shape)))
    samples = project.samples("samples.npy", 24, *shape) + tints
    np.save(project.folder / "samples.npy", samples.astype(np.float32))
    return f"model: {name}\ndata: {{calibration: samples.npy}}\n"
