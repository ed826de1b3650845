"""A folder that onnxruntime-genai's builder, Olive or gatecast has made."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir
import onnxruntime_genai as og

from gatecast_stages.errors import InputError, reading, reason_of, untrusted
from gatecast_stages.genai.folder import CONFIG, Folder
from gatecast_stages.genai.generating import TRAITS, read_tokenizer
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
    config = json.loads(read_text(path / CONFIG))
    for key, value in _items(config):
        if "library" in key and not job.options.trust:
            raise untrusted(CONFIG, f"names a library under `{key}`")
        if key == "enable_profiling" and value:
            raise InputError(f"{CONFIG} has each run write a profile. Remove `{key}`")
        if key == "provider_options" and value:
            raise InputError(
                f"{CONFIG} asks for the provider {json.dumps(value):.60}, and gatecast runs these "
                "models on the CPU. Give a folder that was built for the CPU"
            )
    if others := {"vision", "speech", "embedding"} & folder.config.keys():
        raise InputError(f"{path.name} has a graph for {min(others)}. Only text and Whisper run")
    job.destination.mkdir()
    with reading(path):
        graphs = [_own(path, graph) for graph in folder.graphs.values()]
        rest = [file for file in path.iterdir() if file.suffix in _TEXTS and file.name[0] != "."]
        for file in {*graphs, *_weights(graphs), path / "tokenizer.json", *rest}:
            shutil.copyfile(_own(path, file), job.destination / file.name)
    # The runtime gets what was screened. It reads only UTF-8, and obeys both of a repeated key.
    (job.destination / CONFIG).write_text(json.dumps(config, indent=4, ensure_ascii=False), "utf-8")
    try:
        og.Config(str(job.destination))
    except RuntimeError as error:
        reason = reason_of(error).rpartition("JSON Error: ")[2]
        raise InputError(f"onnxruntime-genai {og.__version__} refuses {CONFIG}: {reason}") from None
    read_tokenizer(path)
    _take_out_template(job.destination)
    return Product(traits=TRAITS)


def _take_out_template(folder: Path) -> None:
    """Gives the chat template a file of its own. Older transformers kept it in a config."""
    settings, file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    try:
        template = json.loads(settings.read_bytes()).get("chat_template")
    except (OSError, ValueError, AttributeError):
        raise InputError(f"{settings.name} is missing or damaged. Build the folder again") from None
    if isinstance(template, str) and not file.exists():
        file.write_text(template, "utf-8")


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


def _items(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _items(part)
