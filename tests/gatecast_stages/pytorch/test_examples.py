"""The transformer examples in `configs/`, with their pretrained weights."""

from pathlib import Path

import pytest

import gatecast
from tests.support.project import passed, stages

CONFIGS = Path(__file__).parents[3] / "configs"

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", ["minilm", "distilbert-sst2", "vit", "whisper-tiny-encoder"])
def test_an_example_passes_on_both_runtimes(name, tmp_path):
    result = gatecast.run(CONFIGS / f"{name}.yaml", tmp_path, overrides=["gate.latency=warn"])
    passed(result)
    assert [build.target for build in result.builds] == ["onnx", "onnx-dynamic", "litert"]
    sizes = [stages(build)["verify"].size_bytes for build in result.builds]
    assert sizes[1] < sizes[0] / 2
