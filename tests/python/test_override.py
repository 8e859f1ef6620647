"""`override` reaches code that is not edited."""

import threading
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import halfwave
from support import relative_error, widened

pytestmark = pytest.mark.filterwarnings("ignore:precision .* is simulated")


@pytest.fixture
def operands(device):
    return torch.randn(2, 3, 40, device=device), torch.randn(4, 3, 9, device=device)


@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_torchs_convolutions_take_the_precision(device, kind, rank):
    name = f"{kind}{rank}d"
    tensors = [
        torch.randn(sizes, device=device, requires_grad=True)
        for sizes in ((2, 4, *[9] * rank), (4, 2, *[3] * rank), (4,))
    ]
    with halfwave.override("bf16") as scope:
        output = getattr(F, name)(*tensors, 2, padding=1, groups=2)
    assert scope.reached
    named = getattr(halfwave, name)(*tensors, 2, padding=1, groups=2, precision="bf16")
    found, expected = ((y, *torch.autograd.grad(y.sin().sum(), tensors)) for y in (output, named))
    assert all(map(torch.equal, found, expected))
    exact = getattr(F, name)(*map(widened, tensors), 2, padding=1, groups=2)
    assert 1e-4 < relative_error(output, exact) < 2e-2


def test_a_layer_keeps_its_padding_mode_and_one_tap_stays_torchs():
    wide, pointwise = nn.Conv2d(3, 3, 5, padding=2, padding_mode="reflect"), nn.Conv2d(3, 3, 1)
    input = torch.randn(2, 3, 12, 12)
    with halfwave.override("bf16") as scope:
        untouched = pointwise(input)
        assert not scope.reached
        output = wide(input)
    assert torch.equal(untouched, pointwise(input))
    assert 1e-4 < relative_error(output, wide.double()(input.double())) < 2e-2


@pytest.mark.parametrize("axes", ["", "2", "n"])
@pytest.mark.parametrize("kind", ["", "i", "r", "ir", "h", "ih"])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_torchs_transforms_take_the_precision(device, kind, axes, norm):
    transform = getattr(torch.fft, f"{kind}fft{axes}")
    dtype = torch.float32 if kind in ("r", "ih") else torch.complex64
    input = torch.randn(3, 10, 12, dtype=dtype).to(device)
    arguments = ((9, 14), (0, 2)) if axes else (14, 1)
    exact = transform(widened(input), *arguments, norm=norm)
    for precision, least, most in ("auto", 0, 1e-6), ("bf16", 1e-4, 2e-2):
        with halfwave.override(precision):
            result = transform(input, *arguments, norm=norm)
        assert result.dtype == transform(input).dtype
        assert least < relative_error(result, exact) < most


def test_a_transform_takes_keywords_integers_and_out():
    input, out = torch.arange(8), torch.empty(5, dtype=torch.complex64)
    with halfwave.override():
        assert torch.fft.rfft(input=input, n=8, out=out) is out
    assert relative_error(out, torch.fft.rfft(input.double())) < 1e-6


OWN = {
    "conv1d": lambda x, **settings: halfwave.conv1d(x, x[:, :, :9], **settings),
    "long_conv": lambda x, **settings: halfwave.long_conv(x, x[0], mode="circular", **settings),
    "fftconvolve": lambda x, **settings: halfwave.fftconvolve(x, x, dims=-1, **settings),
    "filter_bank": lambda x, **settings: halfwave.filter_bank(x, x[0, :, :9], **settings),
    "rfft": halfwave.fft.rfft,
    "spectral_conv": lambda x, **settings: halfwave.spectral_conv(
        x, x[0, :, :5].to(torch.complex64), **settings
    ),
    "error_bound": lambda x, **settings: halfwave.error_bound(x, x[:, :, :9], **settings).output,
}


@pytest.mark.parametrize("name", OWN)
def test_halfwaves_own_calls_take_what_they_leave_at_auto(operands, name):
    call, input = OWN[name], operands[0]
    with halfwave.override("bf16") as scope:
        named = call(input, precision="fp32")
        assert not scope.reached
        taken = call(input)
    assert scope.reached == (name != "error_bound")
    assert torch.equal(taken, call(input, precision="bf16"))
    assert torch.equal(named, call(input, precision="fp32"))
    assert not torch.equal(taken, named)


def test_explain_describes_what_would_run(operands):
    with halfwave.override(algorithm="vendor"):
        assert halfwave.explain(*operands).engine == "vendor"
        assert halfwave.explain(*operands, algorithm="direct").engine == "direct"


