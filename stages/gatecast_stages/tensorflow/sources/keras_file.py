"""Takes a `.keras` or `.h5` model, of Keras 2 or 3, into the store."""

import builtins
import json
import re
import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-not-found,unused-ignore]
import tensorflow as tf
from tensorflow.python.util.tf_export import get_symbol_from_name

from gatecast_stages.errors import InputError
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.source_signature import with_overrides
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import shape_of, spec_of
from gatecast_stages.tensorflow.freezing import freeze_function
from gatecast_stages.tensorflow.sources.admission import store

_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(layers|models|engine|ops|activations|initializers|regularizers"
    r"|constraints|backend|dtype_policies|mixed_precision|applications|quantizers|legacy\.layers)"
    r"(\.\w+)*)?"
)
_ACTIVATIONS = re.compile(r"builtins|(tf_)?keras(\.src)?\.(activations|ops\.nn)(\.activations)?")
_ARITHMETIC = re.compile(
    r"tensorflow\.python\.ops\.(gen_)?(array|bitwise|clip|image|linalg|math|nn|signal|sort"
    r"|special_math|tensor_getitem|override_binary|tensor_math)"
)


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    version, config = _header(path)
    if not job.options.trust and (code := next(_code_in(config), None)):
        raise InputError(
            f"{path.name} holds {code}, and loading it would run that code. "
            "If you trust this model, add `trust: true`"
        )
    # Keras 3 reads only some of Keras 2's files.
    keras = import_module("keras" if version.startswith("3") else "tf_keras")
    try:
        model = keras.models.load_model(str(path), compile=False, safe_mode=not job.options.trust)
    except (ValueError, TypeError, KeyError, OSError) as error:
        print(error)
        unknown = re.search(r"(?:Unknown \w+:|Could not locate \w+) '?([\w>]+)", str(error))
        reason = f"it needs {unknown[1]}, which is not in Keras" if unknown else str(error)[:200]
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


def _header(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's architecture."""
    try:
        if path.suffix.lower() == ".keras" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                return version, json.loads(archive.read("config.json"))
        with h5py.File(path, "r") as file:
            version, config = file.attrs.get("keras_version", "2"), file.attrs.get("model_config")
        if config is None:
            raise InputError(
                f"{path.name} holds weights and no architecture. Save the model with `model.save`"
            )
        return version.decode() if isinstance(version, bytes) else version, json.loads(config)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{path.name} is cut short, or is not a Keras model") from None


def _is_keras(module: str, kind: str, config: Any) -> bool:
    """Whether an import is a class of Keras's or an activation, and not just any function."""
    if kind != "function":
        return bool(_KERAS_MODULE.fullmatch(module)) and kind.isidentifier()
    # Keras files its own activations under "builtins".
    named = str(config).isidentifier() and not hasattr(builtins, str(config))
    return named and bool(_ACTIVATIONS.fullmatch(module))


def _code_in(config: Any) -> Iterator[str]:
    """Keras's own safe mode does not cover `.h5` files, nor all that a config can import."""
    if isinstance(config, list):
        for item in config:
            yield from _code_in(item)
    elif isinstance(config, dict):
        kind, module, inner = (config.get(key) for key in ("class_name", "module", "config"))
        inner = inner if isinstance(inner, dict) else {}
        if kind in ("Lambda", "__lambda__", "TensorFlowOpLayer", "TFSMLayer", "TorchModuleWrapper"):
            yield f'the {kind} layer "{inner.get("name", "")}"'
        elif kind in ("TFOpLambda", "SlicingOpLambda"):
            function = get_symbol_from_name(str(inner.get("function")))
            if not _ARITHMETIC.match(getattr(function, "__module__", "")):
                yield f"a call of tf.{inner.get('function')}"
        elif module is not None and not _is_keras(str(module), str(kind), config.get("config")):
            yield f"an import from {module}"
        yield from _code_in([v for key, v in config.items() if key != "compile_config"])
