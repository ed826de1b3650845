"""`export: {to: litert}`, by litert-torch."""

import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import litert_torch
from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
from litert_torch.quantize.quant_config import QuantConfig

from gatecast_stages.artifact import Artifact, Signature
from gatecast_stages.errors import StageError
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.interface import rename_interface
from gatecast_stages.options import ExportOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.examples import dynamic_shapes
from gatecast_stages.pytorch.flat import Flat
from gatecast_stages.pytorch.float_interface import restore_float_interface
from gatecast_stages.pytorch.free_dims import lowering_free_dims
from gatecast_stages.sources.signature import example_shape
from gatecast_stages.stage import Job


def run(job: Job[ExportOptions]) -> None:
    path, signature = job.model.path, job.model.signature
    examples, quantization = saved.examples_for(path), _quantization(job.model)
    module = saved.exportable(path)
    try:
        convert(module, examples, signature, quantization, job.destination)
    except Exception as error:
        if not signature.free_dims:
            raise
        traceback.print_exc()
        # If this fails too, then its error is the real one.
        litert_torch.convert(module, examples, quant_config=quantization)
        raise StageError(_fixed_sizes(signature)) from error


def convert(
    module: Flat, examples: Any, signature: Signature, quantization: Any, destination: Path
) -> None:
    specs = (*signature.inputs, *signature.outputs)
    shapes = dynamic_shapes(signature.inputs)
    with lowering_free_dims() if shapes else nullcontext():
        converted = litert_torch.convert(
            module,
            examples,
            dynamic_shapes=shapes,
            strict_export="auto" if shapes else False,
            quant_config=quantization,
            enable_x64=any(spec.dtype.endswith("64") for spec in specs),
        )
    path = destination.with_name("converted")
    converted.export(str(path))
    model = Flatbuffer.read(path)
    rename_interface(
        model,
        {f"args_{number}": spec.name for number, spec in enumerate(signature.inputs)},
        {f"output_{number}": spec.name for number, spec in enumerate(signature.outputs)},
    )
    restore_float_interface(model, signature)
    model.write(destination)
    path.unlink()


def _quantization(model: Artifact) -> Any:
    """Tells the converter to keep the ranges of a model that PT2E has quantized."""
    if not model.quantized:
        return None
    static = "quantized_decomposed.quantize_per_tensor.default" in model.ops
    config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=not static)
    return QuantConfig(pt2e_quantizer=PT2EQuantizer().set_global(config))


def _fixed_sizes(signature: Signature) -> str:
    lines = (
        f"  {spec.name}: {{shape: {example_shape(spec)}, dtype: {spec.dtype}}}"
        for spec in signature.inputs
    )
    return (
        f"litert-torch converts this model only at fixed sizes, and cannot keep "
        f"{' and '.join(signature.free_dims)} free. Choose sizes in the config, such as:\n"
        + "\n".join(["inputs:", *lines])
    )
