"""`torch.library.opcheck` on every operator."""

from functools import partial

import pytest
import torch

import halfwave
from support import leaves

NAMES = sorted(
    name.removeprefix("halfwave::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("halfwave::") and name != "halfwave::_warn"  # The library calls that one.
)

# Stride, padding, its rule, dilation, groups and padding mode, for each number of axes.
GEOMETRY = {
    1: ([1], [0], "causal", [1], 2, "zeros"),
    2: ([2], [1], None, [1], 2, "zeros"),
    3: ([1], [0], "same", [1], 2, "circular"),
}
NORMAL_SETTINGS = [2], [1, 0], [1], 2, "zeros", "auto", "fft"
UNTRACED_CHECKS = "test_schema", "test_autograd_registration", "test_faketensor"


def layer(axes, new, transposed=False):
    weight_sizes = (4, 3) if transposed else (6, 2)
    input, weight, bias = new((2, 4, *(7, 6, 5)[:axes]), (*weight_sizes, *(3,) * axes), (6,))
    if axes == 2:
        input = input.detach().to(memory_format=torch.channels_last).requires_grad_()
    return input, weight, bias


def convolution(axes, new):
    return *layer(axes, new), *GEOMETRY[axes], "auto", "fft"


def transposed(axes, new):
    return *layer(axes, new, transposed=True), [2], [1], [1], 2, [1], "auto", "fft"


def as_text(axes, is_transposed, new):
    return *layer(axes, new, is_transposed), "1 " * is_transposed + "2 1 1 2 zeros auto fft"


def sequence(new, mode="circular"):
    input, *others = new((2, 40, 3), (3, 9), (2, 3, 40), (2, 3, 40), (3,))
    return input.detach().mT.requires_grad_(), *others, mode, "auto", "fft", None


def bank(new):
    return *new((2, 50), (3, 8), dtype=torch.complex64), "valid", True, "auto"


def images(new):
    return *new((2, 1, 9, 8), (3, 4, 5)), "full", [-2, -1], "auto"


def fourier_layer(new):
    input, bias = new((2, 3, 8, 10), (4,))
    return input, *new((3, 4, 4, 3), dtype=torch.complex64), bias, "auto"


def detached(arguments):
    return tuple(each.detach() if torch.is_tensor(each) else each for each in arguments)


def state(new):
    return torch.ops.halfwave.stream_step(*detached(new((2, 3, 21), (3, 40))), [])[1]


def halves(new):
    return torch.view_as_complex(*detached(new((3, 64, 2), dtype=torch.float16)))


# Each makes an operator's arguments, from a function that makes tensors which require gradients.
ARGUMENTS = {
    **{f"conv{axes}d": partial(convolution, axes) for axes in GEOMETRY},
    **{f"conv_transpose{axes}d": partial(transposed, axes) for axes in GEOMETRY},
    **{f"_conv{axes}d_from_text": partial(as_text, axes, False) for axes in GEOMETRY},
    **{f"_conv_transpose{axes}d_from_text": partial(as_text, axes, True) for axes in GEOMETRY},
    "convolution": lambda new: (*layer(1, new), *NORMAL_SETTINGS),
    "convolution_backward": lambda new: (
        *new((2, 6, 3)),
        *layer(1, new)[:2],
        *new((4,)),
        [True] * 3,
        *NORMAL_SETTINGS,
    ),
    "explain": partial(convolution, 2),
    "_is_direct": partial(convolution, 2),
    "explain_choice": lambda new: (*convolution(2, new), 1),
    "error_bound": lambda new: (*convolution(1, new), *new((2, 6, 7))),
    "error_estimate": lambda new: (*convolution(2, new), None),
    "repaired_share": lambda new: (*convolution(1, new), *new((2, 6, 7))),
    "_direct_traits": lambda new: (*layer(1, new)[:2], False, 2, *NORMAL_SETTINGS),
    "_has_gpu_engines": lambda new: (),
    "_card_names": lambda new: (),
    "_begin_rehearsal": lambda new: (None,),
    "_rehearsed_kernels": lambda new: (False,),
    "check_settings": lambda new: ("fp16", "fft"),
    "_compare_arms": lambda new: ([[1.0, 2.5, 3.0]], [1.0, 2.0, 4.0], 0.5),
    "freeze": lambda new: (*new((6, 2, 3)), True),
    "set_workspace_limit": lambda new: (1 << 30,),
    "round_to": lambda new: (*new((3, 5)), "e4m3"),
    "long_conv": sequence,
    "long_conv_backward": lambda new: (*sequence(new), *new((2, 3, 40)), [True] * 5),
    "long_conv_error_bound": lambda new: (*sequence(new, "strict")[:-1], *new((2, 3, 40))),
    "check_stream_kernel": lambda new: new((3, 40)),
    "stream_step": lambda new: (*detached(new((2, 3, 21), (3, 40))), []),
    "stream_select": lambda new: (state(new), torch.tensor([1, 1, 0])),
    "stream_error_bound": lambda new: new((2, 3, 21), (3, 40)),
    "filter_bank": bank,
    "filter_bank_error_bound": lambda new: (*bank(new), *new((2, 3, 43))),
    "fftconvolve": images,
    "fftconvolve_error_bound": lambda new: (*images(new), *new((2, 3, 12, 12))),
    "_convolve_bank": lambda new: (*new((2, 1, 50), (1, 3, 8)), 0, False, "auto"),
    "fft": lambda new: (*new((20, 48), dtype=torch.complex64), 2, True, "ortho", "fp16"),
    "rfft": lambda new: (
        *new((3, 6, 8), dtype=torch.bfloat16),
        2,
        False,
        "ortho",
        "auto",
        8,
        False,
    ),
    "_transform": lambda new: (*new((6, 3, 8)), [5, 10], [0, 2], "ortho", "auto", 0, True, False),
    "spectral_conv": fourier_layer,
    "spectral_conv_error_bound": lambda new: (*fourier_layer(new), *new((2, 4, 8, 10))),
    "to_modes": lambda new: (*new((2, 3, 8, 10), dtype=torch.bfloat16), [4, 3], True, "auto"),
    "from_modes": lambda new: (*new((2, 3, 4, 3, 2), (3,)), [8, 10], torch.bfloat16, False, "auto"),
    "mix_modes": lambda new: (*new((2, 1, 3, 5, 2), (3, 1, 4, 5, 2)), True, False),
    "_spectral_conv_weight": lambda new: (3, 4, [5, 2], False),
    "fft_explain": lambda new: (*new((20, 48)), 1, "fp16"),
    "_fft_choices": lambda new: (halves(new),),
    "_fft_with_radices": lambda new: (halves(new), [[8, 8]]),
}
GRADIENT_OPERATORS = "convolution_backward", "long_conv_backward"
ARGUMENTS |= {f"_{name}": ARGUMENTS[name] for name in GRADIENT_OPERATORS}


@pytest.mark.parametrize("name", NAMES)
def test_opcheck_passes(device, name):
    assert name in ARGUMENTS, "a new operator needs its arguments in this file"
    if name == "_fft_with_radices" and device == "cpu":
        pytest.skip("it runs only on tensor cores")
    arguments = ARGUMENTS[name](partial(leaves, device=device, dtype=torch.float32))
    # The check of tracing compares results, which it cannot do for strings. Streams run eagerly.
    has_strings = any(part in name for part in ("explain", "compare", "_names"))
    checks = {"test_utils": UNTRACED_CHECKS} if has_strings else {}
    if name in ("stream_step", "stream_select"):
        checks = {"test_utils": UNTRACED_CHECKS[:2]}
    operator = getattr(torch.ops.halfwave, name).default
    results = torch.library.opcheck(operator, tuple(arguments), **checks)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", GRADIENT_OPERATORS)
def test_a_gradient_that_is_not_asked_for_is_optional_in_the_schema(name):
    operator = getattr(torch.ops.halfwave, name).default
    assert {str(each.type) for each in operator._schema.returns} == {"Optional[Tensor]"}


# A function, the sizes of its operands, and its other arguments.
BOUNDS = {
    "unbatched": (halfwave.error_bound, [(4, 9, 8), (6, 2, 3, 3), (6, 7, 6)], {"groups": 2}),
    "transposed": (
        halfwave.error_estimate,
        [(2, 4, 9), (4, 3, 3), (2, 6, 11)],
        {"groups": 2, "transposed": True},
    ),
    "long_conv": (halfwave.long_conv_error_bound, [(2, 3, 20), (2, 3, 5), (2, 3, 20)], {}),
    "fftconvolve": (
        halfwave.fftconvolve_error_bound,
        [(4, 2, 1, 9), (3, 5, 2), (4, 4, 5, 10)],
        {"dims": (1, -1)},
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_compiled_bound_is_that_of_the_call_under_autocast(device, name):
    function, sizes, options = BOUNDS[name]

    def bound(input, weight, grad_output):
        with torch.autocast(device, torch.bfloat16):
            return tuple(function(input, weight, grad_output=grad_output, **options))

    tensors = leaves(*sizes, device=device, dtype=torch.float32)
    compiled = torch.compile(bound, fullgraph=True, backend="aot_eager")(*tensors)
    inferred = bound(*(each.to("meta") for each in tensors))
    for found, outline, eager in zip(compiled, inferred, bound(*tensors), strict=True):
        assert torch.equal(found, eager)
        assert outline.shape == eager.shape


@pytest.mark.parametrize("name", BOUNDS)
def test_a_bound_refuses_one_meta_operand(name):
    function, sizes, options = BOUNDS[name]
    with pytest.raises(RuntimeError, match="device cpu, but is on meta"):
        function(torch.ones(sizes[0]), torch.ones(sizes[1], device="meta"), **options)
