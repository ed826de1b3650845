"""Reads and writes OpenVINO's IR files, with the settings that the model is to be run with."""

import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import openvino as ov

from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array

Model = Any
Node = Any
Output = Any
"""One result of a node."""

PRECISION = "INFERENCE_PRECISION_HINT"
_NOTE = ["gatecast", PRECISION]
"""Where the file holds its precision. OpenVINO keeps such a note, and does not act on it."""
_KEEPS_FLOAT32, _KEPT_FLOAT32 = "precise_0", "DisablePrecisionConversion_0"
"""Marks an op. It takes effect, under the second name, once it has been written and read again."""


@cache
def core() -> Any:
    return ov.Core()


def has_bfloat16() -> bool:
    """Whether this CPU has such instructions. Without, it may run a bfloat16 model in float32."""
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def read(path: Path) -> Model:
    try:
        return core().read_model(path)
    except RuntimeError as error:
        raise InputError(f"OpenVINO cannot read {path.name}: {reason(error)}") from None


def reason(error: Exception) -> str:
    """Gives OpenVINO's message without the places in its source that it was raised from."""
    lines = (line.strip() for line in str(error).splitlines())
    text = " ".join(line for line in lines if line and " src/" not in line)
    return textwrap.shorten(text, 500, placeholder=" ...").rstrip(". ") or "it is damaged"


def write(model: Model, path: Path) -> None:
    ov.save_model(model, path, compress_to_fp16=False)


def settings_of(model: Model) -> dict[str, str]:
    """Always names a precision, since OpenVINO takes bfloat16 by itself where the CPU has it."""
    noted = model.has_rt_info(_NOTE) and model.get_rt_info(_NOTE).astype(str) == "bf16"
    return {PRECISION: "bf16" if noted else "f32"}


def in_precision(model: Model, compute: str, but: Collection[str] = ()) -> Model:
    """Gives a copy that computes in float32 or in bfloat16. The ops in `but` keep float32."""
    model = model.clone()
    model.set_rt_info("bf16" if compute == "bfloat16" else "f32", _NOTE)
    nodes = model.get_ops()
    if all(_KEPT_FLOAT32 in node.get_rt_info() for node in nodes):  # As `deliver` left it.
        for node in nodes:
            del node.get_rt_info()[_KEPT_FLOAT32]
    _keep_float32(node for node in nodes if node.friendly_name in but)
    return model


def deliver(model: Model, path: Path) -> None:
    """Writes a float model. A float32 one has every op marked, so that a program which omits
    the settings gets nearly the same outputs. OpenVINO 2026.5 would still pool in bfloat16."""
    if settings_of(model)[PRECISION] == "f32":
        _keep_float32(model.get_ops())
    write(model, path)


def _keep_float32(nodes: Iterable[Node]) -> None:
    # Python has no other way to set the mark, though 2026.5 calls this one deprecated.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for node in nodes:
            node.get_rt_info()[_KEEPS_FLOAT32] = ""


def nodes_of(model: Model) -> dict[str, Node]:
    """Lists the nodes by name, in running order, after giving each a name of its own."""
    nodes: dict[str, Node] = {}
    for node in model.get_ordered_ops():
        while node.friendly_name in nodes:
            node.friendly_name += f"_{len(nodes)}"
        node.friendly_name = node.friendly_name  # A default name would change in each copy.
        nodes[node.friendly_name] = node
    return nodes


def name_of(value: Output) -> str:
    name = value.get_node().friendly_name
    return f"{name}:{value.index}" if value.index else str(name)


def type_of(value: Output) -> str:
    """Names the type of the op that gives a value."""
    return str(value.get_node().get_type_name())


def constant_of(value: Output) -> Array | None:
    return value.get_node().data if type_of(value) == "Constant" else None


def shape_of(value: Output) -> tuple[int | None, ...] | None:
    shape = value.get_partial_shape()
    if shape.rank.is_dynamic:
        return None
    return tuple(dim.get_length() if dim.is_static else None for dim in shape)


def readers_of(value: Output) -> Iterator[Node]:
    return (port.get_node() for port in value.get_target_inputs())


def redirect(ports: Collection[Any], value: Output) -> None:
    """Makes these inputs of nodes read another value."""
    for port in ports:
        port.replace_source_output(value)
