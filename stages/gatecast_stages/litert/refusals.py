"""The ops of a model that the places where LiteRT is deployed would not take.

The analyzer in ai-edge-litert 2.3 calls every model compatible with the GPU, so these are the rules
of the delegate's model builder. It has more, on the settings of single ops.
"""

from collections import Counter

from gatecast_stages.graph import Graph, Op

FLEX = "LiteRT without the Flex delegate"
GPU = "the GPU delegate"
INTEGER_ONLY = "an integer-only device"

_GPU_OPS = frozenset({
    "ABS", "ADD", "ADD_N", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CAST", "CONCATENATION", "CONV_2D",
    "COS", "CUMSUM", "DENSIFY", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "DIV", "ELU",
    "EQUAL", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "FULLY_CONNECTED", "GATHER", "GELU",
    "GREATER", "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOG",
    "LOGICAL_AND", "LOGISTIC", "LSTM", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MIRROR_PAD",
    "MUL", "NEG", "NOT_EQUAL", "ONE_HOT", "PACK", "PAD", "PADV2", "POW", "PRELU", "QUANTIZE",
    "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1",
    "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "RSQRT", "SELECT", "SELECT_V2", "SIGN",
    "SIN", "SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQRT", "SQUARE",
    "SQUARED_DIFFERENCE", "STRIDED_SLICE", "SUB", "SUM", "TANH", "TILE", "TRANSPOSE",
    "TRANSPOSE_CONV", "UNPACK", "Convolution2DTransposeBias", "MaxPoolingWithArgmax2D",
    "MaxUnpooling2D", "Resampler",
})  # fmt: skip
_GPU_MAX_RANK = 4
_GPU_TYPES = ("float32", "float16", "int8", "uint8", "bool")
_GPU_TAKES_INT32 = ("CAST", "GATHER", "ONE_HOT")
_INTEGERS = ("int8", "uint8", "int16")


def refusals(graph: Graph) -> dict[str, dict[str, int]]:
    """Count the ops that each place refuses. Integer-only devices come up for integer models."""
    working = [op for op in graph.ops if not op.converts]
    static = any(graph.tensors[name].dtype in _INTEGERS for op in working for name in op.outputs)
    found = {
        FLEX: [op for op in graph.ops if op.type.startswith("Flex")],
        GPU: [op for op in graph.ops if not _suits_the_gpu(graph, op)],
        INTEGER_ONLY: [op for op in working if static and _gives_floats(graph, op)],
    }
    return {who: dict(Counter(op.type for op in ops)) for who, ops in found.items() if ops}


def _suits_the_gpu(graph: Graph, op: Op) -> bool:
    tensors = [graph.tensors[name] for name in (*op.inputs, *op.outputs)]
    types = (*_GPU_TYPES, "int32") if op.type in _GPU_TAKES_INT32 else _GPU_TYPES
    return op.type in _GPU_OPS and all(
        len(tensor.shape or ()) <= _GPU_MAX_RANK and (tensor.constant or tensor.dtype in types)
        for tensor in tensors
    )


def _gives_floats(graph: Graph, op: Op) -> bool:
    return any(graph.tensors[name].dtype.startswith("float") for name in op.outputs)
