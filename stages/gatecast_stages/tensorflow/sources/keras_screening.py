"""Finds what would make Keras run code or read other files. Its safe mode covers only part."""

import builtins
import re
import zipfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO, Any

import h5py  # type: ignore[import-not-found,unused-ignore]
from tensorflow.python.util.tf_export import get_symbol_from_name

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
IMPORT = "an import from"


def findings(path: Path, config: Any, custom: Container[str]) -> Iterator[str]:
    """Yields each risk in words. Keras takes the `custom` names as given, and imports nothing."""
    yield from _code_in(config, custom)
    if path.suffix != ".keras":
        yield from _other_files(path)
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npz"):  # Keras 2 reads it with `allow_pickle`.
                yield f"weights in {member}, which may be pickled"
            elif member.endswith(".h5"):
                with archive.open(member) as file:
                    yield from _other_files(file)


def _other_files(source: Path | IO[bytes]) -> list[str]:
    """Find a group or an array that HDF5 keeps in another file, whose bytes would be weights."""

    def visit(name: str, link: Any) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        stored_apart = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if stored_apart or isinstance(link, h5py.ExternalLink) else None

    with h5py.File(source, "r") as file:
        name = file.visititems_links(visit)
    return [f'"{name}", which is kept in another file'] if name else []


def _is_keras(module: str, kind: str, config: Any) -> bool:
    """Whether an import is a class of Keras's or an activation, and not just any function."""
    if kind != "function":
        return bool(_KERAS_MODULE.fullmatch(module)) and kind.isidentifier()
    # Keras files its own activations under "builtins".
    named = str(config).isidentifier() and not hasattr(builtins, str(config))
    return named and bool(_ACTIVATIONS.fullmatch(module))


def _code_in(config: Any, custom: Container[str]) -> Iterator[str]:
    if isinstance(config, list):
        for item in config:
            yield from _code_in(item, custom)
    elif isinstance(config, dict):
        kind, module, inner = (config.get(key) for key in ("class_name", "module", "config"))
        name = inner if kind == "function" else config.get("registered_name", kind)
        imports = module is not None and not (isinstance(name, str) and name in custom)
        inner = inner if isinstance(inner, dict) else {}
        if kind in ("Lambda", "__lambda__", "TensorFlowOpLayer", "TFSMLayer", "TorchModuleWrapper"):
            yield f'the {kind} layer "{inner.get("name", "")}"'
        elif kind in ("TFOpLambda", "SlicingOpLambda"):
            function = get_symbol_from_name(str(inner.get("function")))
            if not _ARITHMETIC.match(getattr(function, "__module__", "")):
                yield f"a call of tf.{inner.get('function')}"
        elif imports and not _is_keras(str(module), str(kind), config.get("config")):
            yield f"{IMPORT} {module}"
        if isinstance(inner.get("vocabulary"), str):
            yield f"a vocabulary in the file {inner['vocabulary']}"
        yield from _code_in([v for key, v in config.items() if key != "compile_config"], custom)
