"""The benchmarks use the product's insides, and no other test runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(set(re.findall(r"python -m (benchmarks\.\w+)", MANUAL))))
def test_a_benchmark_that_the_manual_names_starts(name):
    command = [sys.executable, "-m", name, "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("usage:"), done.stderr
