"""The functions against torch.nn.functional: values, shapes and strides."""

import pytest
import torch

import halfwave
from support import LIMITS, assert_matches_float64, convolve, leaves, relative_error, stock

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

GEOMETRIES = {
    "line": ((2, 3, 17), (4, 3, 5), {}),
    "line-strided": ((2, 4, 19), (6, 2, 4), {"stride": 3, "padding": 2, "groups": 2}),
    "line-causal": ((2, 3, 16), (3, 1, 6), {"padding": "causal", "dilation": 2, "groups": 3}),
    "line-causal-strided": ((2, 2, 15), (3, 2, 4), {"padding": "causal", "stride": 2}),
    "line-shorter-than-filter": ((1, 2, 5), (2, 1, 128), {"padding": "causal", "groups": 2}),
    "line-padded-beyond-filter": ((2, 2, 6), (2, 2, 3), {"padding": 7}),
    "line-unbatched": ((3, 12), (2, 3, 4), {"padding": "same"}),
    "plane": ((2, 3, 9, 11), (4, 3, 3, 5), {"padding": "valid"}),
    "plane-same-even": ((2, 4, 8, 7), (4, 1, 4, 6), {"padding": "same", "groups": 4}),
    "plane-each-axis": (
        (2, 4, 13, 12),
        (2, 2, 3, 2),
        {"stride": (2, 3), "padding": [1, 4], "dilation": (2, 1), "groups": 2},
    ),
    "plane-one-entry": ((1, 2, 9, 9), (2, 2, 3, 3), {"stride": (2,), "padding": [1]}),
    "plane-multiplier": ((2, 3, 8, 8), (6, 1, 5, 5), {"padding": 2, "groups": 3}),
    "plane-pointwise": ((2, 3, 4, 5), (2, 3, 1, 1), {}),
    "plane-causal": ((1, 2, 6, 7), (2, 2, 3, 4), {"padding": "causal"}),
    "plane-unbatched": ((2, 7, 8), (3, 2, 3, 3), {"padding": 1}),
    "volume": ((2, 2, 6, 7, 5), (3, 2, 3, 2, 3), {"stride": (1, 2, 1), "padding": (1, 0, 2)}),
    "volume-unbatched": ((2, 5, 5, 6), (2, 1, 3, 3, 2), {"padding": "same", "groups": 2}),
}
FLOAT64_ENGINES = pytest.mark.parametrize("algorithm", ["vendor", "simulated", "direct"])


@FLOAT64_ENGINES
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_results_and_gradients_are_torchs(device, geometry, algorithm):
    input_shape, weight_shape, options = GEOMETRIES[geometry]
    tensors = leaves(input_shape, weight_shape, weight_shape[:1], device=device)
    assert_matches_float64(tensors, {"algorithm": algorithm}, 1e-13, **options)


