"""The README's demo, and its configs without their repairs."""

import runpy
import shutil
from pathlib import Path

import pytest

import gatecast
from tests.support.project import passed, stages

pytestmark = pytest.mark.long
CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def run(project):
    runpy.run_path(CONFIGS / "demo" / "photographs.py")["main"](
        project.folder / ".demo/photographs"
    )
    (project.folder / "configs").mkdir()

    def run(name, *overrides):
        config = shutil.copy(CONFIGS / f"{name}.yaml", project.folder / "configs")
        return gatecast.run(config, project.out, overrides=overrides)

    return run


def test_resnet_reaches_static_int8(run):
    assert stages(passed(run("resnet18")))["calibrate"].facts["samples"] == 128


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
