import os

import pytest

from gatecast import InputError
from tests.support.models import classifier_project


def test_an_output_that_cannot_be_written_is_refused_before_the_build(project, monkeypatch):
    config = classifier_project(project, "onnx") + "targets: [onnx]"
    access = os.access  # Permissions would not bind a test that runs as root.
    monkeypatch.setattr(os, "access", lambda path, mode: path != project.out and access(path, mode))
    project.out.mkdir()
    with pytest.raises(InputError, match=r"you may not write to .*artifacts"):
        project.run(config)
