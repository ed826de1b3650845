"""`quantize: {via: pt2e}`. It starts from PyTorch: the float LiteRT model is only its baseline."""

from typing import Any

import torch
from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
from litert_torch.quantize.quant_config import QuantConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from gatecast_stages.errors import InputError
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.flat import Flat
from gatecast_stages.pytorch.origins.program import flat_module
from gatecast_stages.pytorch.pt2e_options import Pt2eOptions
from gatecast_stages.pytorch.to_litert import convert
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product


class Selective(PT2EQuantizer):
    """Leaves some kinds of op in float."""

    def __init__(self, keep_float: tuple[str, ...]) -> None:
        super().__init__()
        self._keep_float = keep_float

    def annotate(self, model: Any) -> Any:
        model = super().annotate(model)
        for node in model.graph.nodes:
            if _kind(node) in self._keep_float:
                node.meta.pop("quantization_annotation", None)
        return model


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
    quantizer = Selective(options.keep_float).set_global(config)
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
    flat = Flat(module, (), "position", ())
    convert(
        flat, examples, source.signature, QuantConfig(pt2e_quantizer=quantizer), job.destination
    )
    return Product(facts={"samples": total})


def _kind(node: Any) -> str | None:
    name = str(node.target)
    if name.startswith(("aten.linear.", "aten.addmm.")):
        return "matmul"
    if not name.startswith(("aten.conv1d.", "aten.conv2d.")):
        return None
    groups = node.args[6] if node.args[6:] else 1
    return "depthwise" if groups > 1 and node.args[0].meta["val"].shape[1] == groups else "conv"
