"""Sets what a model shows to its clients: one signature, with the source's names and order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator


def rename_interface(
    model: Flatbuffer, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    """Rename and order the inputs and outputs, from the converter's signature names to ours.

    Clients address tensors by position, by tensor name or by signature name, so all three are set.
    """
    for role, names in (("inputs", inputs), ("outputs", outputs)):
        found = {entry.name.decode(): entry for entry in getattr(model.signature, role)}
        entries = [found[old] for old in names]
        for entry, name in zip(entries, names.values(), strict=True):
            entry.name = model.tensors[entry.tensorIndex].name = name.encode()
        setattr(model.signature, role, entries)
        setattr(model.subgraph, role, [entry.tensorIndex for entry in entries])


def only_signature(model: Flatbuffer, key: str) -> Flatbuffer:
    """Keep one signature. Its subgraph comes first, and then only those that it calls."""
    root = model.model
    (signature,) = (entry for entry in root.signatureDefs if entry.signatureKey.decode() == key)
    kept = [signature.subgraphIndex]
    for index in kept:
        for options, field in subgraph_fields(root.subgraphs[index].operators or ()):
            old = getattr(options, field)
            called = old if isinstance(old, list) else [old]
            kept += [other for other in dict.fromkeys(called) if other not in kept]
            new = [kept.index(other) for other in called]
            setattr(options, field, new if isinstance(old, list) else new[0])
    root.subgraphs = [root.subgraphs[index] for index in kept]
    root.signatureDefs, signature.subgraphIndex = [signature], 0
    single = Flatbuffer(root, model.attachments)
    single.prune()
    return single


def subgraph_fields(ops: Iterable[Operator]) -> Iterator[tuple[Any, str]]:
    """Each set of options that holds the index of another subgraph, with the field that does."""
    for op in ops:
        for options in filter(None, (op.builtinOptions, op.builtinOptions2)):
            yield from ((options, field) for field in vars(options) if "subgraph" in field.lower())
