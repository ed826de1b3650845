"""Sessions on a provider other than the CPU's."""

import numpy as np
import onnxruntime as ort
import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.gpu_calibration import batches
from gatecast_stages.onnx import providers
from tests.support.models import onnx_classifier

IDLE = "AzureExecutionProvider"
"""It starts on any machine, and has no kernel for a standard op."""
SAMPLE = np.ones((1, 3, 16, 16), np.float32)


def test_calibration_stops_where_the_gpu_takes_no_op(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_CUDA", IDLE)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    engine = batches.Engine(batches._session(onnx_classifier(tmp_path / "net.onnx", "n"), True))
    monkeypatch.setattr(engine, "_together", lambda _: engine._session.run({"x": SAMPLE}))
    with pytest.raises(InputError, match="took no op"):
        engine.run([[SAMPLE], [SAMPLE]])


def test_a_provider_that_takes_the_ops_is_profiled_once(tmp_path, monkeypatch):
    """The two providers change parts, since the CPU's is the only one here that has kernels."""
    monkeypatch.setattr(providers, "CPU", IDLE)
    path = str(onnx_classifier(tmp_path / "net.onnx"))
    session = providers.ProviderSession(path, ort.SessionOptions(), "CPUExecutionProvider")
    np.testing.assert_array_equal(session.run({"x": SAMPLE}), session.run({"x": SAMPLE}))
    assert not session.session.end_profiling()
