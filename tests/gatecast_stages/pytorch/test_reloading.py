"""When the store loads a model of the user's own again, and when it does not."""

import shutil
import sys

import pytest

from gatecast.config.project import load
from gatecast.engine.run_stage import Work, run_stage, stored
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import make_plan
from gatecast.workers.toolchains import Toolchain
from tests.support.project import passed

READERS = {
    "pth": "torch.load(HERE / f'{NAME}.pth')",
    "safetensors": "load_file(HERE / f'{NAME}.safetensors')",
}


def loaded(folder):
    """Whether the source came from the store, and its digest."""
    plan = make_plan(load(folder / "model.yaml"))
    with open_workspace(plan, Monitor()) as workspace:
        work, log = Work(plan.load), workspace.log("load")
        produced = stored(workspace, work) or run_stage(workspace, work, log, {})
    return produced.cached, produced.model.digest


def write_project(project, code):
    project.write("own.py", code)
    config = "model: python:own.py:build\ninputs: {x: {shape: [1, 3, 16, 16]}}\ntargets: [onnx]"
    project.write("model.yaml", config)


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("suffix", READERS)
def test_load_reruns_for_each_change_but_not_for_a_move(project, suffix, tmp_path):
    folder = project.folder
    shutil.copy(f"other.{suffix}", f"mine.{suffix}")
    write_project(project, f"""
        from pathlib import Path
        import torch
        from safetensors.torch import load_file
        import nets

        HERE, NAME = Path(__file__).parent, "mine"

        def build():
            net = nets.classifier()
            net.load_state_dict({READERS[suffix]})
            return net
    """)  # fmt: skip
    seen = [loaded(folder)]
    assert loaded(folder) == (True, seen[0][1])
    replace_in(folder / "own.py", "return net", "return net[:-1]")
    seen.append(loaded(folder))
    replace_in(folder / "nets.py", "nn.ReLU()", "nn.SiLU()")
    seen.append(loaded(folder))
    weights = bytearray((folder / f"mine.{suffix}").read_bytes())
    weights[weights.rindex(b"\0\0\x80\x3f" * 8)] = 1  # One bit of a batch norm's ones.
    (folder / f"mine.{suffix}").write_bytes(weights)
    seen.append(loaded(folder))
    assert [cached for cached, _ in seen] == [False] * 4
    assert len({digest for _, digest in seen}) == 4

    moved = shutil.copytree(folder, tmp_path / "moved")
    (folder / "own.py").unlink()
    assert loaded(moved) == (True, seen[-1][1])


def test_the_model_changes_with_all_that_its_code_looks_at_though_its_weights_do_not(project):
    write_project(project, """
        from pathlib import Path
        import torch

        def build():
            slope = len(list(Path("layers").iterdir())) + Path("steeper").is_dir()
            low, high = (float(Path(name).read_text()) for name in ("low.txt", "high.txt"))
            return torch.nn.LeakyReLU(slope + low - high)
    """)  # fmt: skip
    folder = project.folder
    for name, text in {"layers/one": "", "low.txt": "1", "high.txt": "2"}.items():
        project.write(name, text)
    seen = [loaded(folder)]
    project.write("layers/two", "")
    seen.append(loaded(folder))
    project.write("low.txt", "2")
    project.write("high.txt", "1")
    seen.append(loaded(folder))
    (folder / "steeper").mkdir()
    seen.append(loaded(folder))
    assert len({digest for _, digest in seen}) == 4
    (folder / "steeper").rmdir()
    assert loaded(folder) == (False, seen[2][1])


def test_an_hf_folder_is_loaded_again_when_its_pooling_changes_or_a_file_appears(project):
    project.write("model.yaml", "model: hf:embedder\ntargets: [onnx]")
    modules = project.folder / "embedder" / "modules.json"
    modules.rename(hidden := project.folder / "modules.json")
    seen = [loaded(project.folder)]
    hidden.rename(modules)
    seen.append(loaded(project.folder))
    replace_in(project.folder / "embedder/1_Pooling/config.json", "mean_tokens", "cls_token")
    seen.append(loaded(project.folder))
    assert len({digest for _, digest in seen}) == 3


def test_weights_that_a_library_finds_by_itself_are_watched(project):
    write_project(project, """
        import transformers

        def build():
            return transformers.ViTForImageClassification.from_pretrained("vit")
    """)  # fmt: skip
    replace_in(project.folder / "model.yaml", "16, 16", "32, 32")
    _, before = loaded(project.folder)
    weights = project.folder / "vit" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    cached, after = loaded(project.folder)
    assert not cached
    assert after != before


@pytest.mark.long
def test_the_config_can_name_its_own_interpreter(project):
    python = Toolchain("torch").python
    write_project(project, f"""
        import sys
        import nets

        def build():
            assert sys.executable == {str(python)!r} != {sys.executable!r}
            return nets.classifier()
    """)  # fmt: skip
    passed(project.run(None, f"interpreter={python}", "gate.latency=off"))
