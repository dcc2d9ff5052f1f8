"""Small files of each kind that the readers take."""

import numpy as np
import pandas as pd
from PIL import Image

ANIMALS, TOOLS = ("cat", "dog", "horse", "sheep"), ("hammer", "saw", "drill", "spade")


def patients(count, seed):
    rng = np.random.default_rng(seed)
    age, weight = rng.integers(20, 90, count), rng.normal(75, 12, count).round(1)
    city = rng.choice(["Zürich", "Oslo", "Lima"], count)
    risk = (age - 55) / 20 + (weight - 75) / 12 + (city == "Oslo")
    return pd.DataFrame(
        {
            "patient": [f"Person {seed}-{number}" for number in range(count)],
            "age": age,
            "weight": np.where(rng.random(count) < 0.1, np.nan, weight),
            "city": city,
            "outcome": np.where(risk > 0.3, "ill", "well"),
            "cost": (1000 + 300 * risk).round(2),
        }
    )


def notes(count, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["animal", "tool"], count)
    filler = ["the", "a", "we", "saw", "near", "old", "barn", "today"]
    texts = [
        " ".join(rng.permutation([*rng.choice(filler, rng.integers(3, 7)), rng.choice(words)]))
        for words in (ANIMALS if kind == "animal" else ("hammer", "drill", "spade") for kind in kinds)
    ]
    return pd.DataFrame({"text": texts, "label": kinds})


def story(sentences, seed):
    """Each animal has its own tool, so the last word of a sentence follows from the second."""
    pairs = np.random.default_rng(seed).integers(4, size=sentences)
    return "\n".join(f"The {ANIMALS[pair]} took a {TOOLS[pair]}." for pair in pairs)


def stripes(folder, count, seed, side=16):
    rng = np.random.default_rng(seed)
    for number in range(count):
        name = ("across", "down")[number % 2]
        pixels = np.clip(np.arange(side)[:, None] // 2 % 2 * 150 + rng.normal(50, 20, (side, side)), 0, 255)
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels.T if number % 2 else pixels).astype("u1")).save(
            folder / name / f"{number}.png"
        )


def federation(kind, folder):
    """The flags for two clients and a validation set of this kind."""
    flags = []
    for seed, name in enumerate(("validation", "north", "south")):
        path = folder / (name + {"story": ".txt", "arrays": ".npz", "stripes": ".d"}.get(kind, ".csv"))
        if kind == "story":
            path.write_text(story(100, seed))
        elif kind == "stripes":
            stripes(path, 48, seed)
        elif kind == "arrays":
            x = np.random.default_rng(seed).normal(100, 10, (200, 4))
            np.savez(path, x=x, y=np.where(x[:, 0] > x[:, 1], 7, 3))
        else:
            {"patients": patients, "notes": notes}[kind](200, seed).to_csv(path, index=False)
        flags += ["--client", f"{name}={path}"] if seed else ["--validation", path]
    return flags
