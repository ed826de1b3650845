"""`gatecast init`: looks at a model, and writes a config for it."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gatecast.config.document import Document
from gatecast.config.project import project_of
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.planning.sources import load_step
from gatecast.runs import open_workspace
from gatecast.stepping import Stepper
from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import MissingInputsError

_TARGET_FORMATS = ("onnx", "litert")


def starter_config(model: str, monitor: Monitor) -> str:
    is_code = model.startswith("python:")
    stem = Path(model.split(":")[-2] if is_code else model.rpartition(":")[2]).stem
    name = re.sub(r"[\W_]+", "-", stem.partition("@")[0]).strip("-") or "model"
    document = Document("gatecast init", {"model": model, "targets": ["onnx"]})
    project = project_of(document, name, Path.cwd())
    plan = Plan(project, load_step(project), (), None, None)
    lines = [f"name: {_flow(name)}", f"model: {_flow(model)}"]
    image = None
    with open_workspace(plan, monitor) as workspace:
        try:
            stepper = Stepper(plan, workspace)
        except MissingInputsError as error:
            lines += ["# The model does not say what it takes. Correct these:", error.lines]
        else:
            signature, image = stepper.source.signature, stepper.traits.image
            lines += ["inputs:", *map(_input, signature.inputs)]
            lines += (f"# output {' '.join(str(spec).split())}" for spec in signature.outputs)
    format = plan.load.stage.gives if plan.load.stage.gives in _TARGET_FORMATS else "onnx"
    lines += [
        "# data:",
        "#   calibration: samples/      # pictures, a list file, .npy or .npz",
        "#   evaluation: labelled.txt   # optional: a path and a class index on each line",
    ]
    if image:
        lines.append(f"#   image: {_flow(image.model_dump(mode='json', exclude_defaults=True))}")
    lines += ["targets:", f"  - {format}", f"  # - {format}-int8   # needs data.calibration"]
    return "\n".join(lines)


def _input(spec: TensorSpec) -> str:
    return f"  {_flow(spec.name)}: {_flow({'shape': list(spec.shape), 'dtype': spec.dtype})}"


def _flow(value: Any) -> str:
    """One line of YAML, quoted only where it has to be."""
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = not isinstance(value, str), 10_000
    yaml.dump(value, text)
    return text.getvalue().removesuffix("...\n").strip()
