"""Operands that no engine reads get what torch gives them."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor

import halfwave
from support import convolve, leaves, relative_error, stock

PADDINGS = [
    {"padding": 1, "stride": 2, "groups": 1},
    {"padding": "same"},
    {"padding": "causal", "dilation": 2},
    {"padding": 2, "padding_mode": "circular"},
    {"padding": "same", "padding_mode": "reflect"},
]
NAMED = [{"algorithm": "fft"}, {"algorithm": "direct"}, {"precision": "fp32"}]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def integers(rank, dtype):
    shapes = (2, 3, *(7, 6, 5)[:rank]), (3, 3, *(4, 3, 2)[:rank]), (3,)
    return [torch.randint(3, shape).to(dtype) for shape in shapes]


@pytest.mark.parametrize("options", PADDINGS, ids=str)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int16], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_integers(rank, dtype, options):
    options = options | {"dilation": 1}  # torch dilates only int64.
    tensors = integers(rank, dtype)
    output = convolve(*tensors, **options)
    assert output.dtype == dtype
    assert torch.equal(output.double(), stock(*(each.double() for each in tensors), **options))


@pytest.mark.parametrize("options", PADDINGS, ids=str)
def test_complex_numbers_and_their_gradients(device, options):
    shapes = (3, 9, 8), (2, 3, 4, 3), (2,)
    tensors = [
        torch.randn(each, dtype=torch.cdouble).to(device).requires_grad_() for each in shapes
    ]
    outputs = convolve(*tensors, **options), stock(*tensors, **options)
    found, exact = ((each, *torch.autograd.grad(each.abs().sum(), tensors)) for each in outputs)
    assert max(map(relative_error, found, exact)) < 1e-13


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex128], ids=str)
@pytest.mark.parametrize("rank", [1, 2])
def test_transposed_convolutions(rank, dtype):
    name, options = f"conv_transpose{rank}d", {"stride": 3, "padding": 1, "output_padding": 2}
    tensors = integers(rank, dtype)
    assert torch.equal(*(getattr(each, name)(*tensors, **options) for each in (halfwave, F)))


def test_what_torch_refuses_is_refused():
    with pytest.raises(NotImplementedError, match="Bool"):
        convolve(*integers(2, torch.bool))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_mkldnn_tensors(kind):
    layer, input = kind(3, 4, 5, padding=1), torch.randn(2, 3, 9, 8)
    exact = copy.deepcopy(layer).double()(input.double())
    output = halfwave.convert(layer, layers="all")(input.to_mkldnn())
    assert output.is_mkldnn
    assert relative_error(output.to_dense(), exact) < 1e-6
    with pytest.raises(NotImplementedError, match=r"strided.*Mkldnn"):
        halfwave.convert(layer, algorithm="fft", layers="all")(input.to_mkldnn())


@pytest.mark.parametrize("settings", NAMED, ids=str)
def test_a_named_engine_or_precision_refuses_them(settings):
    with pytest.raises(NotImplementedError, match=r"named.*Long"):
        convolve(*integers(2, torch.int64), **settings)


@pytest.fixture
def mesh():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("compiled", [False, True])
def test_dtensors(mesh, compiled):
    plain, input = torch.nn.Conv2d(3, 4, 5, padding=2).double(), torch.randn(2, 3, 9, 8).double()
    layer = distribute_module(halfwave.convert(copy.deepcopy(plain), layers="all"), mesh)
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    output, exact = run(distribute_tensor(input, mesh, [Shard(0)])), plain(input)
    assert isinstance(output, DTensor)
    assert relative_error(output.full_tensor(), exact) < 1e-13
    for each in (output.full_tensor(), exact):
        each.square().sum().backward()
    assert relative_error(layer.weight.grad.full_tensor(), plain.weight.grad) < 1e-13


@pytest.mark.parametrize("settings", NAMED, ids=str)
def test_a_named_engine_or_precision_refuses_dtensors(mesh, settings):
    tensors = [distribute_tensor(each, mesh, [Replicate()]) for each in integers(2, torch.float32)]
    with pytest.raises(NotImplementedError, match=r"halfwave.*sharding strategy"):
        convolve(*tensors, **settings)


class Halved(torch.Tensor):
    """Stands for half of its values in torch's convolutions, as a quantised weight might."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            return result / 2 if func in (F.conv2d, F.conv_transpose2d) else result


@pytest.mark.parametrize("options", PADDINGS, ids=str)
def test_a_subclass_keeps_its_own_convolution(device, options):
    input, weight = leaves((2, 3, 9, 8), (3, 3, 4, 3), device=device)
    halved = weight.as_subclass(Halved)
    exact = stock(input, weight / 2, **options)
    assert relative_error(convolve(input, halved, **options), exact) < 1e-13
    exact = F.conv_transpose2d(input, weight / 2, None, 2, 1, 1)
    assert relative_error(halfwave.conv_transpose2d(input, halved, None, 2, 1, 1), exact) < 1e-13
