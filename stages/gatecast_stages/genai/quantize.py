"""This format's `quantize` stage."""

from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import reduce

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.genai.encoder import quantize_encoder
from gatecast_stages.genai.feeds import graph_feeds
from gatecast_stages.genai.folder import Folder
from gatecast_stages.genai.options import LowBitOptions
from gatecast_stages.genai.tokens import log_softmax
from gatecast_stages.graph import Graph, Recipe
from gatecast_stages.onnx.attention.smoothing import SAMPLES
from gatecast_stages.onnx.lowbit.blocks import SMALLEST_BLOCK, Bits
from gatecast_stages.onnx.lowbit.matrices import Matrix, matrices_of
from gatecast_stages.onnx.lowbit.quantize import quantize_matrices
from gatecast_stages.onnx.lowbit.sensitivity import errors_at_four_bits, shared_bits
from gatecast_stages.onnx.model import fix_names, graph_of, read_for_editing, write
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.exclusions import asked_for
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product, Progress

_SAMPLES = {"int4": 32, "int8": 8}
"""Of text, each has up to 128 tokens. At 8 bits they only have to show which inputs are strong."""
_SURVEYED = 16
"""The samples that each layer is rounded for, where that is only to rank the layers."""
_STEPS = 100


def run(job: Job[LowBitOptions]) -> Product:
    assert job.feed
    options, folder = job.options, Folder(job.model.path)
    if job.model.quantized:
        raise InputError("the model is already quantized. Start from the float model")
    samples = [entry.load() for entry in Samples(job.feed).for_search(_SAMPLES[options.weights])]
    models = {part: read_for_editing(path) for part, path in folder.graphs.items()}
    float_layers = QuantizeOptions(
        mode="dynamic", exclude=options.exclude, keep_float=("conv",), hardware=options.hardware
    )
    whole = reduce(Graph.joined, map(graph_of, models.values()))
    recipe = Recipe(float_layers, {}, frozenset(asked_for(whole, float_layers)))
    decoder = models["decoder"]
    if not (matrices := matrices_of(decoder, but=recipe.float_ops)):
        raise InputError(
            f"no layer is left that has float32 weights and a multiple of {SMALLEST_BLOCK} inputs, "
            "which the low-bit kernels need. Choose the float target, or exclude less"
        )
    searches = options.weights == "int4" and options.wide_layers is None and options.growth > 0
    halfway = _STEPS // 2 if searches else 0
    if searches:
        probe = next(graph_feeds(folder, "decoder", samples[-1:]))
        feeds = graph_feeds(folder, "decoder", samples[:-1][:_SURVEYED] or samples)
        progress = _part_of(job.progress, 0, halfway)
        errors = errors_at_four_bits(decoder, matrices, feeds, probe, _divergence, progress)
        bits = shared_bits(errors, options.growth)
    else:
        bits = dict(_stated_bits(matrices, options))
    feeds = graph_feeds(folder, "decoder", samples)
    quantize_matrices(decoder, bits, feeds, _part_of(job.progress, halfway, _STEPS))
    if encoder := models.get("encoder"):
        clips = [clip for clip, _ in samples[:SAMPLES]]
        quantize_encoder(encoder, recipe, clips, job.scratch / "encoder.onnx")
    folder.copy_without_graphs(job.destination)
    for part, model in models.items():
        write(_tidied(model), job.destination / folder.graphs[part].name)
    wide = [matrix.name for matrix, count in bits.items() if count == 8]
    return Product(facts={"wide_layers": [*wide]} if options.weights == "int4" else {})


def _stated_bits(
    matrices: Sequence[Matrix], options: LowBitOptions
) -> Iterator[tuple[Matrix, Bits]]:
    names, wide = [matrix.name for matrix in matrices], set[str]()
    for pattern in ("*",) if options.weights == "int8" else options.wide_layers or ():
        if not (matches := [n for n in names if n == pattern or fnmatchcase(n, pattern)]):
            raise InputError(
                f'wide_layers: "{pattern}" matches no layer. {suggest(pattern, names)}'
            )
        wide.update(matches)
    return ((matrix, 8 if matrix.name in wide else 4) for matrix in matrices)


def _divergence(scores: Array) -> Callable[[Array], float]:
    """Measures other scores as the gate will, by their mean divergence from these."""
    exact = list(map(log_softmax, scores[0]))
    chances = list(map(np.exp, exact))

    def of(other: Array) -> float:
        rows = zip(chances, exact, map(log_softmax, other[0]), strict=True)
        return max(0, float(np.mean([chance @ (mine - theirs) for chance, mine, theirs in rows])))

    return of


def _part_of(progress: Progress, first: int, last: int) -> Progress:
    return lambda done, total: progress(first + (last - first) * done // total, _STEPS)


def _tidied(model: ir.Model) -> ir.Model:
    passes.RemoveUnusedNodesPass()(model)
    fix_names(model)
    return model
