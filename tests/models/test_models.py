import copy

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from pydantic import ValidationError
from sklearn import metrics
from torch import nn

from fl_core.errors import InputError
from fl_core.freezing import freeze, pin, split_layout
from fl_core.initial import initial_module
from fl_core.inputs import Arrays
from fl_core.misbehaviour import Turn, tamper
from fl_core.models import Hollow, ModelFile, build_model, make_module
from fl_core.modules import capture, layout_of, state_dict
from fl_core.preprocessing import DataSpec
from fl_core.rules import TrainingRules
from fl_core.samples import TARGET_UNIT, Samples
from fl_core.tasks import Classification, NextWord, Regression
from fl_core.training import Trainer
from ledger.chain.blocks import ModelSpec
from ledger.chain.errors import Invalid, Unproven
from ledger.round.setup import restore

CPU = torch.device("cpu")
QUICK = {"resnet18", "squeezenet1_1", "regnet_x_400mf", "googlenet"}


def images(shape=(1, 8, 8), classes=3):
    return DataSpec(kind="classification", classes=list(map(str, range(classes))), inputs=Arrays(shape=shape))


def normed():
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(72, 4), nn.BatchNorm1d(4)]
    return nn.Sequential(*layers, nn.Linear(4, 3))


def trained(module, task, x, y):
    trainer = Trainer(module, task, TrainingRules(batch_size=4), CPU)
    base = capture(module.state_dict(), layout_of(module))
    return [trainer.train(base, trainer.place(Samples(x, y)), 0) for _ in range(2)]


def test_weights_are_safetensors_with_integer_buffers_kept_exactly():
    module = normed()
    module[1].num_batches_tracked.fill_(2**40 + 1)
    module.register_buffer("mask", torch.tensor([True, False]))
    weights = capture(module.state_dict(), layout := layout_of(module))
    kinds = {spec.name: spec.kind for spec in layout.tensors}
    assert [kinds[f"1.{name}"] for name in module[1].state_dict()] == [
        *("parameter", "parameter", "buffer", "variance", "integer")
    ]
    for stored in (safetensors.torch.load(weights.data), state_dict(weights, CPU)):
        assert stored.keys() == module.state_dict().keys()
        assert all(stored[name].tolist() == own.tolist() for name, own in module.state_dict().items())


def test_tied_weights_are_stored_once_and_stay_tied_through_training():
    module = make_module(
        "gru",
        spec := DataSpec.model_validate(
            {
                "kind": "next-word",
                "classes": ["all"],
                "inputs": {
                    "kind": "words",
                    "column": None,
                    "vocabulary": ["a", "b", "c"],
                    "spare": 1,
                    "length": 2,
                },
            }
        ),
    )
    assert "head.weight" not in layout_of(module).spans
    weights, _ = trained(module, NextWord(spec.outputs), np.full((8, 2), 2, "f4"), np.full(8, 3))
    before = module.head.weight.clone()
    module.load_state_dict(state_dict(weights, CPU), strict=False)
    assert module.head.weight is module.embedding.weight
    assert (module.head.weight != before).any(1).all()  # rows that no input looks up move by the output alone


def test_padding_does_not_change_what_the_lstm_says():
    module = build_model("lstm", (5,), 2, tokens=9)
    torch.testing.assert_close(module(torch.tensor([[3, 4, 0, 0, 0]])), module(torch.tensor([[3, 4]])))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.full)
        for name in torchvision.models.list_models(torchvision.models)
    ],
)
def test_a_torchvision_classifier_is_laid_out_without_memory_and_takes_grey_images(name):
    with Hollow():
        module = build_model(name, (1, 224, 224), 7)
    assert sum(tensor.numel() for tensor in module.parameters() if not tensor.is_meta) < 10**5
    assert module.to("meta").eval()(torch.empty(2, 1, 224, 224, device="meta")).shape == (2, 7)


def test_a_record_cannot_make_an_auditor_allocate_what_it_does_not_list():
    tensors = layout_of(make_module("mlp", images())).tensors
    for name in ("mlp", "vit_h_14", "no_such_model", "os:system", "lstm"):
        with pytest.raises(Invalid):
            restore(ModelSpec(name=name, code=None, tensors=tensors), images((4, 448, 448), 9999), None, None)
    with pytest.raises(ValidationError, match="a sample must have from 1 to"):
        images((3, 2**15, 2**15))


