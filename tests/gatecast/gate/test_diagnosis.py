import pytest

from gatecast.gate.comparison import Side
from gatecast.gate.diagnosis import slowdown
from gatecast.gate.profiles import by_layer, family, short_name
from gatecast.gate.report import Timing
from gatecast_stages.artifact import Artifact
from gatecast_stages.inference.islands import Node, float_islands
from gatecast_stages.messages.measurements import Execution, Layer


def layers(*rows):
    return [Layer(name=name, type=type, ms=ms) for name, type, ms in rows]


def diagnose(before, after, was=None, now=None, max_ratio=1.1):
    first, second = (sum(layer.ms for layer in side) for side in (before, after))
    ratio = second / (first or 1)
    timing = Timing(
        baseline_ms=first or 1,
        candidate_ms=second,
        ratio=ratio,
        interval=(ratio, ratio),
        max_ratio=max_ratio,
        rounds=10,
        decision="fail",
    )
    model = Artifact.model_construct(ops={})
    sides = (Side(model, execution=e, layers=x) for e, x in ((was, before), (now, after)))
    return slowdown(timing, *sides)


def test_one_job_has_one_family_in_every_format():
    assert {family(t) for t in ("Conv", "QLinearConv", "CONV_2D", "_MklNativeFusedConv2D")} == {
        "conv"
    }
    assert family("Conv", grouped=True) == family("DEPTHWISE_CONV_2D")
    assert family("DynamicQuantizeMatMul") == family("FULLY_CONNECTED") == family("BatchMatMulV2")
    assert family("DynamicQuantizeLinear") == family("QUANTIZE")
    assert family("HARD_SWISH") == family("HardSwish") != family("Elu")


def test_the_op_that_took_the_time_is_named_although_another_left_the_delegate():
    before = layers(("a", "CONV_2D", 5), ("b", "FULLY_CONNECTED", 1))
    after = layers(("a", "CONV_2D", 5), ("b", "FULLY_CONNECTED", 9), ("c", "COS", 0.1))
    now = Execution(delegate="XNNPACK", partitions=2, outside={"COS": 1})
    cause, evidence = diagnose(before, after, Execution(delegate="XNNPACK", partitions=1), now)
    assert cause.startswith(
        '1 FULLY_CONNECTED op got slower (9 ms, against 1 before, most of the rise in "b")'
    )
    assert evidence.op_types[0].added_ms == pytest.approx(8)
    assert "outside XNNPACK: 1 COS" in evidence.findings[0]


def test_an_op_that_got_faster_is_not_blamed_for_a_slower_model():
    before = layers(("a", "Conv", 9), ("g", "QuickGelu", 1.3))
    converting = (("q", "QuantizeLinear", 0.6), ("d", "DequantizeLinear", 0.5))
    after = layers(("a", "QLinearConv", 8.5), ("g", "QuickGelu", 1.2), *converting)
    cause, evidence = diagnose(before, after, now=Execution(islands={"QuickGelu": 1}), max_ratio=1)
    assert cause.startswith("2 QuantizeLinear and DequantizeLinear ops add 1.1 ms, around 1 Quick")
    assert evidence.suspect == "QuickGelu"


def test_a_float_island_is_blamed_for_the_conversions_around_it():
    before = layers(("a", "Conv", 2), ("e", "Elu", 0.2))
    after = layers(("a", "QLinearConv", 1), ("e", "Elu", 0.2), ("q", "QuantizeLinear", 2))
    now = Execution(islands={"Elu": 1}, unfused_pairs=1)
    cause, evidence = diagnose(before, after, now=now, max_ratio=0.9)
    assert cause.startswith("1 QuantizeLinear op adds 2 ms, around 1 Elu op in float between")
    assert "ops that changed kind: 1 Conv to QLinearConv" in evidence.findings


def test_ops_that_took_over_a_fused_op_s_work_are_set_against_it():
    before = layers(("a", "Conv", 4), ("g", "QuickGelu", 1.3), ("u", "Upsample", 0.1))
    parts = (("s", "QLinearSigmoid", 1.9), ("g", "QLinearMul", 1.5), ("u", "Resize", 0.1))
    cause, evidence = diagnose(before, layers(("a", "QLinearConv", 4), *parts))
    assert cause.startswith(
        "2 QLinearSigmoid and QLinearMul ops run in place of 1 QuickGelu (3.4 ms, against 1.3"
    )
    assert evidence.findings == (
        "ops that changed kind: 1 Conv to QLinearConv, 1 Upsample to Resize",
    )


