"""Takes tiny ONNX models into OpenVINO, in this process."""

import numpy as np
import pytest

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.openvino.convert import converted
from gatecast_stages.openvino.model import deliver, has_bfloat16
from gatecast_stages.openvino.runner import OpenVinoRunner
from tests.support.stages import described

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")


def as_openvino(source):
    deliver(converted(source, described(source).signature), path := source.with_suffix(".xml"))
    return path


def opened(path):
    return OpenVinoRunner(path, RuntimeSettings())


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - found).sum() + 1e-30))