def test_a_model_file_runs_only_if_it_is_the_one_on_record(tmp_path):
    (path := tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    for code in (bytes(32), None):
        spec = ModelSpec(name="make", code=code, tensors=())
        with pytest.raises(Unproven if code else InputError):
            restore(spec, images(), ModelFile.read(f"{path}:make"), None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "shape", "tokens", "cause"),
    [
        ("resnet19", (3, 8, 8), 0, "did you mean resnet18"),
        ("cnn", (4,), 0, "needs images"),
        ("lstm", (4,), 0, "reads words"),
        ("mlp", (4,), 9, "cannot read words"),
        ("gru", (4,), 9, "use lstm"),
        ("vit_b_16", (3, 20, 20), 0, "cannot take images of 20 by 20"),
    ],
)
def test_a_model_that_does_not_suit_is_explained(name, shape, tokens, cause):
    with pytest.raises(InputError, match=cause):
        build_model(name, shape, 2, tokens)


def test_frozen_layers_leave_the_state_and_training_moves_nothing_of_theirs():
    module, x = normed(), torch.randn(16, 1, 8, 8) + 3
    freeze(module, ["*", "![345]"])
    moving, frozen = split_layout(module)
    assert {name[0] for name in frozen.spans} == {"0", "1"}
    assert "1.running_mean" in frozen.spans
    pinned = copy.deepcopy(module).requires_grad_()
    pin(pinned, capture(module.state_dict(), frozen))
    assert layout_of(pinned).tensors == moving.tensors
    torch.testing.assert_close(pinned.eval()(x), module.eval()(x))

    working = copy.deepcopy(pinned).train()
    working(x)
    assert not working[1].running_mean.any()
    assert working[4].running_mean.any()
    first, second = trained(pinned, Classification(3), x.numpy(), np.arange(16) % 3)
    assert first.data == second.data != capture(pinned.state_dict(), moving).data


def test_starting_weights_may_have_colour_and_another_head(tmp_path):
    given = make_module("cnn", images((3, 8, 8), 5))
    safetensors.torch.save_file(given.state_dict(), path := tmp_path / "start.safetensors")
    module, fresh = initial_module("cnn", images(), 0, path, ())
    assert fresh == ["9.weight", "9.bias"]
    grey = torch.randn(2, 1, 8, 8)
    torch.testing.assert_close(module[:-1](grey), given[:-1](grey.expand(-1, 3, -1, -1)))
    with pytest.raises(InputError, match=r"7\.weight has shape"):
        initial_module("cnn", images((1, 16, 16)), 0, path, ())
    with pytest.raises(InputError, match="and the model does not"):
        initial_module("mlp", images(), 0, path, ())
    safetensors.torch.save_file({"0.bias": torch.zeros(16)}, path)
    with pytest.raises(InputError, match=r"lacks the tensor 0\.weight"):
        initial_module("cnn", images(), 0, path, ())


def test_the_tasks_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    outputs, y = torch.tensor(rng.normal(size=(1, 50, 4))), torch.tensor(rng.integers(4, size=50))
    task = Classification(4)
    assert task.loss(outputs, y).mean().item() == pytest.approx(metrics.log_loss(y, outputs[0].softmax(1)))
    assert (task.margin(outputs, y) > 0).sum() == metrics.accuracy_score(
        y, outputs[0].argmax(1), normalize=False
    )
    task, guesses = Regression(0.5), outputs[..., :1]
    squared = metrics.mean_squared_error(y, guesses[0, :, 0])
    assert task.loss(guesses, y * TARGET_UNIT).mean().item() == pytest.approx(squared)
    near = torch.tensor([[[0.4], [0.6], [1.4], [1.6]]])
    assert (task.margin(near, torch.full((4,), TARGET_UNIT)) > 0).tolist() == [[False, True, True, False]]


def test_a_row_echo_takes_a_parameter_with_no_axis():
    module = nn.Linear(2, 2)
    module.temperature = nn.Parameter(torch.tensor(1.0))
    base = capture(module.state_dict(), layout_of(module))
    assert tamper("row-echo", Turn(base, base, lambda: base, np.random.default_rng(0))) == base.data
