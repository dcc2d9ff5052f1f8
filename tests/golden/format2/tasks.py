"""A ledger for each task, kind of input and kind of model, with its exported model and its predictions."""

import shutil
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from fl_core.models import build_model
from tests.data import made_up
from tests.golden.format2.keeping import arrays, command, folder, points, scratch, trained
from tests.tasks.made_up import NAMES, discs, publish, risks

SIZES = (32, 48)


def files(write, ending=""):
    """The keys for what `write(path, seed)` makes."""
    place = scratch()
    paths = {name: place / f"{name}{ending}" for name in NAMES}
    for seed, path in enumerate(paths.values()):
        write(path, seed)
    return {"validation": paths.pop("validation"), "client": paths}


def tables(make):
    return files(lambda path, seed: make(48, seed).round(1).to_csv(path, index=False), ".csv")


def stories():
    return files(lambda path, seed: path.write_text(made_up.story(14, seed)), ".txt")


def pictures(side=8):
    return files(lambda path, seed: made_up.stripes(path, 12, seed, side))


def coarse(state, step=0.25):
    """Matrices and filters of three levels, which compress well."""
    rng = np.random.default_rng(0)
    levels = np.float32([-step, step, *[0] * 14])
    return {
        name: torch.tensor(rng.choice(levels, tuple(value.shape))) if value.dim() > 1 else value
        for name, value in state.items()
    }


def frozen(name, *arguments, thawed, step=0.25):
    """The keys for a built-in model of which little moves."""
    torch.manual_seed(0)
    state = coarse(build_model(name, *arguments).state_dict(), step)
    state |= {key: value * 0 + ("weight" in key) for key, value in state.items() if value.dim() == 1}
    safetensors.torch.save_file(state, path := scratch() / "start.safetensors")
    return {"model": name, "weights": path, "freeze": ["*", f"!{thawed}"]}


def few(validation):
    """A file with a few of the validation samples."""
    new = Path(f"new{validation.suffix}")
    if validation.is_dir():
        new = Path(shutil.copy(image := min(validation.rglob("*.*g")), f"new{image.suffix}"))
    elif validation.suffix == ".npz":
        np.savez(new, **{name: array[:3] for name, array in np.load(validation).items()})
    else:
        lines = validation.read_text().splitlines()[:4]
        new.write_text(
            "".join(f"{line.rpartition(' ')[0] if new.suffix == '.txt' else line}\n" for line in lines)
        )
    return new.name


def task(name, keys, factory=None, more=dict):
    """`more()` writes other files to predict from, and gives their names."""
    with folder(name):
        golden = trained(keys := keys(), factory)
        command("model", "run", "-o", "model.safetensors")
        news = [few(keys["validation"]), *more()]
        golden.expected["predictions"] = {new: golden.predictions("model.safetensors", new) for new in news}
        return golden


def in_each_format():
    table = made_up.patients(3, 9)
    table.to_excel("new.xlsx", index=False)
    table.to_parquet("new.parquet")
    table.to_json("new.jsonl", orient="records", lines=True)
    table.to_csv("new.tsv.gz", sep="\t", decimal=",", index=False)
    return "new.xlsx", "new.parquet", "new.jsonl", "new.tsv.gz"


def amounts(rng, count):
    x, _ = points(rng, count)
    return x, np.stack([x[:, 0] - x[:, 1], x[:, 2]], 1).round(1) + rng.integers(-2, 3, (count, 2)) / 8


def amount(rng, count):
    x, y = amounts(rng, count)
    y[0] = 14  # its loss is capped
    return x, y[:, 0]


def bits(rng, count):
    x, _ = points(rng, count)
    return x, x[:, :3] > 0.5


def bit(rng, count):
    x, y = bits(rng, count)
    return x, y[:, 0].astype(int)


def by_name(rng, count):
    x, y = bit(rng, count)
    return {"values": x, "site": rng.integers(3, size=count)}, y


def masks(rng, count):
    """Three classes, and pixels that do not count."""
    y = rng.integers(3, size=(count, 4, 5))
    x = y[:, None] + rng.integers(-2, 3, (count, 1, 4, 5)) / 4
    return x, np.where(rng.random(y.shape) < 0.1, -1, y)


