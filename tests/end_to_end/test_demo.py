"""The README's demo, and its configs without their repairs."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

import gatecast
from tests.support.project import passed, stages

CONFIGS = Path(__file__).parents[2] / "configs"
MAKEFILE = CONFIGS.with_name("Makefile").read_text()
DEMO = re.findall(r"gatecast run configs/(.+)\.yaml(?: --target (\S+))?", MAKEFILE)
"""Each model, with the first target that its line names."""


@pytest.fixture
def run(project):
    runpy.run_path(CONFIGS / "demo" / "photographs.py")["main"](
        project.folder / ".demo/photographs"
    )
    shutil.copytree(CONFIGS / "data", project.folder / "configs/data")

    def run(name, *overrides, targets=None):
        config = shutil.copy(CONFIGS / f"{name}.yaml", project.folder / "configs")
        return gatecast.run(config, project.out, overrides=overrides, targets=targets)

    return run


@pytest.mark.parametrize(("name", "target"), DEMO)
def test_each_model_of_the_demo_is_built(run, name, target):
    """A busy machine may time it differently, so here the speed only warns."""
    result = run(name, "gate.latency=warn", targets=[target] if target else None)
    if result.builds[0].stopped_at == "load" and "resnet18" not in name:
        pytest.skip(f"the hub did not serve it: {result.builds[0].message}")
    assert stages(passed(result))["quantize"].quantized_share > 0.5


@pytest.mark.long
def test_resnet_reaches_static_int8(run):
    assert stages(passed(run("resnet18")))["calibrate"].facts["samples"] == 128


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "op", "repair"),
    [
        ("efficientnet-b0", "DEPTHWISE_CONV_2D", "keep-depthwise-float"),
        ("mobilenetv3", "HARD_SWISH", "decompose-hard-swish"),
    ],
)
def test_a_slow_op_is_caught_and_repaired(run, project, name, op, repair):
    caught = run(name, "gate.repair=false")
    assert (caught.exit_status, caught.builds[0].stopped_at) == (3, "quantize")
    assert f"{op} ops run outside XNNPACK" in caught.builds[0].message
    assert not list(project.out.glob("*/*/latest"))
    assert repair in stages(passed(run(name)))["quantize"].repairs
