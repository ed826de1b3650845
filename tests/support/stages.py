"""Runs one stage in this process, with no gate."""

import tempfile
from pathlib import Path

from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import declared, format_named, resolve
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.stage import Job, Product, Stage

_FORMATS = {".onnx": "onnx", ".tflite": "litert", ".xml": "openvino"}


def described(path):
    format = format_named(_FORMATS[path.suffix])
    description = dict(resolve(format.describe)(path))
    size = path.stat().st_size
    return Artifact(**description, format=format.name, path=path, digest="", size_bytes=size)


def loaded(path, **keys):
    """The path of the model that `load` writes, and its product."""
    run = resolve(f"gatecast_stages.{_FORMATS[path.suffix]}.source:load")
    return _run(run, path, LoadOptions(model=str(path), **keys))


def staged(path, name, samples=None, sides=None, **options):
    """The same for the stage of this kind or `via`. `samples` is an .npy or an .npz file."""
    model = described(path)
    stage = next(
        s for s in declared(Stage) if s.takes == model.format and name == (s.via or s.kind)
    )
    feed = Feed(inputs=model.signature.inputs, path=samples)
    given = {"input": model, "feed": feed, "sides": sides or {}}
    return _run(resolve(stage.run), path, stage.options(**options), **given)


def quantized(path, samples=None, **options):
    """The path of the quantized model. A static one is calibrated first."""
    static = options.get("mode", "static") == "static"
    sides = {"calibrate": staged(path, "calibrate", samples)[0].parent} if static else {}
    return staged(path, "quantize", samples, sides, **options)[0]


def _run(function, path, options, **given):
    output, scratch = (Path(tempfile.mkdtemp()) for _ in range(2))
    job = Job(options, output / f"model{path.suffix}", scratch, lambda *_: None, **given)
    product = function(job) or Product()
    return (path if product.unchanged else job.destination), product
