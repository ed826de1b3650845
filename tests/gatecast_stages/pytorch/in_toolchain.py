"""Runs every `case_` function of the named modules in one process, since PyTorch starts slowly."""

import importlib
import json
import sys
import tempfile
import traceback
from pathlib import Path

import torch

from gatecast_stages.errors import InputError
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.stage import Job

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LAYERS |= {"intermediate_size": 32}


def load(source, model, **keys):
    """The path of the loaded model, and its traits."""
    path = Path(tempfile.mkdtemp(dir=Path.cwd()), "model.json")
    job = Job(LoadOptions(model=model, repeatable=False, **keys), path, Path.cwd(), print)
    product = importlib.import_module(f"gatecast_stages.pytorch.sources.{source}").load(job)
    return path, product.traits


def refusal(source, model, **keys):
    try:
        load(source, model, **keys)
    except InputError as error:
        return str(error)
    return "it was loaded"


if __name__ == "__main__":
    failures = {}
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for module in sys.argv[1:]:
        for name, case in vars(importlib.import_module(module)).items():
            if name.startswith("case_"):
                torch.manual_seed(0)
                try:
                    failures[name] = case()
                except Exception:
                    failures[name] = traceback.format_exc()
    Path("failures.json").write_text(json.dumps(failures))
