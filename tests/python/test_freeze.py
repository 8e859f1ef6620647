"""freeze keeps the filters' spectra, and never answers from old ones."""

import copy
from functools import partial

import pytest
import torch

import halfwave
from support import operators_run, relative_error, stock


def dense_layer(device, algorithm):
    return halfwave.nn.Conv2d(24, 40, 7, bias=False, device=device, algorithm=algorithm)


@pytest.fixture
def layer(device):
    layer = dense_layer(device, "vendor")
    if device == "cuda":
        layer.precision = "fp64"  # The others have kernels around cuFFT, which keep nothing.
    return layer


@pytest.fixture
def input(device):
    return torch.randn(2, 24, 16, 16, device=device)


def is_right(layer, input, limit=2e-6):
    return relative_error(layer(input), stock(input.double(), layer.weight.double())) < limit


@torch.no_grad()
def reuses(layer, input):
    """Whether a call does less than the one before it, which met a changed weight."""
    assert is_right(layer, input, 1e-2)
    layer.weight.data.neg_()
    return operators_run(partial(layer, input)) > operators_run(partial(layer, input))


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


def train(layer, input, **options):
    with torch.enable_grad():
        layer(input).square().sum().backward()
    torch.optim.Adam(layer.parameters(), 0.1, **options).step()


def load(layer, _):
    layer.load_state_dict({"weight": torch.randn(layer.weight.shape)})


def swap_two_taps(layer, _):
    taps = layer.weight.data[-1, -1, -1, -2:]
    taps.copy_(taps.flip(0))


CHANGES = {
    "training": train,
    "fused optimiser": partial(train, fused=True),
    "loading": load,
    "data": lambda layer, _: layer.weight.data[::2].zero_(),
    "two taps": swap_two_taps,
    "dlpack": lambda layer, _: torch.from_dlpack(layer.weight.detach()).neg_(),
    "other storage": lambda layer, _: layer.weight.set_(torch.randn_like(layer.weight)),
    "transposing": lambda layer, _: layer.weight.transpose_(2, 3),
}


@pytest.mark.parametrize("algorithm", ["staged", "vendor"])
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_frozen_layer_follows_any_change(device, input, algorithm, change):
    layer = halfwave.freeze(dense_layer(device, algorithm))
    for _ in range(2):
        assert is_right(layer, input)
        before = layer(input)
        CHANGES[change](layer, input)
    assert is_right(layer, input)
    assert change == "data" or not torch.equal(layer(input), before)


@pytest.mark.parametrize("algorithm", ["staged", "vendor"])
@pytest.mark.parametrize("autocast", [False, True])
@torch.inference_mode()
def test_loading_in_inference_mode_gives_the_new_filters(device, input, algorithm, autocast):
    layer = halfwave.freeze(dense_layer(device, algorithm))
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16, autocast):
            assert is_right(layer, input, 1e-2 if autocast else 2e-6)
        load(layer, input)
    layer.weight.data.zero_()
    assert not layer(input).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.double().float(),
        lambda layer: halfwave.convert(halfwave.revert(layer), algorithm="vendor"),
    ],
    ids=["moving", "reverting"],
)
def test_what_ends_the_freeze(layer, input, change):
    assert reuses(halfwave.freeze(layer), input)
    change(layer)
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
    "use",
    [partial(halfwave.audit, precisions=["fp32"]), halfwave.warmup, train],
    ids=["audit", "warm", "train"],
)
def test_what_keeps_the_freeze(layer, input, use):
    use(halfwave.freeze(layer), input)
    assert reuses(layer, input)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@torch.no_grad()
def test_the_gpus_kernels_keep_spectra_and_never_wait(input):
    layer = dense_layer("cuda", "staged")
    expected, before = layer(input), torch.cuda.memory_allocated()
    halfwave.freeze(layer)(input)
    assert torch.cuda.memory_allocated() - before > layer.weight.nbytes
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = layer(input)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("algorithm", ["staged", "vendor"])
@torch.no_grad()
def test_a_graph_keeps_what_it_reads_and_follows_the_weight(input, algorithm):
    layer = halfwave.freeze(dense_layer("cuda", algorithm))
    expected, graph = layer(input), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = layer(input)
    for size in range(8, 16):
        layer(input[..., :size])
    graph.replay()
    assert torch.equal(output, expected)
    load(layer, input)
    graph.replay()
    assert relative_error(output, stock(input.double(), layer.weight.double())) < 2e-6


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [False, True])
@torch.no_grad()
def test_a_graph_outlives_a_thaw_or_a_new_freeze(mode):
    layer = halfwave.freeze(halfwave.nn.Conv2d(8, 8, 9, device="cuda", algorithm="staged"))
    input = torch.randn(2, 8, 32, 32, device="cuda")
    expected, graph = layer(input), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = layer(input)
    held = torch.cuda.memory_allocated()
    halfwave.freeze(layer, mode)
    assert torch.cuda.memory_allocated() == held
    torch.cuda.empty_cache()
    graph.replay()
    assert torch.equal(output, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"algorithm": "staged"}, 2e-6),
        ({"algorithm": "vendor"}, 2e-6),
        ({"algorithm": "simulated", "precision": "fp16"}, 2e-3),
        ({"precision": "e5m9"}, 4e-3),
    ],
    ids=["staged", "vendor", "fp16", "e5m9"],
)
@torch.no_grad()
def test_what_is_kept_stays_out_of_a_compiled_graphs_pool(settings, limit):
    torch.compiler.reset()
    # No other test has these sizes, so the simulation's tables are made in the graph's warm-up.
    layer = halfwave.freeze(halfwave.nn.Conv2d(8, 8, (9, 6), bias=False, device="cuda", **settings))
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        input = torch.randn(2, 8, 37, 43, device="cuda")
        assert relative_error(compiled(input), stock(input.double(), layer.weight.double())) < limit
        layer.weight.data.neg_()
