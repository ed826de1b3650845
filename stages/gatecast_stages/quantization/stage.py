"""The `quantize` stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pydantic import JsonValue

from gatecast_stages.artifact import Encoding, Signature, TensorSpec
from gatecast_stages.calibration.statistics import Statistics
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.graph import WEIGHTED, Graph, Op, Quantized, Recipe
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_editor
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization import exclusions
from gatecast_stages.quantization.activations import ranges_for
from gatecast_stages.quantization.biases import with_corrected_biases
from gatecast_stages.quantization.narrowing import failing_ops
from gatecast_stages.quantization.recovery.stage import recover
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product

_ROUNDED_FOR = 128
"""The most samples that int4 weights are rounded for. Of large ones, fewer fit in memory."""


def run(job: Job[QuantizeOptions]) -> Product:
    options = job.options
    stored = {weights.dtype for weights in job.model.weights or () if weights.role != "other"}
    if options.mode == "float16" and stored == {"float16"} and not options.activations:
        return Product(unchanged=True)
    editor = open_editor(job.model)
    graph, whole = editor.graph, editor.graph.joined(editor.inner)
    float_ops = exclusions.asked_for(whole, options) | exclusions.already_quantized(whole)
    if graph.quantized and not _has_float_weights(graph):
        _check_is_as_asked(graph, options)
        if options.io == "float" and not options.integer_only:
            return Product(unchanged=True, facts={"kept_ranges": True})
        float_ops = {op.name for op in graph.ops}
    ranges = {}
    if options.mode == "static":
        statistics = Statistics.load(job.sides["calibrate"])
        ranges = ranges_for(graph, statistics, options, editor.channel_axis)
        float_ops |= exclusions.without_range(graph, ranges)
    recipe = Recipe(options, ranges, frozenset(float_ops))
    signature_of = partial(_with_integer_io, job.model.signature, graph, options.io)
    facts: dict[str, JsonValue] = {}
    warnings = []
    if options.find_failing_ops and (failing := failing_ops(job, editor, recipe)):
        recipe = replace(recipe, float_ops=recipe.float_ops | {op.name for op in failing})
        warnings.append(f"these ops do not run once quantized, and stay float: {_listed(failing)}")
    if options.recovers and not graph.quantized:
        quantized, facts = recover(job, editor, recipe, signature_of)
    else:
        if options.mode == "static" and not graph.quantized:
            editor = with_corrected_biases(job, editor, recipe)
        elif options.weights == "int4":
            recipe = replace(recipe, samples=_real_inputs(job), progress=job.progress)
        quantized = editor.quantize(recipe, job.destination)
    if options.integer_only and quantized.float_ops:
        listed = _listed(quantized.float_ops)
        raise StageError(f"integer_only is set, but these ops have to compute in float: {listed}")
    if quantized.dynamic_ops:
        warnings.append(
            "fixed ranges lose too much, so these layers have int8 weights but find their ranges "
            f"at run time, which an integer-only device cannot: {_listed(quantized.dynamic_ops)}"
        )
    if options.mode == "static":
        facts["float_ops"] = dict(Counter(op.type for op in quantized.float_ops))
    return Product(signature=signature_of(quantized), facts=facts, warnings=tuple(warnings))


def _real_inputs(job: Job[QuantizeOptions]) -> Iterator[Sequence[Array]]:
    """Generated inputs are left out: rounding for them would be worse than to nearest."""
    for entry in Samples(job.feed).for_search(_ROUNDED_FOR) if job.feed and job.feed.path else ():
        yield encode(entry.load(), job.model.signature.inputs)


def _has_float_weights(graph: Graph) -> bool:
    weights = (graph.tensors[op.inputs[1]] for op in graph.ops if op.kind in WEIGHTED)
    return any(weight.constant and weight.dtype == "float32" for weight in weights)


def _check_is_as_asked(graph: Graph, options: QuantizeOptions) -> None:
    """A model that arrives in static int8 is what `mode: static` asks for. No other is."""
    computed = (graph.tensors[name] for op in graph.ops for name in op.outputs)
    dynamic = any(op.type == "DynamicQuantizeLinear" for op in graph.ops)
    static = not dynamic and any(tensor.dtype in ("int8", "uint8", "int16") for tensor in computed)
    if not (static and options.mode == "static"):
        raise InputError(
            f"the model's weights are already quantized, so it cannot be made {options.mode}. "
            "Start from the float model, or choose a float target to keep it as it is"
        )


def _listed(ops: Sequence[Op]) -> str:
    examples = {op.type: op.name for op in reversed(ops)}
    return ", ".join(
        f'{count} {type} (such as "{_tail(examples[type])}")'
        for type, count in Counter(op.type for op in ops).most_common()
    )


def _tail(name: str, length: int = 60) -> str:
    return name if len(name) <= length else f"...{name[-length:]}"


def _with_integer_io(
    signature: Signature, graph: Graph, io: str, quantized: Quantized
) -> Signature:
    def changed(spec: TensorSpec, tensor: str) -> TensorSpec:
        if tensor not in quantized.interface:
            return spec
        (step, zero_point), old = quantized.interface[tensor], spec.encoding or Encoding()
        scale = tuple(value / step for value in old.scale)
        offset = tuple(value / step + zero_point for value in old.offset)
        encoding = old.model_copy(update={"scale": scale, "offset": offset})
        return spec.model_copy(update={"dtype": io, "encoding": encoding})

    return Signature(
        inputs=tuple(map(changed, signature.inputs, graph.inputs)),
        outputs=tuple(map(changed, signature.outputs, graph.outputs)),
    )
