"""The benchmarks use the product's insides, so a rename there can break their imports."""

import re
import subprocess
import sys

import pytest

from tests.support.manual import PAGES, ROOT

MANUAL = "".join(page.read_text(encoding="utf-8") for page in PAGES)


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(set(re.findall(r"python -m (benchmarks\.\w+)", MANUAL))))
def test_a_benchmark_that_the_manual_names_starts(name):
    command = [sys.executable, "-m", name, "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("usage:"), done.stderr
