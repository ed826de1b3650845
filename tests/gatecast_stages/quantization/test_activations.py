from dataclasses import replace

import numpy as np
import pytest

from gatecast_stages.calibration.statistics import Statistics
from gatecast_stages.graph import Graph, Op, Tensor
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.activations import answers, ranges_for

NAMES = ("x", "padded", "inner", "y")
GRAPH = Graph(
    ops=tuple(
        Op(after, kind, kind, (before,), (after,))
        for kind, before, after in zip(("pad", "conv", "matmul"), NAMES, NAMES[1:], strict=False)
    ),
    tensors={name: Tensor(name, "float32", (1, 4, 20, 20)) for name in NAMES},
    inputs=("x",),
    outputs=("y",),
)


@pytest.mark.parametrize(
    ("peak", "repeats", "highs"),
    [(2, 2, [2, 2, 1.25, 2]), (9, 2, [3, 3, 3, 9]), (9, 1, [9, 9, 9, 9])],
)
def test_outputs_bounded_inputs_and_few_samples_keep_their_whole_range(peak, repeats, highs):
    statistics = Statistics.empty(NAMES, histograms=False)
    for high in (1, 1, 1, peak) * repeats:
        statistics.add(np.array([[0, high]] * len(NAMES), np.float32))
    ranges = ranges_for(GRAPH, statistics, QuantizeOptions(), channel_axis=1)
    assert [ranges[name][1] for name in NAMES] == highs


@pytest.mark.parametrize(
    ("shape", "channel_axis", "method", "peak", "high"),
    [
        ((None, 512, 7, 7), 1, "mean", 9, 6),
        ((1, 7, 7, 512), -1, "mean", 9, 6),
        ((1, 7, 7, 512), -1, "mean", 1.5, 1.5),
        ((None, 512), 1, "mean", 9, 6),
        ((1, 7, 7, 512), 1, "mean", 9, 3),
        ((1, 512, None, None), 1, "mean", 9, 3),
        ((197, 512), -1, "mean", 9, 3),
        ((1, 8, 512), -1, "mean", 9, 3),
        ((1, 512, 7, 7), 1, "minmax", 9, 9),
    ],
)
def test_a_small_map_gets_headroom_up_to_its_peak(shape, channel_axis, method, peak, high):
    graph = replace(GRAPH, tensors={name: Tensor(name, "float32", shape) for name in NAMES})
    statistics = Statistics.empty(NAMES, histograms=False)
    for one in (1, 1, 1, peak) * 2:
        statistics.add(np.array([[-one, one]] * len(NAMES), np.float32))
    ranges = ranges_for(graph, statistics, QuantizeOptions(ranges=method), channel_axis)
    assert ranges["inner"] == (-high, high)


def test_a_last_layer_keeps_its_peaks_through_a_separate_bias():
    ops = (
        Op("dense", "MatMul", "matmul", ("x", "w"), ("product",)),
        Op("bias", "Add", "add", ("product", "b"), ("y",)),
    )
    tensors = {n: Tensor(n, "float32", (1, 4), n in "wb") for n in ("x", "w", "b", "product", "y")}
    assert answers(Graph(ops, tensors, ("x",), ("y",))) == {"product", "b", "y"}
