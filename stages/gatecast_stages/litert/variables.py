"""The variables in which a streaming model keeps its state from one call to the next."""

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.interface import subgraph_fields

_WRITING = ("ASSIGN_VARIABLE", "CALL_ONCE")


def state_of(model: Flatbuffer) -> list[tuple[int, int]]:
    """Gives for each variable the tensor that is read from it, and the one that is written."""
    read, written = (
        [op for op in model.ops if model.type_of(op) == f"{verb}_VARIABLE"]
        for verb in ("READ", "ASSIGN")
    )
    last = {op.inputs[0]: op.inputs[1] for op in written}
    return [(op.outputs[0], last[op.inputs[0]]) for op in read if op.inputs[0] in last]


def drop_unread_variables(model: Flatbuffer) -> None:
    """Removes the variables once a cut has made an input of every tensor that was read from one."""
    types = [model.type_of(op) for op in model.ops]
    rest = [op for op, type in zip(model.ops, types, strict=True) if type not in _WRITING]
    unread = "ASSIGN_VARIABLE" in types and "READ_VARIABLE" not in types
    if unread and not any(subgraph_fields(rest)):
        model.subgraph.operators, model.model.subgraphs = rest, [model.subgraph]
        model.prune()
