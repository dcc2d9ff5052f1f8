"""Trying a model on a few samples, to find one that does not suit before anything depends on it."""

import copy

import torch
from torch import Tensor, nn

from fl_core.adapter import Adapter, own_module, shapes_of
from fl_core.devices import repeatable
from fl_core.errors import InputError, failing_as
from fl_core.inputs import Named, Words
from fl_core.preprocessing import DataSpec
from fl_core.samples import Samples
from fl_core.tasks import Task, task_of

_POWER_ITERATIONS = 30


def output_shape(module: nn.Module, spec: DataSpec, samples: Samples) -> tuple[int, ...]:
    """Of the model's main output for one sample."""
    probe, training = torch.tensor(samples.x[:2], dtype=torch.float32), module.training
    run = module.eval().raw if isinstance(module, Adapter) else module.eval()
    given = (
        {name: part.shape for name, part in spec.inputs.parts.items()}
        if isinstance(spec.inputs, Named)
        else spec.inputs.shape
    )
    try:
        with failing_as(f"the model cannot take samples of shape {given}"), torch.no_grad():
            count, *shape = run(probe.to(next(module.parameters()).device)).shape
    finally:
        module.train(training)
    if count != len(probe):
        raise InputError(f"the model gives {count} outputs for {len(probe)} samples")
    return tuple(shape)


def try_model(module: nn.Module, spec: DataSpec, samples: Samples) -> None:
    if (shape := output_shape(module, spec, samples)) not in (shapes := shapes_of(spec)):
        raise InputError(
            f"the model gives outputs of shape {shape} for a sample, and the task needs {shapes[0]}"
            + (": one logit for each class" if spec.kind == "classification" else "")
        )


def settle_spectral_norms(module: nn.Module, samples: Samples) -> None:
    """`nn.utils.spectral_norm` starts from random vectors, and refines them only in training mode.

    Until then it divides the weights by a number near zero, of either sign, and any score is noise.
    """
    normed = [
        layer
        for layer in own_module(module).modules()
        if any(
            hasattr(layer, f"{name.removesuffix('_orig')}_u")
            for name, _ in layer.named_parameters(recurse=False)
        )
    ]
    if normed:
        training, probe = module.training, torch.tensor(samples.x[:2])
        module.eval()
        for layer in normed:
            layer.training = True
        with torch.no_grad():
            for _ in range(_POWER_ITERATIONS):
                module(probe.clone())
        module.train(training)


def try_new_model(module: nn.Module, spec: DataSpec, samples: Samples) -> None:
    """What is asked of a model before genesis, and not again by an auditor."""
    from_hub = any(type(layer).__module__.startswith("transformers.") for layer in module.modules())
    if from_hub and isinstance(spec.inputs, Words):
        raise InputError(
            "this model is built on transformers, and would be given the ledger's own words in place of its "
            "tokens; use --model hf:NAME, or hf:FOLDER, which brings its tokenizer"
        )
    trial, task = copy.deepcopy(module).cpu(), task_of(spec, module)
    with repeatable(0, torch.device("cpu")):
        _try_logits(trial.eval(), spec, samples)
        _try_training(trial.train(), task, samples)
        _try_replaying(trial.double().eval(), task, samples)


def _try_logits(module: nn.Module, spec: DataSpec, samples: Samples) -> None:
    if spec.target or spec.own_loss or spec.kind == "language-model":
        return
    x = torch.tensor(samples.x[:8])
    run = module.raw if isinstance(module, Adapter) else module
    with torch.no_grad():
        outputs = run(x.clone())
        if outputs.min() < 0 or outputs.max() > 1:
            return
        ended = [layer for layer in module.modules() if isinstance(layer, nn.Sigmoid)]
        seen: list[Tensor] = []
        hooks = [layer.register_forward_hook(lambda _layer, _x, y: seen.append(y)) for layer in ended]
        run(x)
    for hook in hooks:
        hook.remove()
    if any(torch.equal(each.flatten(), outputs.flatten()) for each in seen):
        raise InputError("the model gives probabilities, and must give logits; take its last Sigmoid off")
    if outputs.dim() > 1 and torch.allclose(outputs.sum(1), torch.ones(1), atol=1e-5):
        raise InputError("the model gives probabilities, and must give logits; take its last Softmax off")


def _try_training(module: nn.Module, task: Task, samples: Samples) -> None:
    """One step's gradient, since a model may behave otherwise when it trains."""
    x, y = (torch.tensor(part[[0, -1]]) for part in (samples.x, samples.y))
    with failing_as("the model cannot be trained"):
        task.training_loss(module(x.float()), y).backward()
    module.zero_grad()


def _try_replaying(module: nn.Module, task: Task, samples: Samples) -> None:
    """An auditor measures any sample again, in any batch and in float64, and must find the same."""
    x, y = torch.tensor(samples.x[:4]).double(), torch.tensor(samples.y[:4])
    with failing_as("the model must also run in float64, so it cannot call .float()"), torch.no_grad():
        outputs = module(x.clone()), module(x[:2].clone())
        losses = [task.loss(each[None], y[: len(each)])[0] for each in outputs]
    for what, (among_more, apart) in {"outputs": outputs, "losses": losses}.items():
        if not torch.allclose(among_more[:2], apart, rtol=1e-6, atol=1e-6, equal_nan=True):
            raise InputError(
                f"in evaluation mode the model's {what} are random, or depend on the rest of the batch, "
                "so no audit could repeat them"
            )
    if losses[0].min() < 0 or losses[0].min() > task.loss_cap:
        raise InputError(
            f"the model's first losses are about {float(losses[0].mean()):.3g}, and scoring counts a loss "
            f"from 0 to {task.loss_cap:.3g}; scale its outputs or its sample_loss"
        )
