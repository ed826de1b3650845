"""The `optimize` stage: constant folding and the usual fusions, by onnxslim, and then algebra."""

import sys
from collections import Counter
from functools import partial

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.algebra.simplify import simplify
from gatecast_stages.onnx.inventory import weights_of
from gatecast_stages.onnx.model import is_large, read, renames_a_weight, weight_bytes, write
from gatecast_stages.onnx.proto import through_proto
from gatecast_stages.onnx.slimming import slim
from gatecast_stages.onnx.tied_weights import tie
from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job, Product

_MAX_GROWTH = 1.5
_SMALL_BYTES = 1_000_000
"""Past both, folding has spelt out a fill. Unpacking small weights need only pass the first."""
_REARRANGING = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Concat", "Mul")


def run(job: Job[OptimizeOptions]) -> Product:
    if not (model := optimized(read(job.model.path))):
        return Product(unchanged=True)  # New bytes would only cost a hash and a gate.
    write(model, job.destination)
    return Product()


def optimized(source: ir.Model) -> ir.Model | None:
    """A simpler copy, or None if there is nothing to gain."""
    # The runtime folds no weight that a caller could replace.
    frozen = passes.RemoveInitializersFromInputsPass()(source).modified
    model = folded(source)
    simplified = not is_large(model) and simplify(model)
    return model if frozen or simplified or _substance(model) != _substance(source) else None


def folded(source: ir.Model) -> ir.Model:
    """A slimmed copy whose weights have not grown much."""
    model = slimmed(source)
    grew = weight_bytes(model) - _MAX_GROWTH * weight_bytes(source)
    if grew > _SMALL_BYTES or (grew > 0 and _packed_values(model) < _packed_values(source)):
        return slimmed(source, size_threshold=_SMALL_BYTES // 1000)
    return model


def slimmed(source: ir.Model, size_threshold: int | None = None) -> ir.Model:
    """An optimized copy, with the same inputs."""
    model = through_proto(source, partial(slim, size_threshold=size_threshold))
    if is_large(model):
        _fold_weights(model)
    tie(model)
    _restore_inputs(model.graph, source.graph)
    return model


def _substance(model: ir.Model) -> Counter[str]:
    """The ops by type, but for those that every runtime and editor drops as it loads a model."""
    nodes = (node for node in model.graph.all_nodes() if not renames_a_weight(node))
    return Counter(node.op_type for node in nodes if node.op_type != "Constant")


def _packed_values(model: ir.Model) -> int:
    """How many weights are stored in fewer than 32 bits."""
    wide = ("float32", "float64")
    return sum(weights.values for weights in weights_of(model) if weights.dtype not in wide)


def _fold_weights(model: ir.Model) -> None:
    """Fold the weights that onnxslim was not shown. A transposed one would stay float."""
    from onnxscript.optimizer import fold_constants

    fold_constants(
        model,
        input_size_limit=sys.maxsize,
        output_size_limit=sys.maxsize,
        should_fold=lambda node: None if node.op_type in _REARRANGING else False,
    )
    passes.RemoveUnusedNodesPass()(model)


def _restore_inputs(graph: ir.Graph, source: ir.Graph) -> None:
    """Put back the inputs that nothing reads. onnxslim 0.1 drops them, and callers feed them."""
    kept = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    graph.inputs.extend(
        kept.get(value.name) or ir.Value(name=value.name, type=value.type, shape=value.shape)
        for value in source.inputs
    )
