import copy
import json
import math
from functools import partial

import pytest
import torch

import halfwave
from benchmark.__main__ import main
from benchmark.fourier import stock_layer
from benchmark.meters import Meter, meter_for
from support import in_channels_last, relative_error, widened

BF16, FP16, FP32, FP64 = torch.bfloat16, torch.float16, torch.float32, torch.float64


def stock(input, weight, bias=None):
    """The definition, with the whole spectrum."""
    sizes = input.shape[2:]
    spectrum = torch.fft.rfftn(input, sizes)
    full = weight
    for axis, size in enumerate(sizes, -len(sizes)):
        count = weight.shape[axis]
        frequencies = torch.arange(count) - (0 if axis == -1 else count // 2)
        highest = size // 2 if axis == -1 else (size - 1) // 2
        (exist,) = ((frequencies >= -(size // 2)) & (frequencies <= highest)).nonzero().T
        zeros = full.new_zeros(*full.shape[:axis], spectrum.shape[axis], *full.shape[axis:][1:])
        places = (frequencies[exist] % size).to(input.device)
        full = zeros.index_copy(axis, places, full.index_select(axis, exist.to(input.device)))
    dense = weight.dim() == input.dim()
    mixed = torch.einsum("bi...,io...->bo...", spectrum, full) if dense else spectrum * full
    output = torch.fft.irfftn(mixed, sizes)
    return output if bias is None else output + bias.view(-1, *[1] * len(sizes))


def operands(sizes, modes, device="cpu", dtype=FP64, depthwise=False, batch=3, channels=(5, 6)):
    wide = torch.promote_types(dtype, FP32)
    channels = channels[:1] if depthwise else channels
    input = torch.randn(batch, channels[0], *sizes).to(device, dtype)
    weight = torch.randn(*channels, *modes, dtype=torch.complex64).to(device, wide.to_complex())
    return [input, weight, torch.randn(channels[-1]).to(device, wide) / 10]


def results(function, tensors, grad_output):
    leaves = [each.detach().requires_grad_() for each in tensors]
    output = function(*leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, grad_output.to(output))


def ours_and_exact(tensors, **options):
    input, weight, _ = tensors
    outputs = weight.shape[int(weight.dim() == input.dim())]
    grad_output = torch.randn(len(input), outputs, *input.shape[2:]).to(input)
    ours = results(partial(halfwave.spectral_conv, **options), tensors, grad_output)
    return ours, results(stock, map(widened, tensors), grad_output), grad_output


# Aligned and not; short and long lines; modes that are dropped, that reach the Nyquist frequency,
# that take several warps, that no kernel takes, and that are so many that an FFT finds them.
LAYERS = [
    ((64,), (9,)),
    ((5000,), (70,)),
    ((1027,), (16,)),
    ((10,), (30,)),
    ((1,), (1,)),
    ((32, 40), (12, 7)),
    ((85, 85), (24, 12)),
    ((14, 14), (14, 8)),
    ((5, 6), (8, 9)),
    ((70, 80), (63, 41)),
    ((130, 136), (100, 69)),
    ((12, 20, 24), (6, 5, 4)),
    ((3, 9, 7), (4, 4, 4)),
    ((700,), (300,)),
    ((6, 300), (5, 151)),
]


@pytest.mark.parametrize("dtype", [FP64, FP32, BF16, FP16], ids=str)
@pytest.mark.parametrize(("sizes", "modes"), LAYERS, ids=str)
def test_results_and_gradients_match_the_definition(device, sizes, modes, dtype):
    limit = {FP64: 1e-13, FP32: 2e-6, BF16: 2.5e-3, FP16: 1e-3}[dtype]
    for depthwise in (False, True):
        tensors = operands(sizes, modes, device, dtype, depthwise)
        ours, exact, _ = ours_and_exact(tensors)
        assert [each.dtype for each in ours] == [dtype, *(each.dtype for each in tensors)]
        assert max(map(relative_error, ours, exact)) < limit * (2 if math.prod(sizes) < 4 else 1)


@pytest.mark.parametrize("precision", ["fp64", "fp16", "bf16", "e4m3"])
@pytest.mark.parametrize(("sizes", "modes"), [LAYERS[i] for i in (2, 5, 6, 10, 11, 13)], ids=str)
def test_each_precision_is_honoured(device, sizes, modes, precision):
    roundoff = {"fp64": 2**-24, "fp16": 2**-11, "bf16": 2**-8, "e4m3": 2**-4}[precision]
    tensors = operands(sizes, modes, device, FP32)
    ours, exact, _ = ours_and_exact(tensors, precision=precision)
    for result, expected in zip(ours[:3], exact, strict=False):
        assert 0.4 * roundoff < relative_error(result, expected) < 3 * roundoff


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("sizes", "modes"), [LAYERS[i] for i in (1, 5, 11)], ids=str)
def test_the_simulation_predicts_the_kernels(sizes, modes, precision):
    tensors = operands(sizes, modes, dtype=FP32, batch=16)
    exact = stock(*map(widened, tensors))
    errors = [
        relative_error(
            halfwave.spectral_conv(*(each.to(device) for each in tensors), precision=precision),
            exact,
        )
        for device in ("cpu", "cuda")
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def errors_by_plane(ours, exact, bounds):
    pairs = zip(ours, exact, bounds, strict=False)
    return [(widened(a) - b).reshape(*each.shape, -1).norm(dim=-1) for a, b, each in pairs]


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(FP64, "auto"), (FP32, "auto"), (BF16, "auto"), (FP32, "bf16"), (FP16, "e4m3")],
    ids=str,
)
@pytest.mark.parametrize(("sizes", "modes"), [LAYERS[i] for i in (2, 6, 8, 11, 13)], ids=str)
def test_the_bound_holds(device, sizes, modes, dtype, precision):
    for kind in ("noise", "offset", "spike", "depthwise"):
        tensors = operands(sizes, modes, device, dtype, depthwise=kind == "depthwise")
        if kind == "offset":
            tensors[0] += 100
        if kind == "spike":
            tensors[0][..., 1] *= 1000
        ours, exact, grad_output = ours_and_exact(tensors, precision=precision)
        bounds = halfwave.spectral_conv_error_bound(
            *tensors, precision=precision, grad_output=grad_output
        )
        for error, bound in zip(errors_by_plane(ours, exact, bounds), bounds, strict=True):
            assert (error <= bound.cpu()).all()


def test_the_bound_says_something(device):
    tensors = operands((64, 64), (16, 9), device, BF16)
    norms = stock(*map(widened, tensors)).flatten(2).norm(dim=2)
    bound = halfwave.spectral_conv_error_bound(*tensors)
    assert bound.grad_input is None
    assert (bound.output.cpu() < 0.1 * norms).all()


def test_the_bound_counts_the_cast_of_autocast(device):
    tensors = operands((20, 20), (8, 5), device, FP32)
    with torch.autocast(device, BF16):
        output = halfwave.spectral_conv(*tensors)
        bound = halfwave.spectral_conv_error_bound(*tensors).output.cpu()
    assert output.dtype == BF16
    error = (widened(output) - stock(*map(widened, tensors))).flatten(2).norm(dim=2)
    assert (error <= bound).all()
    uncast = halfwave.spectral_conv_error_bound(*tensors, precision="fp64")
    assert (uncast.output.cpu() < error).all()


@pytest.mark.parametrize(("sizes", "modes"), [LAYERS[i] for i in (2, 6, 11)], ids=str)
def test_each_item_has_its_own_scale_and_its_own_bad_values(device, sizes, modes):
    input, weight, _ = operands(sizes, modes, device, BF16, batch=4)
    scales = torch.tensor([1e-30, 1, 1e36, 1], dtype=FP64).view(4, 1, *[1] * len(sizes))
    # The scale also grows along the plane, so that a warp's sums must follow it.
    ramp = 2 ** torch.linspace(-30, 0, math.prod(sizes)).view(sizes)
    input = (widened(input) * scales * ramp).to(input)
    input[3].view(-1)[0] = math.nan
    output = widened(halfwave.spectral_conv(input, weight)) / scales
    exact = stock(widened(input) / scales, widened(weight))
    assert max(map(relative_error, output[:3], exact)) < 2.5e-3
    assert output[3].isnan().all()


def test_loud_halves_do_not_overflow_on_the_way(device):
    input = torch.full((1, 1, 128, 128), 60000, device=device, dtype=FP16)
    weight = torch.ones(1, 8, 4, dtype=torch.complex64, device=device)
    assert relative_error(halfwave.spectral_conv(input, weight), input.double()) < 1e-3


def test_views_are_read(device):
    input, weight, bias = operands((12, 16), (6, 5), device, BF16)
    misaligned = torch.cat([input.flatten()[:1], input.flatten()])[1:].view(input.shape)
    turned = weight.transpose(0, 1).contiguous().transpose(0, 1)
    for x, w in (
        (in_channels_last(input), weight.conj()),
        (misaligned, turned),
        (input.mT, weight),
    ):
        exact = stock(widened(x), widened(w), widened(bias))
        assert (
            relative_error(
                halfwave.spectral_conv(x, w, bias.repeat(2, 1).T.contiguous()[:, 0]), exact
            )
            < 2.5e-3
        )


def test_a_small_workspace_changes_nothing(device):
    tensors = operands((20, 24), (8, 5), device, FP32)
    before = halfwave.set_workspace_limit(20000)
    try:
        ours, exact, _ = ours_and_exact(tensors)
    finally:
        halfwave.set_workspace_limit(before)
    assert max(map(relative_error, ours, exact)) < 2e-6


def test_empty_batches_and_channels(device):
    for batch, channels in ((0, (2, 3)), (2, (0, 3)), (2, (3, 0))):
        tensors = operands((8, 8), (4, 3), device, FP32, batch=batch, channels=channels)
        output, _, grad_weight, _ = results(
            halfwave.spectral_conv, tensors, torch.ones(batch, channels[1], 8, 8)
        )
        assert torch.equal(output, tensors[2].view(-1, 1, 1).expand(batch, -1, 8, 8))
        assert not grad_weight.any()


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(
    ("sizes", "modes"), [((6,), (4,)), ((4, 5), (3, 2)), ((3, 2, 4), (2, 3, 2))]
)
def test_derivatives(sizes, modes, depthwise):
    tensors = operands(sizes, modes, depthwise=depthwise, batch=2, channels=(2, 3))
    leaves = [each.requires_grad_() for each in tensors]
    assert torch.autograd.gradcheck(halfwave.spectral_conv, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(halfwave.spectral_conv, leaves, fast_mode=True)


@pytest.mark.parametrize("depthwise", [False, True])
def test_torch_func_transforms_it_as_it_does_the_definition(depthwise):
    input, weight, bias = operands((4, 6), (3, 2), depthwise=depthwise, channels=(2, 2))
    parts = torch.view_as_real(weight)
    many = [torch.stack([each, each.flip(0), 2 * each]) for each in (input, parts, bias)]

    def found(layer):
        def call(x, w, b):
            return layer(x, torch.view_as_complex(w), b)

        def loss(*tensors):
            return call(*tensors).pow(3).sum()

        each_item = torch.func.vmap(torch.func.grad(loss, (0, 1, 2)), (0, None, None))
        return (
            *each_item(input.unsqueeze(1), parts, bias),
            torch.func.vmap(call)(*many),
            torch.func.vmap(call, (None, 0, None))(input, many[1], bias),
            torch.func.vmap(call, (None, None, 0))(input, parts, many[2]),
            torch.func.jvp(call, (input, parts, bias), tuple(each[1] for each in many))[1],
            torch.func.jacfwd(torch.func.grad(loss), 1)(input, parts, bias),
            torch.func.jacfwd(call, 2)(input, parts, bias),
        )

    assert max(map(relative_error, found(halfwave.spectral_conv), found(stock))) < 1e-12


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_layer_compiles_whole_at_changing_sizes(device, backend):
    layer = halfwave.nn.SpectralConv2d(3, 4, (6, 4), device=device)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for sizes in ((2, 3, 12, 10), (5, 3, 9, 17), (2, 3, 4, 4)):
        input = torch.randn(sizes, device=device, requires_grad=True)
        leaves = input, layer.weight, layer.bias
        output = compiled(input)
        grad_output = torch.randn_like(output)
        ours = output, *torch.autograd.grad(output, leaves, grad_output)
        exact = results(stock, map(widened, leaves), grad_output)
        assert max(map(relative_error, ours, exact)) < 2e-6
    with torch.autocast(device, BF16):
        assert torch.equal(compiled(input), layer(input))


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "modes"), [LAYERS[i] for i in (2, 6, 11, 13)], ids=str)
def test_a_graph_replays_the_same_bits(sizes, modes):
    tensors = operands(sizes, modes, "cuda", BF16)
    halfwave.spectral_conv(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = halfwave.spectral_conv(*tensors)
    tensors[0].normal_()
    graph.replay()
    assert torch.equal(output, halfwave.spectral_conv(*tensors))


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
def test_a_training_step_takes_at_most_half_of_the_memory(device, dtype):
    tensors = operands((128, 128), (16, 9), device, dtype, batch=16, channels=(16, 16))[:2]
    grad_output = torch.randn_like(tensors[0])
    peaks = [
        meter_for(device).peak(partial(results, layer, tensors, grad_output))[1]
        for layer in (halfwave.spectral_conv, halfwave.spectral_conv, stock_layer)
    ]
    assert peaks[1] <= peaks[2] / 2


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_modules(device, rank):
    kind = getattr(halfwave.nn, f"SpectralConv{rank}d")
    layer = kind(3, 4, 5, precision="fp32").to(device)
    assert layer.weight.shape == (3, 4, *[5] * rank)
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert "precision=fp32" in repr(layer)
    input = torch.randn(2, 3, *[8] * rank, device=device)
    exact = stock(*map(widened, (input, layer.weight, layer.bias)))
    assert relative_error(copy.deepcopy(layer)(input), exact) < 2e-6
    plain = kind(3, 3, [2] * rank, bias=False, depthwise=True)
    assert (plain.weight.shape, plain.bias) == ((3, *[2] * rank), None)


def test_a_module_keeps_its_weight_complex_and_whole():
    layer = halfwave.nn.SpectralConv2d(2, 3, 4)
    weight = layer.weight.detach().clone()
    for convert, wide in (
        (lambda: layer.to(BF16), False),
        (layer.double, True),
        (layer.half, False),
        (lambda: layer.to("cpu", FP32), False),
        (lambda: layer.to(memory_format=torch.channels_last), False),
        (layer.share_memory, False),
    ):
        convert()
        assert layer.weight.dtype == (torch.complex128 if wide else torch.complex64)
        assert torch.equal(layer.weight.to(weight.dtype), weight)
    assert layer.weight.is_shared()
    later = halfwave.nn.SpectralConv2d(2, 3, 4, device="meta").to_empty(device="cpu")
    later.reset_parameters()
    assert later.weight.abs().square().mean().item() == pytest.approx(1 / 2, rel=0.4)


X, W = torch.ones(2, 3, 8, 8), torch.ones(3, 4, 2, 2, dtype=torch.complex64)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda f: f(X[0, 0], W), ValueError, "1 to 3 more axes"),
        (lambda f: f(X.int(), W), NotImplementedError, "input must be float"),
        (lambda f: f(X * 1j, W), NotImplementedError, "input must be float"),
        (lambda f: f(X, W.real), ValueError, "weight must be complex"),
        (lambda f: f(X, W[:2]), ValueError, r"weight must be \[3, out"),
        (lambda f: f(X, W[:, 0, 0]), ValueError, "2 numbers of modes"),
        (lambda f: f(X, W[..., :0]), ValueError, "at least one mode"),
        (lambda f: f(X[..., :0], W), ValueError, "must not be empty"),
        (lambda f: f(X, W, torch.ones(3)), ValueError, r"bias must be real \[4\]"),
        (lambda f: f(X, W.to("meta")), (ValueError, RuntimeError), "input's device"),
        (lambda f: f(X, W, precision="fp7"), ValueError, "precision must be"),
        (lambda f: f(X, [1j]), TypeError, "'weight' must be Tensor"),
        (lambda _: halfwave.nn.SpectralConv2d(3, 4, (1, 2, 3)), ValueError, "one number or 2"),
        (lambda _: halfwave.nn.SpectralConv1d(3, 4, 0), ValueError, "modes must be positive"),
        (lambda _: halfwave.nn.SpectralConv1d(0, 4, 1), ValueError, "must be positive"),
        (lambda _: halfwave.nn.SpectralConv1d(3, 4, 2, depthwise=True), ValueError, "as many"),
        (lambda _: halfwave.nn.SpectralConv1d(3, 4, 2)(X), ValueError, "and 1 more"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    for function in (halfwave.spectral_conv, halfwave.spectral_conv_error_bound):
        with pytest.raises(kind, match=message):
            call(function)


def test_the_benchmark_times_both_ways(device, tmp_path, monkeypatch):
    monkeypatch.setattr(Meter, "patience_ms", 0)
    path = tmp_path / "results.json"
    options = ["--batch", "1", "--dtype", "fp32", "--device", device, "--out", str(path)]
    assert main(["fourier", "fno-3d", "rfft2-14", *options]) == 0
    rows = json.loads(path.read_text())["rows"]
    assert [row["case"] for row in rows] == ["fno-3d"] * 2 + ["rfft2-14"] * 2
    ways = [row[way] for row in rows for way in ("halfwave", "peer")]
    assert all(0 < each["error"] < 2e-6 and each["ms"] > 0 for each in ways)


def test_a_module_takes_a_complex_dtype_a_conjugate_weight_and_a_symbolic_trace():
    layer = halfwave.nn.SpectralConv1d(2, 3, 4, dtype=torch.complex128)
    layer.weight = torch.nn.Parameter(layer.weight.conj())
    input = torch.randn(2, 2, 9, dtype=torch.float64)
    exact = stock(input, layer.weight, layer.bias)
    assert relative_error(torch.fx.symbolic_trace(layer.cpu())(input), exact) < 1e-14
