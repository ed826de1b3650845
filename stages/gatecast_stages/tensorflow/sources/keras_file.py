"""Takes a `.keras` or `.h5` model, of Keras 2 or 3, into the store."""

import json
import re
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-not-found,unused-ignore]
import tensorflow as tf

from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.signature import with_overrides
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import shape_of, spec_of
from gatecast_stages.tensorflow.freezing import freeze_function
from gatecast_stages.tensorflow.sources.admission import store
from gatecast_stages.tensorflow.sources.keras_screening import findings


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    # Keras goes by the suffix, in lower case. With this one, it reads what was screened.
    zipped = path.suffix.lower() == ".keras" and zipfile.is_zipfile(path)
    (link := job.scratch / ("model.keras" if zipped else "model.h5")).symlink_to(path.absolute())
    try:
        version, config = _header(link, path.name)
        finding = None if job.options.trust else next(findings(link, config), None)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path.name} is cut short, or is not a Keras model") from None
    if finding:
        raise InputError(
            f"{path.name} holds {finding}, so loading it could run code or read other files. "
            "If you trust this model, add `trust: true`"
        )
    # Keras 3 reads only some of Keras 2's files.
    keras = import_module("keras" if version.startswith("3") else "tf_keras")
    try:
        model = keras.models.load_model(str(link), compile=False, safe_mode=not job.options.trust)
    except (ValueError, TypeError, KeyError, OSError) as error:
        print(error)
        unknown = re.search(r"(?:Unknown \w+:|Could not locate \w+) '?([\w>]+)", str(error))
        reason = f"it needs {unknown[1]}, which is not in Keras" if unknown else reason_of(error)
        raise InputError(
            f"{path.name} does not load: {reason}. Export it as a SavedModel, and name that"
        ) from None
    if not getattr(model, "inputs", None):
        raise InputError(f"{path.name} does not say what it takes. Export it as a SavedModel")
    inputs = [tensor.name.partition(":")[0] for tensor in model.inputs]
    # Traced at the config's sizes, since a loop keeps those that it was traced with.
    own = (spec_of(n, t.dtype, t.shape) for n, t in zip(inputs, model.inputs, strict=True))
    specs = [
        tf.TensorSpec(shape_of(s), s.dtype) for s in with_overrides([*own], job.options.inputs)
    ]
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", specs[0]))

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def infer(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, tensors), training=False)

    function = infer.get_concrete_function(*specs)
    return store(job, freeze_function(function, inputs, _output_names(model, function)))


def _output_names(model: Any, function: Any) -> list[str]:
    """The keys of a dict, or else the names of the last layers."""
    count, results = len(function.outputs), function.structured_outputs
    layers = getattr(model, "output_names", None) or [model.layers[-1].name]
    names = sorted(results) if isinstance(results, dict) else list(layers)
    return names if len(set(names)) == count else [f"output_{n}" for n in range(count)]


def _header(path: Path, name: str) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's architecture."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            return str(version), json.loads(archive.read("config.json"))
    with h5py.File(path, "r") as file:
        version, config = file.attrs.get("keras_version", "2"), file.attrs.get("model_config")
    if config is None:
        raise InputError(
            f"{name} holds weights and no architecture. Save the model with `model.save`"
        )
    return version.decode() if isinstance(version, bytes) else version, json.loads(config)
