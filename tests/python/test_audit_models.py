"""An audit takes any model, and leaves it as it was."""

import copy
import random
import threading
import warnings
from dataclasses import dataclass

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


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.norm, self.function = nn.Conv1d(2, 2, 5), nn.BatchNorm1d(2), function

    def forward(self, input):
        return self.function(self, input)


def changes(model, input):
    # The fastest setting, and so its change, depends on the clock.
    return audit(model, input, prefer="narrowest").output_change


def signal(device="cpu"):
    return torch.randn(2, 2, 32, device=device)


def test_a_closure_over_the_model_is_measured_and_changes_nothing(device):
    model = Wrapper(lambda _, input: model.norm(model.conv(input))).to(device)
    report = audit(model, signal(device))
    assert (list(report.layers), report.skipped) == (["conv"], {})
    assert model.norm.num_batches_tracked == 0
    assert not model.norm.running_mean.any()


@pytest.mark.parametrize("warm", [False, True])
def test_a_hook_may_collect_the_output(warm):
    model, input = Wrapper(lambda self, input: (self.conv(input), self.out["a"])[1]), signal()
    expected = changes(model.conv, input)
    model.out = {}
    model.conv.register_forward_hook(lambda _, __, output: model.out.__setitem__("a", output))
    before = [id(model(input))] if warm else []
    assert changes(model, input) == expected
    assert list(map(id, model.out.values())) == before


class Tally:
    count = 0


def test_all_that_a_forward_pass_changes_is_restored(device):
    def meddle(self, input):
        with self.lock:  # Which cannot be copied.
            self.conv.weight.data.mul_(2)
            self.conv.weight.grad.add_(1)
            self.conv.bias.data = self.conv.bias.data + 1
            self.conv.bias.grad = torch.ones_like(self.conv.bias)
            self.norm.eval().requires_grad_(False)
            self.norm.running_var = self.norm.running_var + 1
            self.tally.count += 1
            self.array += 1
            self.last = self.conv(input) * torch.rand((), generator=self.generator)
            self.history.append(self.last)
            return self.total.add_(self.last)

    model = Wrapper(meddle)
    model.register_buffer("total", torch.zeros(2, 2, 28, dtype=torch.float64))
    model.to(device)
    model.lock, model.generator = threading.Lock(), torch.Generator()
    model.tally, model.history, model.array = Tally(), [], np.zeros(1)
    grad = model.conv.weight.grad = torch.zeros_like(model.conv.weight)
    tensors, state = model.state_dict(keep_vars=True), copy.deepcopy(model.state_dict())

    change = audit(model, signal(device)).output_change
    assert change["fft fp32"] < 2e-6 < change["fft fp16"] < 2e-3
    for name, tensor in model.state_dict(keep_vars=True).items():
        assert tensor is tensors[name]
        assert torch.equal(tensor, state[name])
    assert model.conv.weight.grad is grad
    assert not grad.any()
    assert (model.conv.bias.grad, model.total.grad_fn) == (None, None)
    assert (model.norm.training, model.norm.weight.requires_grad) == (True, True)
    assert (model.tally.count, model.history, model.array[0]) == (0, [], 0)
    assert not hasattr(model, "last")
    assert torch.equal(model.generator.get_state(), torch.Generator().get_state())


def test_a_backward_pass_may_wait_for_an_audit(device):
    model = Wrapper(lambda self, input: self.norm(self.conv(input))).to(device)
    input = signal(device)
    loss = model(input).pow(3).sum()
    (expected,) = torch.autograd.grad(loss, model.conv.weight, retain_graph=True)
    audit(model, input)
    loss.backward()
    torch.testing.assert_close(model.conv.weight.grad, expected)


def test_lazy_layers_stay_lazy_and_draw_no_warning():
    model = nn.Sequential(nn.LazyConv1d(2, 5), nn.LazyBatchNorm1d())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "convert leaves")
        audit(model, signal())
    assert type(model[0]) is nn.LazyConv1d
    assert all(layer.has_uninitialized_params() for layer in model)
    assert model(torch.randn(2, 3, 32)).shape == (2, 2, 28)


@pytest.mark.parametrize("slots", [False, True])
def test_dataclasses_go_in_and_come_out(device, slots):
    @dataclass(frozen=True, slots=slots)
    class Box:
        values: list
        lock: object = None

    model = Wrapper(lambda self, box: Box([self.conv(box.values[0].mul_(2))])).to(device)
    input = signal(device)
    box = Box([input.clone()], threading.Lock())
    change = audit(model, box).output_change
    assert change["fft fp32"] < 2e-6 < change["fft fp16"] < 2e-3
    assert torch.equal(box.values[0], input)


def test_a_large_output_does_not_hide_a_small_ones_change():
    model, input = Wrapper(lambda self, input: (1e3 * input, self.conv(input))), signal()
    assert changes(model, input) == changes(model.conv, input)


def test_an_infinite_mask_is_left_out_of_the_change():
    model = Wrapper(lambda self, input: F.pad(self.conv(input), (0, 4), value=-torch.inf))
    input = signal()
    expected = changes(model.conv, input)
    assert changes(model, input) == pytest.approx(expected)


def test_a_layer_whose_forward_is_called_directly_says_so():
    report = audit(Wrapper(lambda self, input: self.conv.forward(input)), signal())
    assert list(report.layers) == ["#0"]
    assert "without calling the layer" in report.skipped["conv"]


def test_an_exported_model_says_why_it_cannot_be_audited():
    exported = torch.export.export(nn.Conv1d(2, 2, 5), (signal(),)).module()
    with pytest.raises(ValueError, match="exported"):
        audit(exported, signal())


def test_a_forward_under_inference_mode_says_why_it_cannot_be_audited():
    model = Wrapper(torch.inference_mode()(lambda self, input: self.conv(input)))
    with pytest.raises(ValueError, match=r"'conv'.*inference_mode"):
        audit(model, signal())
    assert type(model.conv) is nn.Conv1d


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_gradient_that_is_made_up_is_reported(reentrant):
    model = Wrapper(lambda self, input: checkpoint(self.conv, input, use_reentrant=reentrant))
    report = audit(model, signal())
    assert report.layers["conv"].gaussian_gradient == reentrant
    assert ("Gaussian output gradient" in str(report)) == reentrant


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
        "subclass": (1, True),
        "up": (1, True),
        "aside": (1, True),
        "#0": (1, False),
    }
    assert report.skipped.keys() == {"unused"}
    assert all(name in str(report) for name in report.skipped)
    for layer in report.layers.values():
        assert 1e-5 < layer.trials["fft fp16"].errors.grad_weight < 2e-3

    report.apply(model)
    assert (model.shared.precision, model.causal.padding) == ("fp16", "causal")
    assert (model.subclass.precision, type(model.unused)) == ("fp16", nn.Conv3d)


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
    "made-for-inference": torch.inference_mode()(
        lambda: nn.Sequential(*layers(), nn.BatchNorm1d(2))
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
