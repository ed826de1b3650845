"""Takes a frozen `.pb` graph into the store, without what only training needs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError

from gatecast_stages.errors import InputError, reason_of, suggest
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import (
    VARIABLES,
    FlatGraph,
    GraphDef,
    ancestors,
    descendants,
    node_of,
)
from gatecast_stages.tensorflow.saved_model import FILENAME
from gatecast_stages.tensorflow.sources import training
from gatecast_stages.tensorflow.sources.admission import store, vet

_MOST_OUTPUTS = 8
_NOT_A_RESULT = re.compile(r"Placeholder|Const$|NoOp|Assert|Switch|Exit|TensorArray(Size|Close|V)")
_LOSS = re.compile(r"CrossEntropy|L2Loss|CTCLoss|InTopK")
_SCORE_OR_LABEL = re.compile(r"(^|[/_])(loss|cost|accuracy|labels?|y_true)([/_]|$)", re.IGNORECASE)


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    given = {node_of(name): override for name, override in job.options.inputs.items()}
    options = job.options.model_copy(update={"inputs": given})
    graph = _read(path)
    trained = training.training_nodes(graph)
    plumbing = {node.name for node in graph.node if _NOT_A_RESULT.search(node.op)}
    fixed = training.fix_flags(graph, keep=given)
    training.take_fixed_branches(graph)
    training.drop_updates(graph)
    names = options.outputs or _guess_outputs(graph, trained, plumbing, path.name)
    outputs = _tensors(graph, names, path.name)
    needed = ancestors(graph, outputs.values())
    _check_frozen(graph, needed, path.name)
    fed = (n.name for n in graph.node if n.op == "Placeholder" and n.name in needed)
    flat = FlatGraph(graph, {name: f"{name}:0" for name in fed}, outputs)
    vet(graph, outputs.values(), options)
    warnings = [f"{name} is for training, and was fixed at {v}" for name, v in fixed.items()]
    if not options.outputs and names[1:]:
        warnings.append(f"the outputs were taken to be {', '.join(names)}. `outputs:` sets them")
    try:
        return store(replace(job, options=options), flat.pruned().inlined(), warnings)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path.name} cannot be imported ({reason_of(error)}). Freeze it again, or name "
            "`outputs` that leave that op out"
        ) from None


def _read(path: Path) -> GraphDef:
    if path.name == FILENAME:
        raise InputError(f"{FILENAME} is part of a SavedModel. Name its folder, {path.parent}")
    try:
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except DecodeError:
        graph = None
    if not graph or not graph.node or not all(node.name and node.op for node in graph.node):
        raise InputError(f"{path.name} is cut short, or is not a TensorFlow graph")
    return graph


def _guess_outputs(
    graph: GraphDef, trained: set[str], plumbing: set[str], file: str
) -> tuple[str, ...]:
    """The ends of the graph that come from an input, other than losses and scores."""
    nodes = [node for node in graph.node if node.name not in trained]
    read = {node_of(reference) for node in nodes for reference in node.input}
    fed = descendants(graph, (n.name for n in nodes if n.op == "Placeholder"))
    loose = fed - read - plumbing
    ends = [node.name for node in nodes if node.name in loose]
    scoring = (n.name for n in nodes if _LOSS.search(n.op) or _SCORE_OR_LABEL.search(n.name))
    scores = descendants(graph, scoring) if trained else set()
    results = [name for name in ends if name not in scores]
    if 0 < len(results) <= (1 if scores else _MOST_OUTPUTS):
        return tuple(results)
    scored = {node_of(ref) for node in nodes if node.name in scores for ref in node.input}
    inner = (scored & fed) - scores - plumbing
    candidates = [*results, *sorted(inner)] or ends or [node.name for node in graph.node[-5:]]
    raise InputError(
        f"it is not clear what the outputs of {file} are. The candidates: "
        f"{', '.join(candidates[:12])}. Name them, as in `outputs: [{candidates[0]}]`"
    )


def _tensors(graph: GraphDef, names: Iterable[str], file: str) -> dict[str, str]:
    known = {node.name for node in graph.node}
    for name in names:
        if node_of(name) not in known:
            raise InputError(f'{file} has no node "{name}". {suggest(name, known)}')
    return {name.removesuffix(":0"): name if ":" in name else f"{name}:0" for name in names}


def _check_frozen(graph: GraphDef, needed: set[str], file: str) -> None:
    for node in graph.node:
        if node.name in needed and node.op in VARIABLES:
            raise InputError(
                f'{file} is not frozen: the values of its variable "{node.name}" are not in it. '
                "Freeze it with its checkpoint, or export a SavedModel"
            )
