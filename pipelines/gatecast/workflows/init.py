"""`gatecast init`: looks at a model, and writes a config for it."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gatecast.config.document import Document
from gatecast.config.project import project_of
from gatecast.engine.source import load_source
from gatecast.engine.state import likely_state
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.load import stem_of
from gatecast.planning.plan import Plan
from gatecast.planning.sources import load_step
from gatecast.steps import BEST, all_targets
from gatecast_stages.artifact import Signature, TensorSpec, Traits
from gatecast_stages.errors import MissingInputsError
from gatecast_stages.options.scalings import SCALINGS

_DEFAULT_TARGET = "onnx"
_LONG_AXIS = 4000
"""An input with one axis of this length, or a free one, is more likely sound than features."""
_SAMPLES = {
    None: "samples/        # pictures, a list file, .npy, .npz or python:file.py:function",
    "text": "sentences.txt   # or CSV or JSON Lines. The model's tokenizer reads it",
    "audio": "clips/          # WAV files. The model's feature extractor reads them",
    "pairs": "pairs.csv       # with the columns query and passage, as the model will get them",
    "waveform": "clips/          # WAV files, or .npz",
}


def starter_config(model: str, monitor: Monitor) -> str:
    name = stem_of(model)
    keys: dict[str, Any] = {"model": model, "targets": [_DEFAULT_TARGET]}
    plan, traits = _plan(keys, name), Traits()
    lines = [f"name: {_flow(plan.project.config.name)}", f"model: {_flow(model)}"]
    signature = Signature(inputs=(), outputs=())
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
            lines += ["inputs:", *map(_input, signature.inputs)]
            lines += (f"# output {' '.join(str(spec).split())}" for spec in signature.outputs)
            if traits.state:
                lines.append(f"# state: {_flow(traits.state)}   # the model's own")
            elif pairs := likely_state(signature):
                lines.append("# These outputs look like a state. If they are fed back, say so:")
                lines.append(f"# state: {_flow(pairs)}")
    own = plan.load.stage.gives
    format = own if {f"{own}-int8", f"{own}-dynamic"} <= all_targets().keys() else _DEFAULT_TARGET
    kind = _kind_of_data(signature, traits)
    smaller = (
        f"{format}-dynamic"
        if kind not in (None, "waveform")
        else f"{format}-int8   # needs data.calibration"
    )
    lines += (f"# {line}" for line in _data(kind, traits, signature.inputs))
    best = f"{BEST.name}   # the fastest right model of all formats and precisions"
    return "\n".join([*lines, "targets:", f"  - {format}", f"  # - {smaller}", f"  # - {best}"])


def _kind_of_data(signature: Signature, traits: Traits) -> str | None:
    inputs, outputs = signature.inputs, signature.outputs
    if traits.processor == "text" or any(spec.name == "input_ids" for spec in inputs):
        return "pairs" if [spec.shape[1:] for spec in outputs] == [(1,)] else "text"
    if traits.processor or not inputs or not inputs[0].dtype.startswith("float"):
        return traits.processor
    axes = [dim for dim in inputs[0].shape[len(inputs[0].shape) > 1 :] if dim not in (1, 2)]
    long = len(axes) == 1 and (isinstance(axes[0], str) or axes[0] >= _LONG_AXIS)
    return "waveform" if long else None


def _data(kind: str | None, traits: Traits, inputs: Sequence[TensorSpec]) -> Iterator[str]:
    yield "data:"
    yield f"  calibration: {_SAMPLES[kind]}"
    yield "  evaluation: labelled.csv     # optional: the same with labels, or class folders"
    if kind == "waveform":
        yield "  audio: {rate: HZ}            # as in training. A stream may need `frame: SAMPLES`"
    elif kind and not traits.processor:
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
