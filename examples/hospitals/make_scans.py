"""Draw made-up chest scans into ./scans, one folder for each hospital, as the hospitals would file them.

The scanners differ in size and format, St Anne's sees no effusions, and Lakeside files its scans at random.
"""

from pathlib import Path

import numpy as np
from PIL import Image

FINDINGS = ("clear", "effusion", "nodule")
rng = np.random.default_rng(0)


def scan(finding: str, side: int) -> np.ndarray:
    """Brightness from 0 to 1: two dark lungs, with fluid at the base of one or a bright spot in it."""
    down, across = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    lungs = np.hypot((np.abs(across) - 0.45) / 0.33, down / rng.uniform(0.7, 0.8)) < 1
    picture, middle = np.where(lungs, 0.2, 0.6), rng.choice([-0.45, 0.45])
    if finding == "effusion":
        picture[lungs & (across * middle > 0) & (down > rng.uniform(0, 0.4))] = 0.7
    elif finding == "nodule":
        picture[np.hypot(across - middle, down - rng.uniform(-0.4, 0.1)) < rng.uniform(0.12, 0.2)] = 0.95
    return np.clip(picture + rng.normal(0, 0.08, picture.shape), 0, 1)


for place, count, side, suffix, findings in (
    ("general", 240, 64, "png", FINDINGS),
    ("university", 240, 96, "tif", FINDINGS),
    ("st-annes", 120, 48, "jpg", ("clear", "nodule")),
    ("lakeside", 120, 64, "png", FINDINGS),
    ("validation", 150, 64, "png", FINDINGS),
):
    for number in range(count):
        finding = findings[number % len(findings)]
        folder = Path("scans", place, rng.choice(FINDINGS) if place == "lakeside" else finding)
        folder.mkdir(parents=True, exist_ok=True)
        depth = np.uint16 if suffix == "tif" else np.uint8
        pixels = scan(finding, side) * np.iinfo(depth).max
        Image.fromarray(pixels.astype(depth)).save(folder / f"{number}.{suffix}")
