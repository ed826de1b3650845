"""Reads a folder of tasks: models, each with its real use and the loss that its users accept.

The folder's `tasks.py` has `TASKS`, a list of objects with the attributes of `Task`. Its
`running.py` has `load`, which takes the path of an ONNX or LiteRT file and gives a function from
the model's inputs, by position, to the list of its outputs.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Task:
    name: str
    path: Path | str
    """The model, as a config would name it."""
    inputs: str
    """The names of the model's inputs, in order, with spaces between them."""
    use: Callable
    """Takes a loaded model and a part of the data, "calibration" or "evaluation". It runs the
    model over that part as an application would, and yields what the application gets from it."""
    loss: Callable
    """Takes the list of the float model's answers and a candidate's, and says how much is lost."""
    limit: float
    unit: str
    config: dict = field(default_factory=dict)
    """The further keys that gatecast needs to convert the model."""


def read_tasks(folder):
    """Return the folder's tasks and its `load`, which keeps no model alive."""
    sys.path.insert(0, str(folder))
    tasks, running = map(importlib.import_module, ("tasks", "running"))
    for path in folder.glob("*.py"):
        if path.stem in sys.modules:
            _prepare_inputs_once(sys.modules[path.stem])
    return list(tasks.TASKS), inspect.unwrap(running.load)


def _prepare_inputs_once(module):
    """A generator that takes only `part` cannot depend on a model, so its items are kept."""
    for name, function in inspect.getmembers(module, inspect.isgeneratorfunction):
        if list(inspect.signature(function).parameters) == ["part"]:
            setattr(module, name, functools.cache(lambda part, items=function: list(items(part))))