def test_the_innermost_counts_and_an_error_ends_it(operands):
    def is_as(precision):
        with torch._C.DisableTorchFunction():
            expected = halfwave.conv1d(*operands, precision=precision)
        return torch.equal(F.conv1d(*operands), expected)

    before = F.conv1d(*operands)
    with halfwave.override("bf16"), torch.device(operands[0].device):
        with halfwave.override("fp16"):
            assert is_as("fp16")
            with halfwave.override():
                assert is_as("auto")
        with pytest.raises(RuntimeError, match="channels"), halfwave.override("fp16"):
            F.conv1d(operands[0][:, :2], operands[1])
        assert is_as("bf16")
    assert torch.equal(F.conv1d(*operands), before)
    assert not torch.overrides._get_current_function_mode_stack()


def test_it_is_local_to_its_thread(operands):
    found = []
    with halfwave.override("bf16"):
        thread = threading.Thread(target=lambda: found.append(F.conv1d(*operands)))
        thread.start()
        thread.join()
    assert torch.equal(*found, F.conv1d(*operands))


def block(input, weight):
    return torch.fft.irfft(torch.fft.rfft(F.conv1d(input, weight).sin())).sin()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("forward", "backward"), [("bf16", "bf16"), ("bf16", None), ("bf16", "fp16"), (None, "bf16")]
)
def test_a_checkpoint_recomputes_as_it_first_ran(operands, reentrant, forward, backward):
    def under(precision, work):
        return halfwave.override(precision)(work)() if precision else work()

    def gradients(run, backward):
        leaves = [each.detach().requires_grad_() for each in operands]
        under(backward, under(forward, lambda: run(*leaves).sum()).backward)
        return [each.grad for each in leaves]

    expected = gradients(block, None)
    with halfwave.override():  # Checkpoints are followed from the first use on.
        pass
    found = gradients(lambda *each: checkpoint(block, *each, use_reentrant=reentrant), backward)
    assert all(map(torch.equal, found, expected))


def test_it_covers_a_backward_function(operands):
    class Spectrum(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input):
            return input.clone()

        @staticmethod
        def backward(ctx, gradient):
            return torch.fft.fft(gradient).real

    input = operands[0].requires_grad_()
    with halfwave.override("bf16"):
        (found,) = torch.autograd.grad(Spectrum.apply(input), input, input)
    assert torch.equal(found, halfwave.fft.fft(input, precision="bf16").real)


def test_a_compiled_model_follows_it(operands):
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    for precision in "bf16", "fp16":
        with halfwave.override(precision) as scope:
            found = compiled(*operands)
            assert scope.reached
            assert torch.equal(found, block(*operands))
    assert torch.equal(compiled(*operands), block(*operands))


def test_torch_func_follows_it(operands):
    input, weight = operands
    with halfwave.override("bf16"):
        found = torch.func.grad(lambda each: block(each, weight).sum())(input)
        (expected,) = torch.autograd.grad(block(input.requires_grad_(), weight).sum(), input)
    assert relative_error(found, widened(expected)) < 1e-6


def test_a_simulation_says_once_that_it_is_slow(operands):
    with warnings.catch_warnings(record=True) as caught, halfwave.override("e4m3"):
        warnings.simplefilter("always")
        block(*operands)
    assert ["slow" in str(each.message) for each in caught] == [True]


def test_bad_settings_are_refused_on_entry():
    with pytest.raises(ValueError, match="fp7"), halfwave.override("fp7"):
        pass


@pytest.mark.parametrize("reentrant", [False, True])
def test_it_reaches_a_checkpoint_in_a_compiled_model(operands, reentrant):
    def model(input, weight):
        return checkpoint(block, input.cos(), weight, use_reentrant=reentrant).cos()

    torch.compiler.reset()
    leaves = [each.requires_grad_() for each in operands]
    results = []
    for way in torch.compile(model, backend="aot_eager"), model:
        with halfwave.override("bf16") as scope:
            output = way(*leaves)
        assert scope.reached
        leaves[1].grad = None
        output.sum().backward()
        results.append((output, leaves[1].grad))
    assert all(map(torch.equal, *results))


def test_planes_compile_into_one_graph_and_take_numpys_keywords(operands):
    def model(input):
        return torch.fft.irfft2(torch.fft.rfft2(x=input, axis=(1, 2)), input.shape[1:])

    torch.compiler.reset()
    with halfwave.override("bf16"):
        output = torch.compile(model, fullgraph=True, backend="aot_eager")(operands[0])
    assert 1e-4 < relative_error(output, widened(operands[0])) < 2e-2


def test_halfwaves_own_direct_and_pointwise_calls_stay_as_they_are(operands):
    input, weight = operands

    def calls():
        return halfwave.conv1d(input, weight, algorithm="direct"), halfwave.conv1d(
            input, weight[..., :1]
        )

    with halfwave.override("e4m3") as scope:
        found = calls()
    assert not scope.reached
    assert all(map(torch.equal, found, calls()))
