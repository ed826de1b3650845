"""Chooses where calibration runs, before anything is installed for it."""

import ctypes
from dataclasses import replace

from gatecast.steps import Step, Steps
from gatecast_stages.gpu_calibration import batched_route
from gatecast_stages.options.calibrate import CalibrateOptions


def has_gpu() -> bool:
    """Asks the driver, which knows of CUDA_VISIBLE_DEVICES and of what a container may use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and bool(count)


def on_its_device(step: Step) -> Steps:
    """The steps that do this one's work."""
    if not isinstance(options := step.options, CalibrateOptions):
        return (step,)
    cuda = options.device != "cpu" and has_gpu()
    step = step.with_options(device="cuda" if cuda else "cpu")
    if not cuda and (not options.batch or options.device == "auto"):
        return (step.with_options(batch=None),)
    *preparing, last = batched_route(step.stage, cuda)
    before = (Step(f"{step.id}-{s.via}", s, s.options(), step.gate) for s in preparing)
    return (*before, replace(step, stage=last))
