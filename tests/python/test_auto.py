"""How algorithm="auto" chooses. No test depends on which engine a timing favours."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import halfwave
from support import assert_matches_float64, convolve, leaves, relative_error, stock

RESULTS = ("output", "grad_input", "grad_weight")


def choices(*tensors, **options):
    plan = halfwave.explain(*tensors, **options)
    return [getattr(plan, each) for each in RESULTS]


def find(device, wanted):
    """The first of some depthwise layers whose estimated choices satisfy `wanted`."""
    channels = 8 if device == "cpu" else 64
    for size, taps, stride in itertools.product((12, 24, 48, 96), range(1, 16, 2), (1, 2)):
        shapes = (3, channels, size, size + 2), (channels, 1, taps, taps), (channels,)
        tensors = leaves(*shapes, device=device, dtype=torch.float32)
        options = {"padding": taps // 2, "stride": stride, "groups": channels}
        if wanted(choices(*tensors, **options)):
            return tensors, options
    pytest.fail("no layer has such choices")


def close_race(choices):
    times = [each.seconds for each in choices]
    return all(len(each) > 1 and each["direct"] < 3 * min(each.values()) for each in times)


def benchmarking(**flags):
    return torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False, **flags)


def operators_called(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    return [event.name for event in profile.function_events]


def test_explain_gives_the_estimates_that_it_compared():
    tensors = leaves((64, 128, 56, 56), (128, 1, 31, 31), device="meta", dtype=torch.bfloat16)
    plan = halfwave.explain(*tensors, padding="same", groups=128)
    for name in RESULTS:
        choice = getattr(plan, name)
        assert (choice.engine, choice.timed) == ("fused", False)
        assert choice.seconds["fused"] < choice.seconds["vendor"] < choice.seconds["direct"]
        assert f"direct {1e3 * choice.seconds['direct']:.3g} ms" in choice.reason
        assert "estimated" in choice.reason
        assert choice.reason in str(plan)


@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}]
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_call_that_goes_direct_does_only_what_torch_does(device, options):
    # On a CPU, an FFT engine wins on a tiny layer, but not where the filters outweigh the input.
    channels, size = (256, 4) if device == "cpu" else (4, 9)
    layer = torch.nn.Conv2d(channels, 2 * channels, 2, **options).to(device)
    (input,) = leaves((2, channels, size, size), device=device, dtype=torch.float32)

    def work():
        called = operators_called(lambda: layer(input).sum().backward())
        layer.zero_grad()
        input.grad = None
        return [each for each in called if "Backward" in each or "copy" in each]

    expected = work()
    halfwave.convert(layer, layers="all")
    assert work() == expected


def test_each_result_may_have_its_own_engine(device):
    tensors, options = find(device, lambda each: each[1].engine != each[2].engine)
    assert_matches_float64(tensors, {}, 2e-6, **options)

    def results(algorithm):
        output = convolve(*tensors, **options, algorithm=algorithm)
        return output, *torch.autograd.grad(output, tensors[:2], grad_output)

    def bounds(algorithm):
        return halfwave.error_bound(
            *tensors, **options, algorithm=algorithm, grad_output=grad_output
        )

    grad_output = torch.randn_like(stock(*tensors, **options))
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        for i, choice in enumerate(choices(*tensors, **options)):
            assert torch.equal(results("auto")[i], results(choice.engine)[i])
            assert torch.equal(bounds("auto")[i], bounds(choice.engine)[i])


def test_benchmark_mode_times_once_and_takes_the_fastest(device):
    tensors, options = find(device, close_race)
    random_state = torch.get_rng_state()
    with benchmarking():
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(lambda _: choices(*tensors, **options), range(4))
        assert torch.equal(torch.get_rng_state(), random_state)
        assert_matches_float64(tensors, {}, 2e-6, **options)
        assert all(each == first for each in [*others, choices(*tensors, **options)])
    for choice in first:
        assert choice.timed
        assert "timed" in choice.reason
        assert 0 < choice.seconds[choice.engine] <= 1.05 * min(choice.seconds.values())
    assert not any(each.timed for each in choices(*tensors, **options))


def test_determinism_rules_out_timing(device):
    tensors, options = find(device, close_race)
    estimated = choices(*tensors, **options)
    with benchmarking(deterministic=True):
        assert choices(*tensors, **options) == estimated
    torch.use_deterministic_algorithms(True)
    try:
        with benchmarking():
            assert choices(*tensors, **options) == estimated
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_dispatch_mode_sees_the_operator_whatever_is_chosen():
    tensors = leaves((2, 2, 9), (2, 2, 1))
    assert "halfwave::convolution" not in operators_called(lambda: convolve(*tensors))
    with FlopCounterMode(display=False):
        assert "halfwave::convolution" in operators_called(lambda: convolve(*tensors))


@pytest.mark.gpu
def test_nothing_is_timed_while_a_graph_is_captured():
    tensors, options = find("cuda", close_race)
    tensors = [tensors[0][:2].detach(), tensors[1].detach()]  # No other test times this shape.
    expected = convolve(*tensors, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), benchmarking(benchmark_limit=1):
        assert not halfwave.explain(*tensors, **options).output.timed
        output = convolve(*tensors, **options)
    graph.replay()
    assert relative_error(output, expected) < 2e-6


def large_channels_last_layer(device):
    input = torch.randn(16, 56, 56, 128, device=device, dtype=torch.bfloat16).movedim(-1, 1)
    return input, torch.randn(128, 1, 31, 31).to(input), {"padding": 15, "groups": 128}


def test_channels_last_is_copied_only_where_that_is_quicker_and_allowed():
    input, weight, options = large_channels_last_layer("meta")

    def copies(weight, **settings):
        return "contiguous copies" in str(halfwave.explain(input, weight, **options, **settings))

    assert copies(weight)
    assert not copies(weight, algorithm="fused")
    assert not copies(weight[..., :7, :7])
    before = halfwave.set_workspace_limit(input.nbytes)
    try:
        assert not copies(weight)
    finally:
        halfwave.set_workspace_limit(before)


@pytest.mark.gpu
def test_a_layer_that_is_copied_has_the_contiguous_bits_in_its_own_layout():
    input, weight, options = large_channels_last_layer("cuda")
    assert "contiguous copies" in str(halfwave.explain(input, weight, **options))

    def results(input):
        leaves = [each.detach().requires_grad_() for each in (input, weight, weight[:, 0, 0, 0])]
        output = halfwave.conv2d(*leaves, **options)
        return output, *torch.autograd.grad(output, leaves, input)

    ours = results(input)
    assert all(map(torch.equal, ours, results(input.contiguous())))
    assert ours[0].stride() == ours[1].stride() == input.stride()
