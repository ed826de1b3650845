"""`quantize: {via: pt2e}`. It starts from PyTorch: the float LiteRT model is only its baseline."""

from pathlib import Path

import numpy as np
import torch
from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
from litert_torch.quantize.quant_config import QuantConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from gatecast_stages.errors import InputError
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.flat import Flat
from gatecast_stages.pytorch.pt2e_options import Pt2eOptions
from gatecast_stages.pytorch.sources.program import flat_module
from gatecast_stages.pytorch.to_litert import convert
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product

_TYPES = {"conv": "CONV_2D", "depthwise": "DEPTHWISE_CONV_2D", "matmul": "FULLY_CONNECTED"}


def run(job: Job[Pt2eOptions]) -> Product:
    path, options = job.sides["source"] / saved.FILENAME, job.options
    source = saved.describe(path)
    if source.quantized:
        return Product(unchanged=True)
    if any(spec.encoding for spec in job.model.signature.inputs):
        raise InputError(
            "PT2E starts from the PyTorch model, so it cannot follow `layout` or `adapt`"
        )
    config = get_symmetric_quantization_config(
        is_per_channel=True, is_dynamic=not options.reads_data
    )
    quantizer = PT2EQuantizer().set_global(config)
    module = prepare_pt2e(flat_module(saved.exported(path)), quantizer)
    examples = saved.examples_for(path)
    samples = Samples(job.feed) if job.feed else ()
    total = len(samples)
    with torch.no_grad():
        for done, entry in enumerate(samples, 1):
            module(*map(torch.from_numpy, entry.load()))
            job.progress(done, total)
        if not total:
            module(*examples)  # The weights are observed as they are used.
    module = convert_pt2e(module, fold_quantize=False)
    module.train = lambda mode=True: module
    flat = Flat(module, (), "position")
    convert(
        flat, examples, source.signature, QuantConfig(pt2e_quantizer=quantizer), job.destination
    )
    if options.keep_float:
        _back_to_float(job.destination, {_TYPES.get(kind, "") for kind in options.keep_float})
    return Product(facts={"samples": total} if total else {})


def _back_to_float(path: Path, types: set[str]) -> None:
    """Restores float weights. In dynamic mode litert-torch 0.10 quantizes all, even untold."""
    model = Flatbuffer.read(path)
    for op in model.ops:
        if model.type_of(op) in types and model.dtype(weights := op.inputs[1]) == "int8":
            values, quantization = model.constant(weights), model.tensors[weights].quantization
            shape = [-1 if a == quantization.quantizedDimension else 1 for a in range(values.ndim)]
            restored = values * np.asarray(quantization.scale, np.float32).reshape(shape)
            op.inputs = [op.inputs[0], model.add_constant("weights", restored), *op.inputs[2:]]
    model.prune()
    model.write(path)
