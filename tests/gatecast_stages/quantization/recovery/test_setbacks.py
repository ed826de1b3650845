"""Inexact equalisations, candidates that do not run, and peaks that the samples lack."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.graph import Layer, Recipe
from gatecast_stages.messages.feed import Feed
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.onnx.model import describe
from gatecast_stages.options.quantize import QuantizeOptions, Recovery
from gatecast_stages.quantization.recovery.headroom import head_ranges
from gatecast_stages.quantization.recovery.network import network_of
from gatecast_stages.quantization.recovery.sifting import sifted
from gatecast_stages.quantization.recovery.stage import recover
from gatecast_stages.stage import Job
from tests.support.models import OnnxBuilder, infer, onnx_classifier


def recovered(editor, path, count=24):
    """The search's model and facts."""
    folder, signature = path.parent, describe(path).signature
    shape = (count, *signature.inputs[0].shape[1:])
    np.save(folder / "samples.npy", np.random.default_rng(0).normal(size=shape).astype(np.float32))
    for name in ("out", "scratch"):
        (folder / name).mkdir()
    job = Job(
        options=QuantizeOptions(recover=Recovery(min_cosine=0.97)),
        destination=folder / "out" / path.name,
        scratch=folder / "scratch",
        progress=lambda *_: None,
        input=SimpleNamespace(
            format="onnx",
            path=path,
            signature=signature,
            endings=(),
            size_bytes=path.stat().st_size,
        ),
        feed=Feed(inputs=signature.inputs, path=folder / "samples.npy"),
    )
    recipe = Recipe(job.options, dict.fromkeys(editor.graph.activations, (-4, 4)), frozenset())
    return job.destination, recover(job, editor, recipe, lambda _: signature)[1]


def spoiling(path, count):
    """An editor whose first quantized models are cut short."""
    left = iter(range(count, 0, -1))

    class Spoiling(OnnxEditor):
        def quantize(self, recipe, destination):
            quantized = super().quantize(recipe, destination)
            if next(left, 0):
                destination.write_bytes(destination.read_bytes()[:100])
            return quantized

    return Spoiling(path)


def test_the_search_goes_on_past_a_candidate_that_does_not_load(tmp_path):
    path = onnx_classifier(tmp_path / "net.onnx")
    model, facts = recovered(spoiling(path, 1), path, count=80)
    assert infer(model, np.zeros((1, 3, 16, 16), np.float32))[0].shape == (1, 10)
    assert facts["trade_offs"][0]["label"] == "tighter ranges"


def test_the_runtimes_error_is_raised_if_no_candidate_loads(tmp_path):
    path = onnx_classifier(tmp_path / "net.onnx")
    with pytest.raises(Exception, match="Load model"):
        recovered(spoiling(path, 99), path)


def test_an_inexact_group_is_dropped_and_the_others_stay(tmp_path):
    net = OnnxBuilder(1, 3, 8, 8)
    x = net.op("Relu", net.conv(net.input, 3, 8))
    x = net.op("Relu", net.conv(x, 8, 8, groups=8))
    x = net.op("Relu", net.conv(net.op("Relu", net.conv(x, 8, 8)), 8, 8))
    # By its shapes this is a spatial mean, but it keeps the columns and not the channels.
    x = net.op("ReduceMean", x, np.array([1, 2]), keepdims=0)
    path = net.save(tmp_path / "net.onnx", net.op("Gemm", x, net.normal(8, 8)), 1, 8)
    editor = OnnxEditor(path)
    first, second, _, last, _ = [op for op in editor.graph.ops if editor.layer(op)]
    one, other, final = map(editor.layer, (first, second, last))
    loud = np.float32([120, *[1] * 7])[:, None, None]
    layers = {
        first.name: Layer(one.weights * loud, one.bias),
        second.name: Layer(other.weights / loud, other.bias),
        last.name: Layer(final.weights * np.sqrt(loud), final.bias),
    }
    editor.edited(layers, []).write(path)
    (only,) = recovered(OnnxEditor(path), path)[1]["trade_offs"]
    assert only["loss"] < 0.1


def test_ranges_after_the_pool_reach_past_the_samples_peaks(tmp_path):
    net = OnnxBuilder(1, 4, 2, 2)
    x = net.op("Relu", net.conv(net.input, 4, 8, size=1))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    path = net.save(tmp_path / "net.onnx", net.op("Gemm", x, net.normal(8, 8)), 1, 8)
    editor = OnnxEditor(path)
    samples = net.normal(24, 1, 4, 2, 2, fan_in=2)

    def observe(probes, part, study):
        editor.instrument(probes, probed := path.with_stem("probed"))
        return [study(n, infer(probed, one)) for n, one in enumerate(samples[part])]

    network = network_of(editor, observe, QuantizeOptions())
    *names, _ = editor.graph.producers
    ranges = head_ranges(network, names)
    assert list(ranges) == names[-2:]
    for name, (low, high) in ranges.items():
        assert low == 0
        assert 1.1 < high / network.channels[name].extent[1] < 1.501


@given(bad=st.sets(st.integers(0, 39), max_size=5), checks=st.sampled_from([1, 5, 80]))
def test_sifting_keeps_only_what_held_and_all_of_it_given_the_checks(bad, checks):
    asked = []
    kept = sifted(list(range(40)), lambda some: asked.append(some) or bad.isdisjoint(some), checks)
    assert len(asked) <= (checks if bad else 1)
    assert bad.isdisjoint(kept)
    assert checks < 80 or kept == sorted(set(range(40)) - bad)
