"""A hub model is the network that its library would build, and gets the same pictures."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import gatecast_stages
from gatecast.workers.toolchains import Toolchain

HERE = Path(__file__).parent
MODULES = ("hub_networks", "hub_pictures")
CASES = [
    name
    for module in MODULES
    for name in re.findall(r"^def (case_\w+)", (HERE / f"{module}.py").read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder, toolchain = tmp_path_factory.mktemp("hub"), Toolchain("torch")
    toolchain.install(print)
    (folder / "gatecast_stages").symlink_to(Path(gatecast_stages.__file__).parent)
    own = {"PYTHONPATH": str(folder), "HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}
    command = [toolchain.python, "-B", HERE / "in_toolchain.py", *MODULES]
    subprocess.run(command, cwd=folder, env=os.environ | own, check=True)
    return json.loads((folder / "failures.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_it_is_as_the_library_has_it(failures, case):
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)