def test_an_op_that_only_has_another_name_is_not_blamed_as_new():
    before = layers(("l", "UNIDIRECTIONAL_SEQUENCE_LSTM", 6), ("f", "FULLY_CONNECTED", 1))
    cause, _ = diagnose(before, layers(("x", "LSTM", 5), ("f", "Gemm", 4)))
    assert cause.startswith("1 Gemm op replaces FULLY_CONNECTED (4 ms, against 1 before")


def test_op_types_are_named_until_they_explain_most_of_the_slowdown():
    before = layers(("a", "Mul", 1), ("b", "Add", 1), ("c", "Concat", 1))
    cause, _ = diagnose(before, layers(("a", "Mul", 2), ("b", "Add", 1.9), ("c", "Concat", 1.2)))
    assert cause.startswith("1 Mul op got slower")
    assert ", and 1 Add op adds 0.9 ms: the model" in cause


def test_a_plain_convolution_is_not_named_as_one_of_the_grouped():
    def model(stem, other, depthwise):
        grouped = (Layer(name=f"d{n}", type="Conv", ms=depthwise, grouped=True) for n in range(4))
        return [*layers(("stem", "Conv", stem), ("other", "Conv", other)), *grouped]

    cause, _ = diagnose(model(1, 4, 1), model(4, 1, 2))
    assert cause.startswith("4 Conv (grouped) ops got slower (8 ms, against 4 before): ")


def test_the_evidence_starts_with_the_op_that_gained_too_little():
    before = layers(("a", "Conv", 9), ("s", "Softmax", 0.1))
    after = layers(("a", "Conv", 7), ("s", "Softmax", 0.11))
    cause, evidence = diagnose(before, after, max_ratio=0.5)
    assert cause.startswith("1 Conv op gained too little")
    assert evidence.op_types[0].after.type == evidence.layers[0].after.type == "Conv"


def test_a_model_that_is_as_fast_as_before_is_not_blamed_on_noise():
    before = layers(("a", "Conv", 9), ("p", "PRelu", 1))
    cause, _ = diagnose(before, layers(("a", "Conv", 9), ("p", "PRelu", 1.04)), max_ratio=1)
    assert cause.startswith("1 Conv op gained too little")
    assert cause.endswith("takes 1.004 times as long, and may take 1.00")


def test_without_a_baseline_profile_nothing_is_called_new():
    cause, _ = diagnose([], layers(("a", "Conv", 1), ("b", "Einsum", 7)))
    assert cause.startswith("1 Einsum op takes the most time")


def test_layers_are_matched_across_formats_by_position():
    before = layers(("c1", "Conv2D", 1), ("c2", "Conv2D", 2), ("t", "Transpose", 1))
    after = layers(("x", "CONV_2D", 3), ("y", "CONV_2D", 4))
    names = [(p.before.name, p.after and p.after.name) for p in by_layer(before, after)]
    assert names == [("c1", "x"), ("c2", "y"), ("t", None)]


def test_a_conversion_that_takes_over_a_name_is_not_that_layer():
    after = layers(("y_int8", "FULLY_CONNECTED", 1), ("y", "DEQUANTIZE", 0.1))
    pairs = by_layer(layers(("y", "FULLY_CONNECTED", 2)), after)
    assert [(bool(p.before), p.after.name) for p in pairs] == [(True, "y_int8"), (False, "y")]


def test_a_converter_s_long_name_is_cut_to_its_path():
    name = "pkg.models.Net/torch.nn.modules.container.Sequential_blocks/torch.nn.Conv2d_conv_dw;1"
    assert short_name(name).endswith("/blocks/conv_dw")


def test_dequantized_weights_and_the_final_output_make_no_island():
    nodes = [
        Node("Q", ["x"], ["a"]),
        Node("DQ", ["a"], ["b"]),
        Node("DQ", ["weights"], ["w"]),
        Node("Neg", ["w"], ["v"]),
        Node("Pow", ["b", "v"], ["c"]),
        Node("Q", ["c"], ["d"]),
        Node("DQ", ["d"], ["e"]),
        Node("Softmax", ["e"], ["y"]),
    ]
    assert float_islands(nodes, ["x"], "Q", "DQ") == ({"Pow": 1}, 1)
