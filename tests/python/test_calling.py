"""The quick way to the operators, with settings as text, agrees with the public one."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import halfwave
from support import leaves, needs_jit, relative_error, stock


class Watcher(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append(func)
        return func(*args, **(kwargs or {}))


@pytest.fixture
def tensors():
    return leaves((2, 4, 11, 12), (6, 2, 3, 4), (6,))


def operators_called(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    return [event.name for event in profile.function_events if event.name.startswith("halfwave")]


@pytest.mark.parametrize(
    "options",
    [
        {"stride": (2, 1), "padding": [10, 3], "dilation": (1, 2), "algorithm": "vendor"},
        {"padding": "same", "padding_mode": "reflect", "precision": "e5m7"},
    ],
)
def test_both_ways_give_the_same_bits(tensors, options):
    def call():
        return halfwave.conv2d(*tensors, groups=2, **options)

    assert operators_called(call)[0] == "halfwave::_conv2d_from_text"
    with Watcher() as watcher:
        watched = call()
    assert watcher.calls == [torch.ops.halfwave.conv2d.default]
    assert torch.equal(call(), watched)


@pytest.mark.parametrize(
    ("right", "wrong"), [(1, 1.0), (1, True), ((1, 1), (1, 1.0)), (np.int64(1), np.float64(1))]
)
def test_an_equal_value_of_the_wrong_type_is_not_remembered_as_right(tensors, right, wrong):
    halfwave.conv2d(*tensors, stride=right, groups=2)
    with pytest.raises(TypeError, match="'stride'"):
        halfwave.conv2d(*tensors, stride=wrong, groups=2)


def test_a_changed_list_is_read_again(tensors):
    padding = [0, 0]
    assert halfwave.conv2d(*tensors, padding=padding, groups=2).shape[2:] == (9, 9)
    padding[1] = 2
    assert halfwave.conv2d(*tensors, padding=padding, groups=2).shape[2:] == (9, 13)


def test_a_name_with_a_space_stays_one_name(tensors):
    with pytest.raises(ValueError, match="'auto same'"):
        halfwave.conv2d(*tensors, groups=2, algorithm="auto same")


def test_an_integer_beyond_64_bits_is_refused(tensors):
    with pytest.raises(RuntimeError, match=str(2**64 + 1)):
        halfwave.conv2d(*tensors, stride=2**64 + 1, groups=2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The given buffer")
@pytest.mark.parametrize("tracer", [pytest.param("jit", marks=needs_jit), "export"])
def test_a_traced_layer_can_be_saved_and_loaded(tensors, tmp_path, tracer):
    layer = halfwave.nn.Conv2d(4, 6, 3, padding=1, algorithm="vendor").double()
    input, path = tensors[0].detach(), tmp_path / "layer.pt2"
    if tracer == "jit":
        torch.jit.save(torch.jit.trace(layer, input), path)
        loaded = torch.jit.load(path)
        assert "halfwave.conv2d(" in loaded.code
    else:
        torch.export.save(torch.export.export(layer, (input,)), path)
        loaded = torch.export.load(path).module()
        assert "halfwave.conv2d" in loaded.code
    expected = stock(2 * input, layer.weight, layer.bias, padding=1)
    assert relative_error(loaded(2 * input), expected) < 1e-13


def test_lazily_negated_and_zero_tensors_are_read_as_their_values(tensors):
    input, weight = (each.detach() for each in tensors[:2])
    options = {"groups": 2, "algorithm": "vendor"}
    negated = torch.complex(input, input).conj().imag
    assert negated.is_neg()
    exact = stock(-input, weight, groups=2)
    assert relative_error(halfwave.conv2d(negated, weight, **options), exact) < 1e-13
    zeros = torch._efficientzerotensor(input.shape, dtype=input.dtype)
    assert torch.equal(halfwave.conv2d(zeros, weight, **options), torch.zeros_like(exact))


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.functionalize])
def test_a_transformed_function_may_close_over_the_operands(tensors, transform):
    input, weight = (each.detach() for each in tensors[:2])

    def scaled_sum(scale):
        return scale * halfwave.conv2d(input, weight, groups=2, algorithm="vendor").sum()

    result = transform(scaled_sum)(torch.tensor(1.0, dtype=torch.float64))
    assert relative_error(result, stock(input, weight, groups=2).sum()) < 1e-12


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_that_records_nothing_is_dispatched_once(tensors, mode):
    with mode():
        called = operators_called(lambda: halfwave.conv2d(*tensors, groups=2, algorithm="vendor"))
    assert called == ["halfwave::_conv2d_from_text"]
