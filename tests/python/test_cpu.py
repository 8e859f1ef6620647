"""The fused and staged engines on the CPU. tests/kernels has random layers on each vector width."""

import math
from functools import partial

import pytest
import torch

import halfwave
from benchmark.meters import Meter
from support import (
    LIMITS,
    assert_matches_float64,
    convolve,
    leaves,
    operators_run,
    relative_error,
    run_python,
    stock,
)

ENGINES = pytest.mark.parametrize("algorithm", ["fused", "staged"])
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])

# The engine, the sizes of input and weight, and the other arguments.
LAYERS = {
    "image": ("fused", (3, 20, 28, 28), (20, 1, 13, 13), {"groups": 20, "padding": 6}),
    "tiled image": (
        "fused",
        (1, 2, 150, 210),
        (2, 1, 7, 4),
        {"groups": 2, "padding": (5, 3), "padding_mode": "replicate", "stride": (2, 1)},
    ),
    "volume": ("fused", (2, 2, 20, 20, 10), (2, 1, 5, 5, 5), {"groups": 2, "padding": "same"}),
    "line": ("fused", (2, 3, 3000), (3, 1, 300), {"groups": 3, "padding": 280}),
    "dilated line": (
        "fused",
        (2, 3, 999),
        (3, 1, 9),
        {"groups": 3, "padding": 1, "dilation": 30, "stride": 4},
    ),
    "dense": ("staged", (3, 20, 12, 11), (18, 20, 5, 3), {"padding": 2, "padding_mode": "reflect"}),
    "dense line": ("staged", (2, 1, 900), (24, 1, 51), {"stride": 2, "padding": 3}),
    "grouped": ("staged", (2, 12, 6, 9, 8), (8, 3, 3, 5, 3), {"groups": 4, "padding": 1}),
}
EACH_LAYER = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS.keys())


def results(function, input, weight, grad_output=None, bias=None, **options):
    """The output, the gradients, and the output's gradient that gave them."""
    tensors = [each.detach().requires_grad_() for each in (input, weight, bias) if each is not None]
    output = function(*tensors, **options)
    if grad_output is None:
        grad_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    grad_output = grad_output.to(output.dtype)
    return output.detach(), *torch.autograd.grad(output, tensors, grad_output), grad_output


def depthwise(algorithm, input, weight, **options):
    return convolve(input, weight, groups=input.shape[1], algorithm=algorithm, **options)


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


@pytest.fixture
def workspace_limit():
    original = halfwave.set_workspace_limit(1 << 30)
    yield halfwave.set_workspace_limit
    halfwave.set_workspace_limit(original)


@DTYPES
@EACH_LAYER
def test_layers_match_float64(layer, dtype):
    algorithm, sizes, taps, options = layer
    tensors = leaves(sizes, taps, taps[:1], dtype=dtype)
    assert_matches_float64(tensors, {"algorithm": algorithm}, LIMITS[dtype], **options)
    plan = halfwave.explain(*tensors[:2], **options, algorithm="fft")
    assert (plan.engine, plan.precision) == (algorithm, "fp32")


@EACH_LAYER
def test_channels_last_tensors_and_views_are_read_in_place(layer):
    algorithm, sizes, taps, options = layer
    input, weight = (
        torch.randn(shape[0], *shape[2:], shape[1]).movedim(-1, 1) for shape in (sizes, taps)
    )
    spaced = torch.randn(*sizes[:-1], 2 * sizes[-1] + 1)[..., 1::2]
    for given in (input, spaced):
        tensors = (
            given.requires_grad_(),
            weight.requires_grad_(),
            *leaves(taps[:1], dtype=torch.float32),
        )
        assert_matches_float64(tensors, {"algorithm": algorithm}, 2e-6, **options)


def test_a_filter_too_long_for_the_cache_is_staged():
    input, weight = torch.randn(2, 1, 70001), torch.randn(1, 1, 70001)
    assert halfwave.explain(input, weight, padding="same").engine == "staged"
    with pytest.raises(RuntimeError, match="too long for tiles that fit in the cache"):
        convolve(input, weight, padding="same", algorithm="fused")
    ours = results(convolve, input, weight, padding="same", algorithm="staged")
    exact = results(convolve, input.double(), weight.double(), padding="same", algorithm="vendor")
    assert max(map(relative_error, ours, exact)) < 2e-6


