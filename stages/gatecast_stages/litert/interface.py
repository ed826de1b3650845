"""Gives a converted model the names and the order of its source's inputs and outputs."""

from collections.abc import Mapping

from gatecast_stages.litert.flatbuffer import Flatbuffer


def rename_interface(
    model: Flatbuffer, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    """Each mapping goes from the converter's signature name to ours, in our order.

    Clients address tensors by position, by tensor name or by signature name, so all three are set.
    """
    for role, names in (("inputs", inputs), ("outputs", outputs)):
        found = {entry.name.decode(): entry for entry in getattr(model.signature, role)}
        entries = [found[old] for old in names]
        for entry, name in zip(entries, names.values(), strict=True):
            entry.name = model.tensors[entry.tensorIndex].name = name.encode()
        setattr(model.signature, role, entries)
        setattr(model.subgraph, role, [entry.tensorIndex for entry in entries])
