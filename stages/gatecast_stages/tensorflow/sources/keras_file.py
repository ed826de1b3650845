"""Takes a `.keras` or `.h5` model, of Keras 2 or 3, into the store."""

import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-not-found,unused-ignore]
import tensorflow as tf

from gatecast_stages.artifact import TensorSpec, Traits
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.signature import given_shape, with_overrides
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import all_nodes, shape_of, spec_of
from gatecast_stages.tensorflow.freezing import freeze_function
from gatecast_stages.tensorflow.sources.admission import store
from gatecast_stages.tensorflow.sources.keras_custom import custom_objects
from gatecast_stages.tensorflow.sources.keras_screening import IMPORT, findings
from gatecast_stages.tensorflow.sources.keras_state import open_state
from gatecast_stages.user_code.reads import recording_reads

_UNKNOWN = re.compile(
    r"(?:Unknown [\w ]+:|Could not (?:locate|deserialize) (?:class|function)"
    r"|Could not interpret \w+ function identifier:) '?([\w>]+)"
)


def load(job: Job[LoadOptions]) -> Product:
    options, path = job.options, Path(job.options.model)
    # Keras goes by the suffix, in lower case. With this one, it reads what was screened.
    zipped = path.suffix.lower() == ".keras" and zipfile.is_zipfile(path)
    (link := job.scratch / ("model.keras" if zipped else "model.h5")).symlink_to(path.absolute())
    with _reading(path):
        version, config = _header(link, path.name)
    # Keras 3 reads only some of Keras 2's files.
    library = "keras" if version.startswith("3") else "tf_keras"
    if not options.custom_objects:
        _screen(link, config, (), options)
        return _convert(job, link, import_module(library), {})
    keras = import_module(library)
    with recording_reads(job.reads, ignore=(job.scratch, job.destination.parent)):
        custom = custom_objects(options.custom_objects, keras)
        _screen(link, config, custom, options)
        return _convert(job, link, keras, custom)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path.name} is cut short, or is not a Keras model") from None


def _screen(link: Path, config: Any, custom: Container[str], options: LoadOptions) -> None:
    with _reading(path := Path(options.model)):
        forms = [config, _functions_by_name(config)]  # Keras may be given either.
        finding = None if options.trust else next(findings(link, forms, custom), None)
    if finding:
        own = f"If that is a layer or a function of yours: {_remedy(options)}. "
        raise InputError(
            f"{path.name} holds {finding}, so loading it could run code or read other files. "
            f"{own if finding.startswith(IMPORT) else ''}If you trust this model, add `trust: true`"
        )


def _remedy(options: LoadOptions) -> str:
    if options.custom_objects:
        return f"define or import it in {options.custom_objects}"
    return "name the file that defines it, as in `custom_objects: layers.py`"


def _convert(job: Job[LoadOptions], link: Path, keras: Any, custom: dict[str, Any]) -> Product:
    options, name = job.options, Path(job.options.model).name
    if link.suffix == ".h5" and keras.__name__ == "tf_keras":
        link = _with_named_functions(link)
    try:
        model = keras.models.load_model(
            str(link), custom, compile=False, safe_mode=not options.trust
        )
    except (ValueError, TypeError, KeyError, OSError) as error:
        print(error)
        if unknown := _UNKNOWN.search(str(error)):
            raise InputError(
                f"{name} needs {unknown[1]}, which is not in Keras. To load it, {_remedy(options)}"
            ) from None
        raise InputError(
            f"{name} does not load: {reason_of(error)}. Export it as a SavedModel, and name that"
        ) from None
    own, slots = _inputs(model, options), open_state(model, keras)
    # Traced at the config's sizes, since a loop keeps those that it was traced with.
    specs = with_overrides([*own, *(slot.spec for slot in slots)], options.inputs)
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    if structure is None:
        structure = [0] * len(own) if own[1:] else 0

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def infer(*tensors: Any) -> Any:
        for slot, tensor in zip(slots, tensors[len(own) :], strict=True):
            slot.value = tensor
        results = model(tf.nest.pack_sequence_as(structure, tensors[: len(own)]), training=False)
        return results, [slot.value for slot in slots]

    function = infer.get_concrete_function(*(tf.TensorSpec(shape_of(s), s.dtype) for s in specs))
    graph = function.graph.as_graph_def()
    if any(node.op.startswith("Assign") for node in all_nodes(graph)):
        raise InputError(
            f"{name} writes to a variable on each call, other than a recurrent layer's state. "
            "Make that value an input and an output of the model, and pair them under `state`"
        )
    state = {slot.output: slot.spec.name for slot in slots}
    outputs = [*_output_names(model, function.structured_outputs[0]), *state]
    flat = freeze_function(function, [spec.name for spec in specs], outputs)
    pairs = ", ".join(f"{output} as {fed}" for output, fed in state.items())
    said = f"the state of {name} is now in its interface. Start from zeros, and feed back {pairs}"
    product = store(job, flat, [said] if state else [])
    return product.model_copy(update={"traits": Traits(state=state)})


def _functions_by_name(config: Any) -> Any:
    def named(entry: dict[str, Any]) -> Any:
        return entry.get("config") if entry.get("class_name") == "function" else entry

    return json.loads(json.dumps(config), object_hook=named)


def _with_named_functions(path: Path) -> Path:
    """Copies a file if need be: Keras 2.13 and later cannot read how they write a function."""
    _, config = _header(path, path.name)
    if (plain := _functions_by_name(config)) == config:
        return path
    with h5py.File(copy := shutil.copyfile(path, path.with_name("named.h5")), "a") as file:
        file.attrs["model_config"] = json.dumps(plain)
    return copy


def _inputs(model: Any, options: LoadOptions) -> list[TensorSpec]:
    """The model's own inputs. A subclass of `Model` has none, so the config has to give them."""
    if tensors := getattr(model, "inputs", None):
        return [spec_of(t.name.partition(":")[0], t.dtype, t.shape) for t in tensors]
    return [
        TensorSpec(
            name=name,
            shape=given_shape(name, options.inputs),
            dtype=options.inputs[name].dtype or "float32",
        )
        for name in options.inputs or ["x"]
    ]


def _output_names(model: Any, results: Any) -> list[str]:
    """The keys of a dict, or else the names of the last layers."""
    count = len(tf.nest.flatten(results))
    last = model.layers[-1].name if getattr(model, "inputs", None) else "output"
    layers = getattr(model, "output_names", None) or [last]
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