def test_auto_trains_a_large_filter_by_fft_and_a_small_one_directly():
    for taps, engine in ((13, "fused"), (1, "direct")):
        input, weight = torch.randn(32, 64, 28, 28), torch.randn(64, 1, taps, taps)
        options = {"groups": 64, "padding": "same"}
        chosen = results(convolve, input, weight, **options)
        named = results(convolve, input, weight, **options, algorithm=engine)
        assert torch.equal(chosen[2], named[2])


def test_a_named_16_bit_precision_is_still_simulated():
    input, weight = torch.randn(2, 1, 28, 28).bfloat16(), torch.randn(1, 1, 13, 13).bfloat16()
    assert halfwave.explain(input, weight, precision="fp16").engine == "simulated"
    with pytest.raises(RuntimeError, match="only fp32 operands"):
        convolve(input, weight, precision="fp16", algorithm="fused")
    with pytest.raises(RuntimeError, match="fp64"):
        convolve(input.double(), weight.double(), algorithm="fused")


def test_explain_counts_one_group_or_tile_in_the_singular():
    def summary(channels):
        input, weight = torch.ones(16, channels, 30, 30), torch.ones(channels, 1, 9, 9)
        return str(halfwave.explain(input, weight, groups=channels, algorithm="fused"))

    assert "across 1 group and" in summary(1)
    assert "groups and 1 tile\n" in summary(64)


def test_torchs_capability_flag_narrows_the_vectors():
    script = """if True:
        import torch, halfwave
        x, w = torch.randn(2, 1, 30, 30), torch.randn(1, 1, 9, 9)
        error = halfwave.conv2d(x, w, algorithm="fused") - torch.conv2d(x, w)
        print(halfwave.explain(x, w, algorithm="fused"), bool(error.abs().max() < 1e-4))"""
    output = run_python("-c", script, ATEN_CPU_CAPABILITY="default").stdout
    assert "vectors: 4 floats" in output
    assert output.endswith("True\n")


@EACH_LAYER
def test_bits_do_not_depend_on_the_threads(layer, threads):
    algorithm, sizes, taps, options = layer
    given = torch.randn(sizes), torch.randn(taps), None, torch.randn(taps[0])
    alone = results(convolve, *given, **options, algorithm=algorithm)
    for count in (2, 7):
        threads(count)
        assert all(
            map(torch.equal, results(convolve, *given, **options, algorithm=algorithm), alone)
        )


@ENGINES
def test_repeated_calls_give_the_same_bits(algorithm, threads):
    threads(2)
    call = partial(
        results, partial(depthwise, algorithm), torch.randn(8, 11, 4096), torch.randn(11, 1, 257)
    )
    *first, grad_output = call()
    for _ in range(20):
        assert all(map(torch.equal, call(grad_output), first))


