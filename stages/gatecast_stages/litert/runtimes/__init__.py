"""Declares the keys that choose another interpreter for LiteRT, a MediaPipe task or a device."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from gatecast_stages.frozen import Frozen
from gatecast_stages.litert.runtimes.adb import Adb
from gatecast_stages.options.runtime import Runtime, Setup, Version


class Android(Frozen):
    """A device that adb can reach."""

    benchmark_model: Path
    """LiteRT's `benchmark_model` binary, built for the device."""
    serial: str | None = None
    """Which device, where several are attached."""
    flags: tuple[str, ...] = ()
    """More flags for `benchmark_model`, such as `--use_gpu=true`."""


def _at_version(setup: Setup, version: str) -> Setup:
    return setup.installing("ai-edge-litert", version, numpy_2_since=(1, 1))


def _in_a_task(setup: Setup, _: str) -> Setup:
    setup = replace(setup, runner=f"{__name__}.mediapipe_tasks:MediaPipeRunner")
    return setup.installing("mediapipe", "1.5", "ai-edge-litert~=2.3.0")


def _on_a_device(setup: Setup, device: Android) -> Setup:
    runner, fingerprint = f"{__name__}.android:AndroidRunner", Adb(device.serial).fingerprint
    return replace(setup, runner=runner, location="an Android device", fingerprint=fingerprint)


RUNTIMES = (
    Runtime(
        "litert", ("litert",), Version, "LiteRT models: the version of ai-edge-litert.", _at_version
    ),
    Runtime(
        "delegate", ("litert",), bool, "LiteRT models: false turns XNNPACK off.",
        default=True, beside=("litert", "android"), public=True,
    ),
    Runtime(
        "mediapipe", ("litert",), Literal["image-classifier", "image-embedder"],
        "LiteRT models: the MediaPipe task to time. MediaPipe sends usage metrics to Google.",
        _in_a_task,
    ),
    Runtime(
        "android", ("litert",), Android, "LiteRT models: the device to time them on.", _on_a_device
    ),
)  # fmt: skip
