"""A folder that onnxruntime-genai's builder, Olive or gatecast has made."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from gatecast_stages.errors import InputError, reading, untrusted
from gatecast_stages.genai.folder import CONFIG, Folder
from gatecast_stages.genai.generating import TRAITS
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.samples.text import read_text
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    if job.options.inputs:
        raise InputError("a model that generates takes any number of tokens. Remove `inputs`")
    folder = Folder(path := Path(job.options.model))
    for key in _keys(json.loads(read_text(path / CONFIG))):
        if "library" in key and not job.options.trust:
            raise untrusted(CONFIG, f"names a library under `{key}`")
    if others := {"vision", "speech", "embedding"} & folder.config.keys():
        raise InputError(f"{path.name} has a graph for {min(others)}. Only text and Whisper run")
    for file in (*folder.graphs.values(), path / "tokenizer.json"):
        if file.parent != path or not file.is_file():
            raise InputError(f"{path} has no file {file.name}. Build the folder again")
    job.destination.mkdir()
    with reading(path):
        for file in filter(Path.is_file, path.iterdir()):
            if not file.name.startswith("."):
                shutil.copyfile(file, job.destination / file.name)
    return Product(traits=TRAITS)


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _keys(part)