@pytest.mark.parametrize("groups", [1, 32])
def test_the_workspace_limit_holds(groups, workspace_limit, threads):
    input, weight = torch.randn(4, 32, 48, 48), torch.randn(32, 32 // groups, 7, 7)
    options = {"groups": groups, "padding": 3, "padding_mode": "circular"}
    exact = results(stock, input.double(), weight.double(), **options)
    options["algorithm"] = "staged" if groups == 1 else "fused"
    threads(8)
    limit = halfwave.explain(input, weight, **options).workspace // 2
    workspace_limit(limit)
    grad_output = exact[-1].float()
    ours, peak = Meter().peak(lambda: results(convolve, input, weight, grad_output, **options)[:3])
    assert max(map(relative_error, ours, exact)) < 2e-6
    # The threads are told apart by a byte each.
    assert 0 < peak - sum(result.nbytes for result in ours) <= limit + 8
    assert halfwave.explain(input, weight, **options).workspace <= limit

    workspace_limit(100)
    with pytest.raises(RuntimeError, match="workspace limit"):
        convolve(input, weight, **options)


@pytest.mark.parametrize("gain", [1, 1e38])
def test_a_frozen_dense_layer_keeps_its_spectra(gain):
    layer = halfwave.nn.Conv2d(24, 40, 9, bias=False, algorithm="staged")
    input = torch.randn(2, 24, 20, 20) / 4
    with torch.no_grad():
        layer.weight *= gain
        expected = layer(input)
        assert relative_error(expected, stock(input.double(), layer.weight.double())) < 2e-6
        halfwave.freeze(layer)
        assert all(torch.equal(layer(input), expected) for _ in range(2))
        layer.weight.data.neg_()
        assert operators_run(lambda: layer(input)) > operators_run(lambda: layer(input))
        assert torch.equal(layer(input), -expected)


@torch.no_grad()
@pytest.mark.parametrize("groups", [1, 2])
def test_kept_spectra_outlast_a_change_of_threads_but_not_of_limit(
    groups, workspace_limit, threads
):
    layer = halfwave.nn.Conv2d(48, 80, 9, groups=groups, bias=False, algorithm="staged")
    input = torch.randn(2, 48, 20, 20)
    exact = stock(input.double(), layer.weight.double(), groups=groups)
    workspace = halfwave.explain(input, layer.weight, groups=groups, algorithm="staged").workspace
    assert relative_error(halfwave.freeze(layer)(input), exact) < 2e-6
    with_kept_spectra = operators_run(lambda: layer(input))
    threads(3)
    assert operators_run(lambda: layer(input)) == with_kept_spectra
    assert relative_error(layer(input), exact) < 2e-6
    workspace_limit(workspace // 3)
    assert operators_run(lambda: layer(input)) > with_kept_spectra
    assert relative_error(layer(input), exact) < 2e-6


def signal_like(like, kind):
    gaussian = torch.randn(like.shape)
    impulse = torch.arange(like[0, 0].numel()).eq(37).view(like.shape[2:])
    tone = torch.arange(like.shape[-1]).mul(math.pi * 5 / 16).cos()
    ramp = torch.logspace(-40, 30, like.shape[-1], dtype=torch.float64)
    return {
        "Gaussian": gaussian,
        "large mean": gaussian + 8,
        "constant": torch.full(like.shape, 1.7),
        "impulse": gaussian * impulse,
        "pure tone": tone.expand(like.shape),
        "subnormal": gaussian * 1e-42,
        "huge": gaussian * 1e30,
        "rising": (gaussian * ramp).float(),
    }[kind]


def errors_and_predictions(predict, layer, kind, partner):
    algorithm, sizes, taps, options = layer
    input = signal_like(torch.empty(sizes), kind)
    weight = torch.randn(taps) / math.sqrt(math.prod(taps[1:]))
    grad_output = signal_like(stock(torch.zeros(sizes), weight, **options), partner)
    ours = results(convolve, input, weight, grad_output, **options, algorithm=algorithm)
    exact = results(stock, input.double(), weight.double(), grad_output, **options)
    norms = predict(input, weight, **options, algorithm=algorithm, grad_output=grad_output)
    for i, predicted in enumerate((norms.output, norms.grad_input, norms.grad_weight)):
        yield (ours[i] - exact[i]).flatten(2).norm(dim=2), predicted


@EACH_LAYER
def test_the_bound_holds_on_every_kind_of_input(layer):
    same = ("Gaussian", "large mean", "constant", "impulse", "pure tone")
    pairs = [("subnormal", "huge"), ("huge", "subnormal"), ("rising", "Gaussian")]
    for kinds in [*zip(same, same, strict=True), *pairs]:
        for errors, bounds in errors_and_predictions(halfwave.error_bound, layer, *kinds):
            assert bounds.isfinite().all(), kinds
            assert (errors <= bounds).all(), kinds


@EACH_LAYER
def test_the_estimate_is_close_on_gaussian_input(layer):
    for errors, estimates in errors_and_predictions(
        halfwave.error_estimate, layer, "Gaussian", "Gaussian"
    ):
        assert 1 / 1.5 < estimates.norm() / errors.norm() < 1.5
