"""An audit takes any model, and leaves it as it was."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import halfwave


def audit(model, *inputs, **keywords):
    return halfwave.audit(model, *inputs, precisions=["fp32", "fp16"], **keywords)


class Restless(nn.Module):
    """Changes everything that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 4, 5), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.calls = 0

    def forward(self, input):
        self.calls += 1
        gain = self.calls + random.random() + np.random.rand()
        return self.body(input.mul_(2)) * gain


def random_state(device):
    gpu = torch.cuda.get_rng_state().tolist() if device == "cuda" else None
    _, keys, position, *_ = np.random.get_state()
    return torch.get_rng_state().tolist(), gpu, random.getstate(), keys.tolist(), position


@pytest.mark.parametrize("loss", [None, lambda output: 1 / 0], ids=["finishes", "fails"])
def test_nothing_changes(device, loss):
    model, input = Restless().to(device), torch.randn(4, 2, 32, device=device)
    state, original, numbers = (
        copy.deepcopy(model.state_dict()),
        input.clone(),
        random_state(device),
    )
    if loss:
        with pytest.raises(ZeroDivisionError):
            audit(model, input, loss=loss)
    else:
        # Had the runs drawn different dropout masks, this would be near 1.
        assert audit(model, input).output_change["fft fp32"] < 2e-6

    assert random_state(device) == numbers
    assert torch.equal(input, original)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert (model.calls, model.training, type(model.body[0])) == (0, True, nn.Conv1d)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


class Standardised(nn.Conv1d):
    def forward(self, input):
        return F.conv1d(input, weight=self.weight / self.weight.std(), padding="same")


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.shared = nn.Conv1d(4, 4, 3)
        self.causal = halfwave.nn.Conv1d(4, 4, 9, padding="causal")
        self.subclass = Standardised(4, 4, 3)
        self.up = nn.ConvTranspose1d(4, 4, 2, 2)
        self.aside = nn.Conv1d(4, 4, 3)
        self.unused = nn.Conv3d(1, 1, 1)

    def forward(self, tokens, *, blur):
        hidden = self.shared(self.shared(self.embed(tokens).transpose(1, 2)))
        hidden = self.up(self.subclass(self.causal(hidden)))
        with torch.no_grad():
            self.aside(hidden)
        return {"smooth": F.conv1d(hidden, blur), "more": [hidden.argmax(), hidden[0], None]}


def test_every_kind_of_convolution_is_measured_or_listed(device):
    model = Assorted().to(device)
    tokens, blur = torch.randint(10, (2, 40), device=device), torch.ones(1, 4, 3, device=device)
    report = audit(model, tokens, kwargs={"blur": blur}, prefer="narrowest")
    assert {name: (layer.calls, layer.convertible) for name, layer in report.layers.items()} == {
        "shared": (2, True),
        "causal": (1, True),
        "subclass#0": (1, False),
        "aside": (1, True),
        "#0": (1, False),
    }
    assert report.skipped.keys() == {"up", "unused"}
    assert all(name in str(report) for name in report.skipped)
    for layer in report.layers.values():
        assert 1e-5 < layer.trials["fft fp16"].errors.grad_weight < 2e-3

    report.apply(model)
    assert (model.shared.precision, model.causal.padding) == ("fp16", "causal")
    assert (type(model.subclass), type(model.unused)) == (Standardised, nn.Conv3d)


class Checkpointed(nn.Sequential):
    def forward(self, input):
        return checkpoint(super().forward, input, use_reentrant=False)


def layers():
    return nn.Conv1d(2, 4, 5), nn.Tanh(), nn.Conv1d(4, 2, 5)


MODELS = {
    "frozen": lambda: nn.Sequential(*layers()).requires_grad_(False),
    "checkpointed": lambda: Checkpointed(*layers()),
    "compiled": lambda: torch.compile(nn.Sequential(*layers()), fullgraph=True, backend="eager"),
    "weight-norm": lambda: nn.Sequential(*layers()[:2], nn.utils.weight_norm(layers()[2])),
    "parametrized": lambda: nn.Sequential(
        *layers()[:2], nn.utils.parametrizations.spectral_norm(layers()[2])
    ),
    "lazy": lambda: nn.Sequential(nn.LazyConv1d(4, 5), *layers()[1:]),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("kind", MODELS)
def test_unusual_models(kind):
    report = audit(MODELS[kind](), torch.randn(2, 2, 32))
    assert len(report.layers) == 2
    assert report.output_change["fft fp32"] < 2e-6 < report.output_change["fft fp16"] < 2e-3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_does_not_matter(mode):
    model, input = nn.Sequential(*layers()), torch.randn(2, 2, 32)
    expected = audit(model, input).layers["0"].trials["fft fp16"].errors
    with mode():
        assert audit(model, input.clone()).layers["0"].trials["fft fp16"].errors == expected


def test_under_autocast_the_tensors_are_narrow(device):
    model, input = nn.Sequential(*layers()).to(device), torch.randn(8, 2, 128, device=device)
    with torch.autocast(device, torch.bfloat16):
        trials = audit(model, input).layers["0"].trials
    assert 1e-3 < trials["direct"].errors.output < 4e-3
    assert trials["fft fp16"].errors.output < 1.25 * trials["direct"].errors.output


@pytest.mark.gpu
def test_tf32_is_measured_as_the_model_runs_and_also_without():
    layer, input = nn.Conv2d(64, 64, 3).cuda(), torch.randn(8, 64, 16, 16, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        report = halfwave.audit(layer, input, precisions=["fp32"])
    trials = report.layers[""].trials
    assert trials["direct fp32"].errors.output < 2e-6 < trials["direct"].errors.output
    assert report.output_change["fft fp32"] < 2e-6


def test_models_that_cannot_be_audited_say_why():
    class Counts(nn.Conv1d):
        def forward(self, input):
            return super().forward(input).argmax()

    with pytest.raises(ValueError, match="no convolution"):
        audit(nn.Linear(3, 3), torch.randn(3))
    with pytest.raises(ValueError, match="floating-point tensors"):
        audit(Counts(1, 1, 3), torch.randn(1, 8))
    with pytest.raises(TypeError, match=r"'model'.*function"):
        audit(lambda input: input, torch.randn(3))
