"""A folder that onnxruntime-genai's builder, Olive or gatecast has made."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from gatecast_stages.errors import InputError, reading, untrusted
from gatecast_stages.genai.folder import CONFIG, Folder
from gatecast_stages.genai.generating import TRAITS
from gatecast_stages.onnx.model import read
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.samples.text import read_text
from gatecast_stages.sources.containment import belongs_to
from gatecast_stages.stage import Job, Product

_TEXTS = (".json", ".jinja", ".txt", ".model")
"""Configs, the chat template and the tokenizer's files."""


def load(job: Job[LoadOptions]) -> Product:
    if job.options.inputs:
        raise InputError("a model that generates takes any number of tokens. Remove `inputs`")
    folder = Folder(path := Path(job.options.model))
    for key in _keys(json.loads(read_text(path / CONFIG))):
        if "library" in key and not job.options.trust:
            raise untrusted(CONFIG, f"names a library under `{key}`")
    if others := {"vision", "speech", "embedding"} & folder.config.keys():
        raise InputError(f"{path.name} has a graph for {min(others)}. Only text and Whisper run")
    job.destination.mkdir()
    with reading(path):
        graphs = [_own(path, graph) for graph in folder.graphs.values()]
        rest = [file for file in path.iterdir() if file.suffix in _TEXTS and file.name[0] != "."]
        for file in {*graphs, *_weights(graphs), path / "tokenizer.json", *rest}:
            shutil.copyfile(_own(path, file), job.destination / file.name)
    return Product(traits=TRAITS)


def _own(folder: Path, file: Path) -> Path:
    """Checks that a file lies in the folder, so that no other file of the user's is published."""
    if file.parent != folder or not (file.is_file() and belongs_to(folder / CONFIG, file)):
        raise InputError(f"{folder} has no file {file.name} of its own. Build the folder again")
    return file


def _weights(graphs: list[Path]) -> Iterator[Path]:
    for graph in graphs:
        for value in read(graph).graph.initializers.values():
            if isinstance(tensor := value.const_value, ir.ExternalTensor):
                file = _own(graph.parent, graph.parent / tensor.location)
                if (tensor.offset or 0) + tensor.nbytes > file.stat().st_size:
                    raise InputError(f"{file}, which holds weights, is cut short")
                yield file


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _keys(part)
