"""Kinds of slowdown, each in a flow of its own, with the op that is to blame.

A real kind comes out of a stock quantizer. A planted kind is a `python` stage that swaps the model
for a slower one, between two stages that change the weights and nothing else.
"""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import gatecast
from gatecast.workers.toolchains import Toolchain
from tests.support.models import LiteRtBuilder, OnnxBuilder

SIDE, WIDTH, BLOCKS = 48, 48, 3
SUFFIXES = {"onnx": ".onnx", "litert": ".tflite", "saved-model": ""}


@dataclass(frozen=True)
class Kind:
    format: str
    name: str
    culprit: str
    block: Callable | str
    """The slow model's block. For a SavedModel, its name in `tensorflow_slowdowns.py`."""
    quantize: str | None = None
    """For a real kind: the mode of the quantization that brings it about."""


def onnx_block(net, x):
    return net.op("Relu", net.conv(net.conv(x, WIDTH, WIDTH, groups=WIDTH), WIDTH, WIDTH, size=1))


def litert_block(net, x):
    return net.conv(net.depthwise(x), WIDTH, size=1, relu=True)


def after(block, *kinds):
    def longer(net, x):
        x = block(net, x)
        for kind in kinds:
            x = net.op(kind, x)
        return x

    return longer


def onnx_transposes(net, x):
    # Between convolutions, which the runtime cannot push a transpose through.
    x = net.op("Transpose", net.conv(x, WIDTH, WIDTH, groups=WIDTH), perm=[0, 3, 2, 1])
    return net.op("Transpose", net.op("Relu", net.conv(x, WIDTH, WIDTH, size=1)), perm=[0, 3, 2, 1])


def onnx_split_groups(net, x):
    parts = [net.op("Slice", x, [n], [n + 1], [1]) for n in range(WIDTH)]
    joined = net.op("Concat", *(net.conv(part, 1, 1) for part in parts), axis=1)
    return net.op("Relu", net.conv(joined, WIDTH, WIDTH, size=1))


def onnx_dense(net, x):
    return net.op("Relu", net.conv(net.conv(x, WIDTH, WIDTH), WIDTH, WIDTH, size=1))


def onnx_power(net, x):
    return net.op("Pow", onnx_block(net, x), np.float32(1.0001))


def litert_transposes(net, x):
    x = litert_block(net, x)
    for order in ([0, 3, 1, 2], [0, 3, 2, 1], [0, 2, 3, 1]):
        x = net.op("TRANSPOSE", x, np.array(order, np.int32))
    return x


def litert_dense(net, x):
    return net.conv(net.conv(x, WIDTH), WIDTH, size=1, relu=True)


def litert_wide_depthwise(net, x):
    return net.conv(net.depthwise(x, size=7), WIDTH, size=1, relu=True)


def litert_running_sum(net, x):
    axis = np.array([1], np.int32)
    return net.op("CUMSUM", litert_block(net, x), axis, options=schema.CumsumOptionsT())


KINDS = (
    Kind("onnx", "dynamic int8 convolutions", "ConvInteger", onnx_block, "dynamic"),
    Kind("onnx", "a float island in int8", "Elu", after(onnx_block, "Elu"), "static"),
    Kind("onnx", "transposes", "Transpose", onnx_transposes),
    Kind("onnx", "one convolution per group", "Conv", onnx_split_groups),
    Kind("onnx", "a depthwise convolution made dense", "Conv", onnx_dense),
    Kind("onnx", "a slow elementwise op", "Atan", after(onnx_block, "Atan")),
    Kind("onnx", "a power that is nearly 1", "Pow", onnx_power),
    Kind("litert", "int8 hard swish", "HARD_SWISH", after(litert_block, "HARD_SWISH"), "static"),
    Kind("litert", "dynamic int8 depthwise", "DEPTHWISE_CONV_2D", litert_block, "dynamic"),
    Kind("litert", "transposes", "TRANSPOSE", litert_transposes),
    Kind("litert", "a depthwise convolution made dense", "CONV_2D", litert_dense),
    Kind("litert", "a padded kernel", "DEPTHWISE_CONV_2D", litert_wide_depthwise),
    Kind("litert", "an op that the delegate lacks", "CUMSUM", litert_running_sum),
    Kind("saved-model", "transposes", "Transpose", "transposes"),
    Kind("saved-model", "one convolution per group", "Conv2D", "split_groups"),
    Kind("saved-model", "a slow elementwise op", "Lgamma", "log_gamma"),
)  # fmt: skip


def try_out(kind, folder):
    """Whether the run stopped at the right stage, whether the right op came first, the cause."""
    folder.mkdir()
    names = [f"{name}{SUFFIXES[kind.format]}" for name in ("source", "first", "slow", "last")]
    gate = "{repair: false, outputs: off, reproducer: off}"
    if kind.quantize:
        _build(kind.format, [(kind.block, folder / names[0])])
        samples = np.random.default_rng(0).standard_normal((8, SIDE, SIDE, WIDTH), np.float32)
        np.save(folder / "samples.npy", samples)
        data = "data: {calibration: samples.npy}"
        stages = f"[optimize, calibrate, quantize: {{mode: {kind.quantize}, id: slow}}, verify]"
    else:
        plain = {"onnx": onnx_block, "litert": litert_block, "saved-model": "plain"}[kind.format]
        blocks = (plain, plain, kind.block, kind.block)
        _build(kind.format, [(b, folder / name) for b, name in zip(blocks, names, strict=True)])
        copy = "copyfile" if SUFFIXES[kind.format] else "copytree"
        ids = [Path(name).stem for name in names[1:]]
        code = (
            f"def {id}(_, to):\n    shutil.{copy}({name!r}, to)\n"
            for id, name in zip(ids, names[1:], strict=True)
        )
        (folder / "swap.py").write_text("\n".join(["import shutil", *code]))
        steps = (f"python: {{call: 'swap.py:{id}', id: {id}}}" for id in ids)
        data, stages = "", f"[{', '.join(steps)}]"
    config = folder / "flow.yaml"
    config.write_text(f"model: {names[0]}\n{data}\nstages: {stages}\ngate: {gate}\n")
    build = gatecast.run(config, folder / "out").builds[0]
    cause = build.decisive.cause or "passed"
    right_stage = build.status == "rejected" and build.stopped_at == "slow"
    return right_stage, bool(re.match(rf"\d+ {kind.culprit} ", cause)), cause


def _build(format, models):
    if format == "saved-model":
        (toolchain := Toolchain("tensorflow")).install(print)
        script = Path(__file__).with_name("tensorflow_slowdowns.py")
        arguments = [f"{block}={path}" for block, path in models]
        subprocess.run(
            [toolchain.python, "-P", script, *arguments], check=True, capture_output=True
        )
        return
    for seed, (block, path) in enumerate(models):
        # The sides equal the channels, so one shape suits both layouts and any transpose.
        net = (OnnxBuilder if format == "onnx" else LiteRtBuilder)(1, SIDE, SIDE, WIDTH, seed=seed)
        x = net.input
        for _ in range(BLOCKS):
            x = block(net, x)
        if format == "onnx":
            net.save(path, net.head(x, WIDTH), 1, 10)
        else:
            net.save(path, net.head(x))
