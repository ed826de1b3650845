"""The range of each activation, given what the graph does with it."""

import math

from gatecast_stages.calibration.ranges import Range, choose_ranges
from gatecast_stages.calibration.statistics import Statistics
from gatecast_stages.graph import SIGMOID_RESPONDS_TO, WEIGHTED, Graph
from gatecast_stages.options.quantize import QuantizeOptions

_ENOUGH_SAMPLES = 8
"""Among fewer, the largest sample cannot be told to be an outlier."""
_BOUNDED = 2
"""An input whose whole range is within this factor of its usual one gives up one bit at most."""
_FEW_PIXELS = 100
_HEADROOM = 2
"""In a small map, as a network's last layers have, one peak is much of what a channel says. Its
range may be this much wider than that of the average sample."""
_NEVER_FIRED = (0.0, 1.0)
"""For a tensor that was always zero. Kernels refuse a step that is vanishingly small."""


def ranges_for(
    graph: Graph, statistics: Statistics, options: QuantizeOptions, channel_axis: int
) -> dict[str, Range]:
    levels = 65536 if options.activations == "int16" else 256
    ranges = choose_ranges(statistics, options.ranges, options.percentile, levels)
    whole = choose_ranges(statistics, "minmax")
    peaks_matter, inputs = answers(graph), inputs_as_given(graph)
    # The mean extremes of one number, such as a logit, are its mean, and say nothing of its spread.
    lows, highs = statistics.mean_extremes.T
    single = set(statistics.names[lows == highs].tolist())

    def gains_little(name: str) -> bool:
        """Whether to spare a tensor clipping: 16 bits suffice, and a bright picture is usual."""
        bounded = name in inputs and _span(whole[name]) <= _BOUNDED * _span(ranges[name])
        return bounded or levels > 256 or statistics.samples < _ENOUGH_SAMPLES

    def range_of(name: str) -> Range:
        in_a_body = name not in graph.tensors  # Which may not have run on every sample.
        if (
            in_a_body
            or name in single
            or name in peaks_matter
            or (options.ranges == "mean" and gains_little(name))
        ):
            return whole[name]
        shape = graph.tensors[name].shape or ()
        rows = shape[0] if len(shape) == 2 else None  # A sequence may be folded into that axis.
        pixels = rows or pixel_count(graph, name, channel_axis)
        if options.ranges == "mean" and pixels <= _FEW_PIXELS:
            (low, high), (lowest, highest) = ranges[name], whole[name]
            return max(_HEADROOM * low, lowest), min(_HEADROOM * high, highest)
        return ranges[name]

    chosen = {name: range_of(name) for name in ranges}
    floor, ceiling = SIGMOID_RESPONDS_TO
    for name in _logits(graph) & chosen.keys() if levels == 256 else ():
        chosen[name] = (min(max(chosen[name][0], floor), 0), max(min(chosen[name][1], ceiling), 0))
    return {name: limits if _span(limits) else _NEVER_FIRED for name, limits in chosen.items()}


def channel_count(graph: Graph, name: str, axis: int) -> int | None:
    shape = graph.tensors[name].shape
    return shape[axis] if shape and len(shape) in (2, 4) else None


def pixel_count(graph: Graph, name: str, axis: int, free_side: float = math.inf) -> float:
    """The values in one channel of a vector or a picture. For other tensors it is infinite."""
    dims = list(graph.tensors[name].shape or ())
    if len(dims) not in (2, 4):
        return math.inf
    del dims[axis]
    return math.prod(dim or free_side for dim in dims[1:])


def inputs_as_given(graph: Graph) -> set[str]:
    """The inputs, and the tensors that only rearrange or pad them."""
    found = set(graph.inputs)
    for op in graph.ops:
        if op.rearranges and op.inputs[0] in found:
            found.update(op.outputs)
    return found


def _logits(graph: Graph) -> set[str]:
    """The computed tensors that only a sigmoid reads, perhaps once they are rearranged."""
    found = set[str]()
    for op in reversed(graph.ops):
        moves = op.kind in ("reshape", "transpose", "concat") and op.outputs[0] in found
        if moves or op.kind == "sigmoid":
            inner = (n for n in op.inputs if n in graph.producers and n not in graph.outputs)
            found.update(name for name in inner if len(graph.consumers[name]) == 1)
    return found


def _span(limits: Range) -> float:
    return limits[1] - limits[0]


def answers(graph: Graph) -> set[str]:
    """The outputs, and the tensors that reach one with no weights in between."""
    found = set(graph.outputs)
    for op in reversed(graph.ops):
        # A bias or a factor passes peaks on. A residual sum would draw in the whole network.
        joins = op.kind in ("add", "mul") and not any(graph.tensors[n].constant for n in op.inputs)
        mixes = joins or op.kind in (*WEIGHTED, "pool", "mean")
        if not mixes and found.intersection(op.outputs):
            found.update(op.inputs)
    return found
