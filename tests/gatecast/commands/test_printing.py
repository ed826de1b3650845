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


@pytest.mark.parametrize(
    ("done", "total", "text"),
    [
        (2, 1000, "2 of 1000, 0.25/s, 3992 s left"),
        (401, 1000, "401 of 1000, 100/s, 6 s left"),
        (7, None, "7 models tried"),
    ],
)
def test_progress_gives_the_time_left_where_it_is_known(monkeypatch, capsys, done, total, text):
    monitor = progress.TerminalMonitor()
    for now, count in ((100, 1), (104, done)):
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        monitor.progress(count, total)
    assert capsys.readouterr().err == f": {text}\n"
