"""Writes the demo's calibration set: crops of the photographs that scikit-image ships.

Usage: python photographs.py FOLDER. See `skimage.data` for each photograph's author and licence.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "clock", "coins", "retina")
CROPS = 16
SIDE = 256


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for name in PHOTOGRAPHS:
        picture = Image.fromarray(getattr(data, name)())
        for number in range(CROPS):
            side = int(min(picture.size) * random.uniform(0.6, 1))
            left, top = (int(random.integers(size - side + 1)) for size in picture.size)
            crop = picture.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
            crop.save(folder / f"{name}-{number:02}.jpg", quality=92)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
