import copy
import pickle
import warnings

import pytest
import torch
from torch import nn

import halfwave
from support import relative_error

pytestmark = pytest.mark.filterwarnings("ignore:precision .* is simulated")


class Doubled(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


def network():
    return nn.Sequential(
        nn.Conv3d(1, 2, 3, padding=1, padding_mode="replicate"),
        nn.Flatten(1, 2),
        nn.Sequential(nn.Conv2d(8, 4, 5, padding="same", groups=2), nn.Tanh(), Doubled(4, 4, 1)),
        nn.Flatten(2),
        nn.Conv1d(4, 3, 7, stride=2, bias=False),
    ).double()


def batch(device="cpu"):
    return torch.randn(2, 1, 4, 6, 6, dtype=torch.float64, device=device)


def classes(model):
    return [type(module) for module in model.modules() if hasattr(module, "kernel_size")]


def taken(model):
    return [name for name, layer in model.named_modules() if hasattr(layer, "algorithm")]


def test_layers_chooses():
    model = network()
    assert halfwave.convert(model) is model
    assert classes(model) == [halfwave.nn.Conv3d, halfwave.nn.Conv2d, Doubled, nn.Conv1d]
    assert taken(halfwave.convert(network(), layers="all")) == ["0", "2.0", "2.2", "4"]
    chosen = halfwave.convert(
        network(), layers=lambda name, layer: name[0] == "2" or layer.bias is None
    )
    assert taken(chosen) == ["2.0", "2.2", "4"]
    with pytest.raises(ValueError, match="layers must be"):
        halfwave.convert(model, layers="some")


def test_by_default_only_the_layers_that_can_gain_are_taken():
    model = nn.Sequential(
        nn.Conv2d(8, 8, 1),
        nn.Conv2d(8, 8, 3),
        nn.Conv2d(3, 8, 16, stride=16),
        nn.Conv2d(8, 8, 7, groups=8),
        nn.Conv2d(8, 8, (1, 21)),
    )
    assert taken(halfwave.convert(model, precision="fp32")) == ["3", "4"]
    with pytest.warns(UserWarning, match="took no layer"):
        halfwave.convert(model[:3], precision="fp32")


def test_a_simulation_says_once_that_it_is_slow():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        halfwave.convert(network(), precision="fp16")(batch())
        halfwave.convert(network(), precision="fp32")(batch())
    assert [("slow" in str(each.message), each.filename) for each in caught] == [(True, __file__)]


@pytest.mark.parametrize("name", ["Conv2dSame", "StdConv2d"])
def test_a_subclass_that_calls_torchs_function_converts(name):
    kind = getattr(pytest.importorskip("timm.layers"), name)
    stock, input = kind(3, 4, 9, stride=2), torch.randn(2, 3, 21, 20)
    layer = halfwave.convert(copy.deepcopy(stock), precision="bf16")
    output = layer(input)
    assert isinstance(layer, kind)
    assert 1e-4 < relative_error(output, copy.deepcopy(stock).double()(input.double())) < 2e-2
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(twin(input), output)
    assert type(halfwave.revert(layer)) is kind
    assert torch.equal(layer(input), stock(input))


def test_a_bare_layer_converts():
    layer = halfwave.convert(nn.Conv1d(1, 1, 3), precision="bf16", algorithm="fft")
    assert (type(layer), layer.precision, layer.algorithm) == (halfwave.nn.Conv1d, "bf16", "fft")


def test_converting_again_changes_the_settings():
    model = halfwave.convert(halfwave.convert(network(), precision="bf16"), algorithm="vendor")
    assert (model[0].precision, model[0].algorithm) == ("auto", "vendor")


def test_an_optimiser_made_before_trains_the_converted_model(device):
    theirs = network().to(device)
    ours = copy.deepcopy(theirs)
    optimisers = [torch.optim.SGD(model.parameters(), lr=0.5) for model in (ours, theirs)]
    halfwave.convert(ours, algorithm="vendor")
    input = batch(device)
    for model, optimiser in zip((ours, theirs), optimisers, strict=True):
        model(input).square().mean().backward()
        optimiser.step()
    for trained, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert relative_error(trained, expected) < 1e-13


def test_hooks_and_parameters_survive():
    model, seen = network(), []
    handle = model[0].register_forward_hook(lambda layer, *_: seen.append(type(layer)))
    parameters = list(model.parameters())
    halfwave.convert(model)(batch())
    halfwave.revert(model)(batch())
    handle.remove()
    model(batch())
    assert seen == [halfwave.nn.Conv3d, nn.Conv3d]
    assert list(map(id, model.parameters())) == list(map(id, parameters))


def test_checkpoints_move_both_ways():
    first, converted, last = network(), halfwave.convert(network(), algorithm="vendor"), network()
    converted.load_state_dict(first.state_dict())
    last.load_state_dict(converted.state_dict())
    input = batch()
    assert relative_error(converted(input), first(input)) < 1e-13
    assert torch.equal(last(input), first(input))


def test_revert_leaves_no_trace():
    model = network()
    original = copy.deepcopy(model)
    assert halfwave.revert(halfwave.convert(model, precision="e4m3")) is model
    assert classes(model) == classes(original)
    assert vars(model[0]).keys() == vars(original[0]).keys()
    input = batch()
    assert torch.equal(model(input), original(input))


def test_revert_takes_layers_that_were_made_as_halfwaves():
    layer = halfwave.nn.Conv2d(2, 2, 4, padding="same", padding_mode="circular", algorithm="vendor")
    input = torch.randn(1, 2, 8, 8)
    output = layer(input)
    assert relative_error(output, halfwave.revert(layer).double()(input.double())) < 2e-6


def test_revert_refuses_causal_layers_and_changes_nothing():
    model = nn.Sequential(*(halfwave.nn.Conv1d(1, 1, 3, padding=each) for each in (0, "causal")))
    with pytest.raises(ValueError, match=r"'1'.*causal"):
        halfwave.revert(model)
    assert classes(model) == [halfwave.nn.Conv1d] * 2


def test_revert_refuses_a_subclass_and_changes_nothing():
    class Own(halfwave.nn.Conv1d):
        pass

    model = halfwave.convert(nn.Sequential(nn.Conv1d(1, 1, 5)), precision="e4m3").append(
        Own(1, 1, 3)
    )
    with pytest.raises(ValueError, match=r"'1' \(Own\)"):
        halfwave.revert(model)
    assert (type(model[0]), model[0].precision) == (halfwave.nn.Conv1d, "e4m3")


@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
def test_a_parametrization_survives(kind):
    stock = nn.utils.parametrizations.weight_norm(getattr(nn, kind)(2, 2, 5))
    layer, input = copy.deepcopy(stock), torch.randn(2, 2, 20)
    halfwave.convert(layer, precision="bf16")
    for each in (layer, stock):
        each(input).square().sum().backward()
    for ours, theirs in zip(layer.parameters(), stock.parameters(), strict=True):
        assert 1e-5 < relative_error(ours.grad, theirs.grad) < 3e-2
    assert layer.state_dict().keys() == stock.state_dict().keys()
    assert torch.equal(halfwave.revert(copy.deepcopy(layer))(input), stock(input))
    nn.utils.parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is getattr(halfwave.nn, kind)


def test_tied_weights_stay_tied():
    stock = nn.Sequential(nn.Conv1d(2, 3, 5), nn.Tanh(), nn.ConvTranspose1d(3, 2, 5)).double()
    stock[2].weight = stock[0].weight
    model, input = (
        halfwave.convert(copy.deepcopy(stock), layers="all", algorithm="fft"),
        torch.randn(2, 2, 9),
    )
    for each in (model, stock):
        each(input.double()).square().sum().backward()
    assert model[2].weight is model[0].weight
    assert relative_error(model[0].weight.grad, stock[0].weight.grad) < 1e-13


def test_convert_names_what_it_cannot_take_in_one_warning():
    model = network().append(nn.LazyConv1d(3, 11))
    model[0].precision = 32
    with pytest.warns(UserWarning, match=r"'0': it has its own .*; '5': it is lazy") as caught:
        halfwave.convert(model)
    assert [each.filename for each in caught] == [__file__]
    assert taken(model) == ["2.0"]


def test_wrong_settings_change_nothing():
    model = network()
    with pytest.raises(ValueError, match="fp7"):
        halfwave.convert(model, precision="fp7")
    assert classes(model) == classes(network())
