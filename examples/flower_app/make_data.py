"""Deal scikit-learn's digits out to three members and the coordinator, as NPZ files in this folder."""

import numpy as np
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(y))
for name, rows in zip(
    ("north", "south", "east", "validation"), np.split(order, [400, 800, 1200]), strict=True
):
    np.savez(f"{name}.npz", x=(x[rows] / 16).astype(np.float32), y=y[rows])
