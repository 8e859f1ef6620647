import copy
import pickle

import pytest
import torch

import halfwave
from support import relative_error, stock

NAMES = {1: "Conv1d", 2: "Conv2d", 3: "Conv3d"}


def pair(axes, *arguments, settings=None, **keywords):
    """Halfwave's layer and torch's, each made from the same seed."""
    torch.manual_seed(1)
    ours = getattr(halfwave.nn, NAMES[axes])(*arguments, **keywords, **(settings or {}))
    torch.manual_seed(1)
    return ours, getattr(torch.nn, NAMES[axes])(*arguments, **keywords)


@pytest.mark.parametrize("axes", NAMES)
def test_one_seed_gives_torchs_weights_and_attributes(axes):
    ours, theirs = pair(axes, 1, 6, 5)
    assert isinstance(ours, type(theirs))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert torch.equal(ours.weight, theirs.weight)
    assert torch.equal(ours.bias, theirs.bias)
    assert all(getattr(ours, name) == getattr(theirs, name) for name in theirs.__constants__)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize(
    "keywords",
    [
        {"stride": 2, "padding": 1, "bias": False},
        {"padding": "same", "dilation": 2, "groups": 2},
        {"padding": "same", "padding_mode": "circular"},
        {"padding": 2, "padding_mode": "reflect", "stride": 2},
        {"padding": "valid", "padding_mode": "replicate"},
    ],
    ids=str,
)
@pytest.mark.parametrize("axes", NAMES)
def test_layers_compute_what_torchs_do(device, axes, keywords):
    factory = {"device": device, "dtype": torch.float64}
    ours, theirs = pair(axes, 2, 4, 4, **keywords, **factory, settings={"algorithm": "vendor"})
    input = torch.randn(2, 2, *(8,) * axes, **factory)
    assert relative_error(ours(input), theirs(input)) < 1e-13


def test_causal_padding(device):
    layer = halfwave.nn.Conv1d(2, 3, 6, 1, "causal", 2, algorithm="vendor").to(device).double()
    input = torch.randn(2, 2, 20, device=device, dtype=torch.float64)
    exact = stock(input, layer.weight, layer.bias, padding="causal", dilation=2)
    assert relative_error(layer(input), exact) < 1e-13


def test_a_layer_runs_in_its_precision():
    layer = halfwave.nn.Conv1d(2, 2, 9, precision="e5m3")
    input = torch.randn(2, 2, 64)
    exact = stock(input.double(), layer.weight.double(), layer.bias.double())
    assert 1e-2 < relative_error(layer(input), exact) < 0.2
    layer.precision = "fp32"
    assert relative_error(layer(input), exact) < 2e-6


def test_repr_shows_the_settings():
    text = repr(halfwave.nn.Conv1d(1, 2, 3, padding="causal", precision="bf16"))
    assert text.endswith("padding=causal, precision=bf16, algorithm=auto)")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_keep_their_settings(duplicate):
    layer = halfwave.nn.Conv1d(2, 2, 5, padding="causal", precision="bf16")
    input = torch.randn(1, 2, 16)
    assert torch.equal(duplicate(layer)(input), layer(input))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": 3}, "groups"),
        ({"padding": "full"}, "full"),
        ({"padding": "same", "stride": 2}, "strided"),
        ({"padding_mode": "mirror"}, "mirror"),
        ({"precision": "fp7"}, "fp7"),
        ({"algorithm": "winograd"}, "winograd"),
    ],
)
def test_wrong_settings_are_refused_at_construction(keywords, message):
    with pytest.raises(ValueError, match=message):
        halfwave.nn.Conv2d(4, 4, 3, **keywords)