def counting(rng, count):
    tokens = (rng.integers(9, size=(count, 1)) + rng.choice([1, 1, 1, 2], (count, 21)).cumsum(1)) % 9
    return tokens[:, :-1], np.where(rng.random((count, 20)) < 0.3, -100, tokens[:, 1:])


def tasks():
    def of(make, **keys):
        return lambda: arrays(make, 48, SIZES) | {"learning_rate": "0.3", "rounds": 3} | keys

    def patients(**keys):
        return lambda: tables(made_up.patients) | keys

    def signs(count, seed):
        return risks(count, seed).round(1)

    def with_masks(values, side):
        return files(lambda path, seed: discs(path, 6, seed, values, side))

    task("table", patients(label="outcome", ignore="cost"), more=in_each_format)
    task("table-regression", patients(label="cost", within=0.3, freeze="1", learning_rate="0.01"))
    task("regression", of(amount, task="regression", learning_rate="0.1", rounds=5), "line")
    task("regression-mr", of(amount, task="regression", learning_rate="0.1", preset="mr"), "line")
    task("one-logit", of(bit, task="binary"), "one_logit")
    task("multi-label", of(bits, task="multi-label"), "linear")
    task("multi-label-mr", of(bits, task="multi-label", preset="mr"), "linear")
    columns = {"task": "multi-label", "label": ["label", "fever", "rash"], "class_weights": "balanced"}
    task("label-columns", lambda: tables(signs) | columns, "linear")
    task("masks", of(masks, task="segmentation"), "pixels")
    task("weighted-masks", of(masks, task="segmentation", class_weights=["1", "2", "0.5"]), "pixels")
    task("coloured-masks", lambda: with_masks(((0, 0, 0), (200, 0, 0)), 10), "one_logit_a_pixel")
    task("unet", lambda: with_masks((0, 255), 12) | frozen("unet", (1, 12, 12), 2, thawed="head"))
    augment = {"augment": ["flip", "crop"]}
    task("cnn", lambda: pictures() | augment | frozen("cnn", (1, 8, 8), 2, thawed="9"))
    for precision, step in (("f16", 1 + 2**-10), ("f32", 0.3)):
        task(
            f"frozen-{precision}",
            lambda step=step: of(points)() | frozen("mlp", (4,), 3, thawed="3", step=step),
        )
    task("frozen-statistics", of(points, freeze=["0", "1"]), "normed")
    few_words = {"vocabulary_size": 8, "min_count": 1}
    texts = few_words | {"text": "text"}
    task(
        "labelled-text", lambda: tables(made_up.notes) | texts | frozen("lstm", (5,), 2, 1033, thawed="head")
    )
    for kind in ("next-word", "language-model"):
        keys = few_words | {"task": kind, "length": 4}
        task(kind, lambda keys=keys: stories() | keys | frozen("gru", (4,), 10, 10, thawed="embedding"))
    task("tokens", of(counting, task="language-model", vocabulary_size=9, learning_rate="3"), "bigram")
    task("named-inputs", of(by_name), "two_inputs")
    task("own-loss", of(points), "focal")
    task("custom", of(amounts, task="custom"), "two_amounts")


def pretrained():
    """Each hub is a folder that no archive holds."""
    import timm

    def hub(architecture, dtype):
        return {"model": publish(architecture, scratch() / "hub", dtype), "learning_rate": "0.01", "lora": 2}

    def image_model():
        torch.manual_seed(0)
        model = timm.create_model("test_resnet")
        model.load_state_dict(coarse(model.state_dict()))
        timm.models.save_for_hf(model, place := scratch() / "hub", safe_serialization=True)
        return pictures(16) | {"model": f"timm:{place}", "freeze": ["*", "!fc"]}

    def notes():
        return tables(made_up.notes) | {"text": "text"}

    for name, keys in {
        "bert": lambda: notes() | hub("bert", torch.float16),
        "gpt2": lambda: stories() | hub("gpt2", torch.bfloat16) | {"length": 8},
        "gpt2-answers": lambda: (
            notes() | hub("gpt2", torch.bfloat16) | {"task": "language-model", "label": "label"}
        ),
        "gpt2-classes": lambda: notes() | hub("gpt2", torch.bfloat16),
        "vit": lambda: pictures() | hub("vit", torch.bfloat16) | {"lora": 0, "freeze": ["*", "!classifier"]},
        "timm": image_model,
    }.items():
        task(name, keys).expected["pretrained"] = True
