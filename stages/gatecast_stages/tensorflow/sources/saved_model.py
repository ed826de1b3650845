"""Takes a user's SavedModel into the store."""

import os
import shutil
from pathlib import Path

import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import get_asset_tensors

from gatecast_stages.errors import InputError
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.containment import belongs_to
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import VARIABLES, shape_of
from gatecast_stages.tensorflow.freezing import freeze
from gatecast_stages.tensorflow.saved_model import FILENAME, INIT_OP, SavedModel
from gatecast_stages.tensorflow.sources.admission import settled_inputs, store, vet

_RUN_ON_LOAD = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_PARTS = ("variables", "assets", "assets.extra")


def load(job: Job[LoadOptions]) -> Product:
    folder = Path(job.options.model)
    model = SavedModel.read(folder, job.options.signature)
    vet(model.meta_graph.graph_def, _entry_points(model), job.options)
    _check_files(folder, model)
    _check_variables(folder, model)
    others = [key for key in model.keys if key != model.key and not job.options.signature]
    note = (
        f'only the signature "{model.key}" is converted. `signature:` picks {" or ".join(others)}'
    )
    warnings = (note,) if others else ()
    inputs = settled_inputs(model, job.options)
    stored = (model.definition.inputs[spec.name].tensor_shape for spec in inputs)
    if any(shape_of(s).as_proto() != shape for s, shape in zip(inputs, stored, strict=True)):
        return store(job, freeze(folder, model), warnings)
    job.destination.mkdir()
    for part in _PARTS:
        if (folder / part).is_dir():
            shutil.copytree(folder / part, job.destination / part, copy_function=shutil.copyfile)
    model.write(job.destination)
    signature = model.signature.model_copy(update={"inputs": inputs})
    return Product(signature=signature, warnings=warnings)


def _entry_points(model: SavedModel) -> list[str]:
    """The nodes that loading the model or calling it runs."""
    meta_graph = model.meta_graph
    ends = [*model.flat.outputs.values(), meta_graph.saver_def.restore_op_name]
    if init := meta_graph.signature_def.get(INIT_OP):
        ends += (info.name for info in init.outputs.values())
    for name in _RUN_ON_LOAD:
        if collection := meta_graph.collection_def.get(name):
            ends += collection.node_list.value
    return ends


def _check_files(folder: Path, model: SavedModel) -> None:
    """Refuse links, and names of assets, that lead out of the model's folder."""
    files = [
        Path(os.fsdecode(p)) for p in get_asset_tensors(str(folder), model.meta_graph).values()
    ]
    pending = [folder / part for part in _PARTS if os.path.lexists(folder / part)]
    while pending:
        files.append(path := pending.pop())
        if path.is_dir() and path.is_symlink():
            raise InputError(f"{path} is a link to a folder. Put a copy in its place")
        pending += path.iterdir() if path.is_dir() else ()
    for file in files:
        if not belongs_to(folder / FILENAME, file):
            raise InputError(
                f"{folder.name} needs {file}, which lies outside its folder. Copy it in"
            )
        if file.is_symlink() and not file.exists():
            raise InputError(f"{file} is a broken link")


def _check_variables(folder: Path, model: SavedModel) -> None:
    if not any(node.op in VARIABLES for node in model.nodes):
        return
    try:
        reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError):
        raise InputError(f"{folder.name}/variables is missing or cut short") from None
