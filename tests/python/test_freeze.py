"""freeze. A change through `.data` goes unseen, which shows whether spectra were reused."""

import copy
from functools import partial

import pytest
import torch

import halfwave
from support import relative_error, stock


@pytest.fixture
def layer(device):
    return halfwave.nn.Conv2d(4, 6, 7, bias=False, device=device, algorithm="vendor")


@pytest.fixture
def input(device):
    return torch.randn(2, 4, 16, 16, device=device)


@torch.no_grad()
def reuses(layer, input):
    before = layer(input)
    layer.weight.data.neg_()
    after = layer(input)
    layer.weight.data.neg_()
    assert relative_error(before, stock(input.double(), layer.weight.double())) < 1e-2
    assert torch.equal(after.abs(), before.abs())
    return torch.equal(after, before)


@pytest.mark.parametrize("autocast", [False, True])
def test_spectra_are_kept_only_while_frozen(layer, input, autocast):
    with torch.autocast(input.device.type, torch.bfloat16, autocast, cache_enabled=False):
        assert not reuses(layer, input)
        assert reuses(halfwave.freeze(layer), input)
        assert reuses(layer, input[:, :, :12])
        assert not reuses(copy.deepcopy(layer), input)
        assert not reuses(halfwave.freeze(layer, False), input)


def test_each_piece_of_the_filters_is_kept(layer, input):
    previous = halfwave.set_workspace_limit(1)
    try:
        assert reuses(halfwave.freeze(layer), input)
    finally:
        halfwave.set_workspace_limit(previous)


def test_spectra_made_in_inference_mode_serve_outside_it(layer, input):
    with torch.inference_mode():
        halfwave.freeze(layer)(input)
    assert reuses(layer, input)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer, input: layer(input),
        lambda layer, input: layer.load_state_dict({"weight": torch.randn(6, 4, 7, 7)}),
        lambda layer, input: layer.double().float(),
        lambda layer, input: halfwave.convert(halfwave.revert(layer), algorithm="vendor"),
    ],
    ids=["training", "loading", "moving", "reverting"],
)
def test_a_change_ends_the_freeze(layer, input, change):
    assert reuses(halfwave.freeze(layer), input)
    change(layer, input)
    assert not reuses(layer, input)


def alias_of(layer):
    alias = copy.deepcopy(layer)
    alias.load_state_dict(layer.state_dict(), assign=True)
    return alias


@pytest.mark.parametrize("mode", [False, True])
def test_thawing_or_freezing_again_leaves_an_alias_no_spectra(layer, input, mode):
    alias = alias_of(halfwave.freeze(layer))
    assert reuses(layer, input)
    halfwave.freeze(layer, mode)
    assert not reuses(alias, input)
    assert reuses(layer, input) == mode


@pytest.mark.parametrize("mode", [False, True])
def test_an_alias_leaves_the_freeze_without_ending_it(layer, input, mode):
    alias = halfwave.freeze(alias_of(halfwave.freeze(layer)), mode)
    assert reuses(alias, input) == mode
    assert reuses(layer, input)


@pytest.mark.parametrize(
    "inspect",
    [partial(halfwave.audit, precisions=["fp32"]), halfwave.warmup],
    ids=["audit", "warm"],
)
def test_inspecting_a_model_keeps_its_freeze(layer, input, inspect):
    inspect(halfwave.freeze(layer), input)
    assert reuses(layer, input)
    layer(input)
    inspect(layer, input)
    assert not reuses(layer, input)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fused_optimisers_step_ends_the_freeze(layer, input, compiled):
    optimiser = torch.optim.Adam(layer.parameters(), 0.1, fused=True)
    if compiled:  # Its graph calls the operator, and so does not thaw the weight.
        torch.compile(halfwave.freeze(layer), backend="aot_eager")(input).sum().backward()
    else:
        layer(input).sum().backward()
        assert reuses(halfwave.freeze(layer), input)
    optimiser.step()
    assert not reuses(layer, input)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@torch.no_grad()
def test_a_graph_keeps_the_spectra_that_it_reads(layer, input):
    expected, graph = halfwave.freeze(layer)(input), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = layer(input)
    for size in range(8, 16):
        layer(input[..., :size])
    graph.replay()
    assert torch.equal(output, expected)
