"""Which updates may enter a round."""

from typing import Literal

import numpy as np

from fl_core.tensorfile import Bytes
from fl_core.weights import Layout, Weights

Defect = Literal["wrong shape", "not finite", "negative variance"]


def find_defect(data: Bytes, layout: Layout) -> Defect | None:
    if not layout.fits(data):
        return "wrong shape"
    floats = Weights(layout, data).floats
    if not np.isfinite(floats).all():
        return "not finite"
    if (floats[layout.variances] < 0).any():
        return "negative variance"
    return None