@FLOAT64_ENGINES
@pytest.mark.parametrize("padding", [2, "same", "causal"])
@pytest.mark.parametrize("padding_mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_padding_modes(device, axes, padding_mode, padding, algorithm):
    tensors = leaves((2, 2, *(7, 6, 5)[:axes]), (3, 2, *(4, 3, 2)[:axes]), device=device)
    options = {"padding": padding, "padding_mode": padding_mode}
    assert_matches_float64(tensors, {"algorithm": algorithm}, 1e-13, **options)


@pytest.mark.parametrize("dtype", LIMITS, ids=str)
def test_the_output_keeps_the_inputs_dtype(device, dtype):
    tensors = leaves((2, 8, 14, 14), (8, 1, 7, 7), (8,), device=device, dtype=dtype)
    settings = {"algorithm": "fft"}
    output = assert_matches_float64(tensors, settings, LIMITS[dtype], padding=3, groups=8)
    assert output.dtype == dtype


VIEWS = {
    "channels-last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "transposed": lambda t: t.transpose(2, 3).contiguous().transpose(2, 3),
    "misaligned": lambda t: torch.cat([t[..., :1], t], -1)[..., 1:],
    "every-other": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "broadcast": lambda t: t[:1].expand_as(t),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("device", "algorithm", "dtype"),
    [
        ("cpu", "vendor", torch.float32),
        ("cpu", "simulated", torch.float32),
        pytest.param("cuda", "vendor", torch.float32, marks=pytest.mark.gpu),
        pytest.param("cuda", "fused", torch.bfloat16, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_tensors_may_have_any_strides(device, algorithm, dtype, view):
    tensors = leaves((2, 8, 14, 14), (8, 1, 7, 7), device=device, dtype=dtype)
    views = [VIEWS[view](tensor) for tensor in tensors]
    assert_matches_float64(views, {"algorithm": algorithm}, LIMITS[dtype], padding=3, groups=8)


@pytest.mark.parametrize("algorithm", ["vendor", "simulated", "direct"])
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("last", ["neither", "input", "weight", "both"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_outputs_strides_are_torchs(device, axes, last, groups, algorithm):
    def tensor(name, *shape):
        values = torch.randn(shape, device=device)
        channels_last = values.movedim(1, -1).clone(memory_format=torch.contiguous_format)
        return channels_last.movedim(-1, 1) if last in (name, "both") else values

    input = tensor("input", 2, 4, *(6,) * axes)
    weight = tensor("weight", 4, 4 // groups, *(3,) * axes)
    output = convolve(input, weight, groups=groups, algorithm=algorithm)
    assert output.stride() == stock(input, weight, groups=groups).stride()


@pytest.mark.parametrize("algorithm", ["auto", "fft", "vendor", "simulated", "direct"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_an_empty_batch_gives_zero_gradients(device, axes, algorithm):
    shapes = (0, 2, *(16,) * axes), (2, 1, *(5,) * axes), (2,)
    input, weight, bias = leaves(*shapes, device=device, dtype=torch.float32)
    output = convolve(input, weight, bias, groups=2, algorithm=algorithm)
    assert output.shape == (0, 2, *(12,) * axes)
    output.sum().backward()
    assert input.grad.shape == input.shape
    assert torch.equal(weight.grad, torch.zeros_like(weight))
    assert torch.equal(bias.grad, torch.zeros_like(bias))


def test_an_input_without_channels_has_torchs_shape(device):
    input, weight = leaves((2, 0, 8), (3, 0, 3), device=device)
    assert convolve(input, weight, algorithm="fft").shape == stock(input, weight).shape


def test_arguments_come_in_torchs_order():
    input, weight, bias = leaves((2, 4, 15), (6, 2, 3), (6,))
    output = halfwave.conv1d(input, weight, bias, 2, 1, 3, 2, algorithm="vendor")
    assert relative_error(output, torch.conv1d(input, weight, bias, 2, 1, 3, 2)) < 1e-13


def test_operands_are_left_unchanged(device):
    tensors = [torch.randn(shape, device=device) for shape in ((2, 2, 16), (2, 2, 5), (2,))]
    copies = [tensor.clone() for tensor in tensors]
    convolve(*tensors, precision="e4m3").add_(1)
    assert all(map(torch.equal, tensors, copies))


@pytest.mark.parametrize(("format", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_round_to_is_torchs_cast(device, format, dtype):
    values = torch.randn(4096, device=device) * torch.logspace(-9, 6, 4096, device=device)
    assert torch.equal(halfwave.round_to(values, format), values.to(dtype).float())


def test_round_to_passes_gradients_through(device):
    (values,) = leaves((5,), device=device)
    gradient = torch.randn_like(values)
    halfwave.round_to(values, "e4m3").backward(gradient)
    assert torch.equal(values.grad, gradient)


def test_a_workspace_limit_shrinks_the_plan_and_keeps_the_result(device):
    tensors = leaves((16, 8, 32, 32), (8, 1, 9, 9), device=device)
    options = {"groups": 8, "algorithm": "vendor"}
    limit = halfwave.explain(*tensors, **options).workspace // 4
    previous = halfwave.set_workspace_limit(limit)
    try:
        assert 0 < halfwave.explain(*tensors, **options).workspace <= limit
        assert_matches_float64(tensors, {"algorithm": "vendor"}, 1e-13, groups=8)
    finally:
        assert halfwave.set_workspace_limit(previous) == limit
