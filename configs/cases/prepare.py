"""Writes the models and samples that the configs beside it name, into `.demo/cases`.

python configs/cases/prepare.py [CASE ...]
"""

import argparse
import os
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data
from uv import find_uv_bin

from gatecast.system import telemetry
from gatecast.workers.toolchains import Toolchain

HERE = Path(__file__).parent
FOLDER = HERE.parents[1] / ".demo" / "cases"
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "clock", "coins", "retina")
"""See `skimage.data` for each one's author and licence."""
ESSENTIA = "essentia-tensorflow==2.1b6.dev1389"


def crops(count, width, height, mode):
    random = np.random.default_rng(0)
    pictures = [Image.fromarray(getattr(data, name)()).convert(mode) for name in PHOTOGRAPHS]
    for number in range(count):
        picture = pictures[number % len(pictures)]
        zoom = min(picture.width / width, picture.height / height) * random.uniform(0.4, 1)
        left = random.uniform(0, picture.width - zoom * width)
        top = random.uniform(0, picture.height - zoom * height)
        box = (left, top, left + zoom * width, top + zoom * height)
        yield picture.resize((width, height), box=box, reducing_gap=1)


def lines(count):
    random, letters = np.random.default_rng(0), list(string.ascii_letters + " " * 10)
    for _ in range(count):
        picture = Image.new("L", (480, 48), int(random.integers(190, 256)))
        font = ImageFont.load_default(int(random.integers(26, 36)))
        text = "".join(random.choice(letters, 36))
        ImageDraw.Draw(picture).text((4, 4), text, int(random.integers(60)), font)
        yield picture


def save(folder, pictures):
    folder.mkdir(parents=True, exist_ok=True)
    names = []
    for number, picture in enumerate(pictures):
        names.append(f"{folder.name}/{number:04}.jpg")
        picture.save(folder.parent / names[-1], quality=92)
    return names


def frames(count):
    """With a list file, whose first column names them."""
    names = save(FOLDER / "frames", crops(count, 160, 120, "L"))
    rows = (f"{name} {number % len(PHOTOGRAPHS)}\n" for number, name in enumerate(names))
    (FOLDER / "frames.txt").write_text("".join(rows))


def photographs(count):
    """With the names of the classes."""
    save(FOLDER / "photographs", crops(count, 256, 256, "RGB"))
    run_in("torch", "picture_models.py", FOLDER / "imagenet.txt")


def run_in(name, script, *arguments):
    (toolchain := Toolchain(name)).install(print)
    command = [toolchain.python, HERE / script, *arguments]
    environment = os.environ | telemetry.OFF
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=environment)
    if done.returncode:  # TensorFlow talks a lot when all is well.
        sys.exit(done.stderr)


def essentia():
    """Its wheel holds libtensorflow 2.5.0, under a name that depends on the build."""
    folder, link = FOLDER / "essentia", FOLDER / "libtensorflow.so"
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, ESSENTIA], check=True)
    link.unlink(missing_ok=True)
    link.symlink_to(next(folder.glob("*.libs/libtensorflow-*")).relative_to(FOLDER))


def main():
    samples = {
        "efficientnet": lambda: photographs(128 // shrink),
        "reidentification": lambda: save(FOLDER / "crops", crops(128 // shrink, 64, 128, "RGB")),
        "calibration": lambda: frames(2336 // shrink**2),
        "text-lines": lambda: save(FOLDER / "lines", lines(64 // shrink)),
        "dynamic-batch": essentia,
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(samples)}")
    parser.add_argument("--small", action="store_true", help="narrower models and fewer samples")
    arguments = parser.parse_args()
    cases, shrink = arguments.cases or list(samples), 4 if arguments.small else 1
    if unknown := [case for case in cases if case not in samples]:
        parser.error(f"unknown case {unknown[0]}. Choose from {', '.join(samples)}")
    for case in cases:
        samples[case]()
    if set(cases) - {"efficientnet", "dynamic-batch"}:
        run_in("tensorflow", "tensorflow_models.py", FOLDER, str(shrink), *cases)


if __name__ == "__main__":
    main()
