"""Figures that stay readable for a slow model."""

import pytest

from gatecast.commands.output import progress
from gatecast.reporting.summary import cells
from gatecast.result import StageResult


@pytest.mark.parametrize(
    ("ms", "text"), [(0.256, "0.256 ms"), (999.7, "1000 ms"), (1234, "1.23 s")]
)
def test_a_duration_has_no_exponent(ms, text):
    stage = StageResult(id="calibrate", verdict="pass", latency_ms=ms)
    assert cells(stage)[1] == text
    assert cells(stage.model_copy(update={"facts": {"ms_per_sample": ms}}))[1] == f"{text} each"


@pytest.mark.parametrize(("done", "text"), [(2, "0.25/s, 3992 s left"), (401, "100/s, 6 s left")])
def test_progress_gives_a_rate_however_low(monkeypatch, capsys, done, text):
    monitor = progress.TerminalMonitor()
    for now, count in ((100, 1), (104, done)):
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        monitor.progress(count, 1000)
    assert text in capsys.readouterr().err
