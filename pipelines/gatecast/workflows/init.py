"""`gatecast init`: looks at a model, and writes a config for it."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gatecast.config.document import Document
from gatecast.config.project import project_of
from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.load import stem_of
from gatecast.planning.plan import Plan
from gatecast.planning.sources import load_step
from gatecast.steps import all_targets
from gatecast_stages.artifact import TensorSpec, Traits
from gatecast_stages.errors import MissingInputsError
from gatecast_stages.options.scalings import SCALINGS

_DEFAULT_TARGET = "onnx"
_SAMPLES = {
    None: "samples/        # pictures, a list file, .npy, .npz or python:file.py:function",
    "text": "sentences.txt   # or CSV or JSON Lines. The model's tokenizer reads it",
    "audio": "clips/          # WAV files. The model's feature extractor reads them",
}


def starter_config(model: str, monitor: Monitor) -> str:
    name = stem_of(model)
    keys: dict[str, Any] = {"model": model, "targets": [_DEFAULT_TARGET]}
    plan, traits = _plan(keys, name), Traits()
    lines = [f"name: {_flow(plan.project.config.name)}", f"model: {_flow(model)}"]
    inputs: Sequence[TensorSpec] = ()
    with open_workspace(plan, monitor) as workspace:
        try:
            try:
                source = load_source(plan, workspace)
            except MissingInputsError as error:
                if not error.lines.startswith("part:"):  # The other lines are only examples.
                    raise
                lines.append(error.lines)
                source = load_source(
                    _plan(keys | YAML(typ="safe").load(error.lines), name), workspace
                )
        except MissingInputsError as error:
            lines += ["# The model does not say all that is needed. Correct these:", error.lines]
        else:
            signature, traits = source.model.signature, source.traits
            lines += ["inputs:", *map(_input, inputs := signature.inputs)]
            lines += (f"# output {' '.join(str(spec).split())}" for spec in signature.outputs)
    own = plan.load.stage.gives
    format = own if {f"{own}-int8", f"{own}-dynamic"} <= all_targets().keys() else _DEFAULT_TARGET
    kind = traits.processor or ("text" if any(s.name == "input_ids" for s in inputs) else None)
    smaller = f"{format}-dynamic" if kind else f"{format}-int8   # needs data.calibration"
    lines += (f"# {line}" for line in _data(kind, traits, inputs))
    return "\n".join([*lines, "targets:", f"  - {format}", f"  # - {smaller}"])


def _data(kind: str | None, traits: Traits, inputs: Sequence[TensorSpec]) -> Iterator[str]:
    yield "data:"
    yield f"  calibration: {_SAMPLES[kind]}"
    yield "  evaluation: labelled.csv     # optional: the same with labels, or class folders"
    if kind and not traits.processor:
        yield "  processor: hf:OWNER/MODEL    # or a folder: where that tokenizer is"
    if traits.picture_processor:
        yield f"  # Pictures go through the model's own {traits.picture_processor.name}."
    elif traits.image:
        steps = traits.image.model_dump(mode="json", exclude_defaults=True)
        yield f"  image: {_flow(steps)}   # the model's own"
    elif any(len(spec.shape) == 4 and spec.dtype.startswith("float") for spec in inputs):
        yield f"  image: NAME                  # pixels as in training: {', '.join(SCALINGS)}"


def _plan(keys: dict[str, Any], name: str) -> Plan:
    project = project_of(Document("gatecast init", keys, {("model",): "MODEL"}), name, Path.cwd())
    return Plan(project, load_step(project), (), None, None)


def _input(spec: TensorSpec) -> str:
    return f"  {_flow(spec.name)}: {_flow({'shape': list(spec.shape), 'dtype': spec.dtype})}"


def _flow(value: Any) -> str:
    """One line of YAML, quoted only where it has to be."""
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = not isinstance(value, str), 10_000
    yaml.dump(value, text)
    return text.getvalue().removesuffix("...\n").strip()
