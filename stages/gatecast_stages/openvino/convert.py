"""Makes an IR model from an ONNX or a LiteRT file, or takes a user's own into the store."""

from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino._offline_transformations import (
    apply_moc_transformations,
    compress_quantize_weights_transformation,
)

from gatecast_stages.artifact import Signature
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.openvino import rewrites
from gatecast_stages.openvino.graph import signature_of
from gatecast_stages.openvino.model import (
    Model,
    constant_of,
    core,
    deliver,
    nodes_of,
    read,
    reason,
    redirect,
    shape_of,
    write,
)
from gatecast_stages.options import Options
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.containment import belongs_to
from gatecast_stages.sources.signature import given_shape, with_overrides
from gatecast_stages.stage import Job, Product


def run(job: Job[Options]) -> None:
    try:
        model = converted(job.model.path, job.model.signature)
    except RuntimeError as error:
        message = f"OpenVINO cannot convert this model: {reason(error)}. Choose another target"
        raise StageError(message) from None
    deliver(model, job.destination)


def converted(path: Path, signature: Signature) -> Model:
    model = core().read_model(path)
    _set_shapes(model, signature)
    widen_halves(model)
    rewrites.stack_as_channels(model)
    rewrites.fuse_prelus(model)  # OpenVINO's own pass may put the slopes on the wrong axis.
    # As in OpenVINO's own converter: folds constants and normalisations, and fuses activations.
    apply_moc_transformations(model, cf=True)
    compress_quantize_weights_transformation(model)
    rewrites.fuse_prelus(model)
    rewrites.use_first_pads(model)
    for node in nodes_of(model).values():
        for value in node.outputs():
            value.set_names(set())
    ports, specs = (*model.inputs, *model.outputs), (*signature.inputs, *signature.outputs)
    for port, spec in zip(ports, specs, strict=True):
        port.set_names({spec.name})
    return model


def load(job: Job[LoadOptions]) -> Product:
    path, overrides = Path(job.options.model), job.options.free_inputs
    job.reads.add(weights := path.with_suffix(".bin"))
    if weights.exists() and not belongs_to(path, weights):
        raise InputError(f"{weights} is a link out of the model's folder. Copy the weights there")
    model = read(path)
    if model.get_variables():
        raise InputError(f"{path.name} keeps a state inside. Save it with that as an input")
    own = signature_of(model)
    inputs = (
        spec.model_copy(update={"shape": given_shape(spec.name, overrides)})
        if shape_of(port) is None
        else spec
        for port, spec in zip(model.inputs, own.inputs, strict=True)
    )
    asked = own.model_copy(update={"inputs": with_overrides(list(inputs), overrides)})
    _set_shapes(model, asked)
    write(model, job.destination)
    return Product(signature=signature_of(model).model_copy(update={"inputs": asked.inputs}))


def widen_halves(model: Model) -> None:
    """Stores float16 weights as float32, which OpenVINO would neither fold nor quantize."""
    for node in (node for node in model.get_ops() if node.get_type_name() == "Convert"):
        halves = constant_of(node.input_value(0))
        stored, wanted = node.get_input_element_type(0), node.get_element_type()
        if halves is not None and (stored, wanted) == (ov.Type.f16, ov.Type.f32):
            wide = ops.constant(halves.astype(np.float32), name=node.friendly_name)
            redirect(node.output(0).get_target_inputs(), wide.output(0))


def _set_shapes(model: Model, signature: Signature) -> None:
    for node, spec in zip(model.get_parameters(), signature.inputs, strict=True):
        dims = [dim if isinstance(dim, int) else -1 for dim in spec.shape]
        node.set_partial_shape(ov.PartialShape(dims))
    model.validate_nodes_and_infer_types()
