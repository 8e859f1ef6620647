"""Hard operands, and the promises of the default precision as a judge of results."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from support import convolve, stock

TOLERANCES = {
    torch.bfloat16: 2.0**-6,
    torch.float16: 2.0**-6,
    torch.float32: 2.0**-12,
    torch.float64: 2.0**-40,
}


def on_engines(*algorithms):
    """Gives a test its `place` and `algorithm`, on the CPU and on a GPU."""
    on_cpu = [("cpu", each) for each in algorithms if each != "toeplitz"]
    on_gpu = [pytest.param("cuda", each, marks=pytest.mark.gpu) for each in algorithms]
    return pytest.mark.parametrize(("place", "algorithm"), on_cpu + on_gpu)


def block_norms(planes):
    """Over 64 aligned samples of a line, or 8x8 of a plane."""
    sides = (64,) if planes.dim() == 3 else (8, 8)
    ends = [
        end
        for side, size in zip(sides, planes.shape[::-1], strict=False)
        for end in (0, -size % side)
    ]
    blocks = F.pad(planes, ends).unflatten(-1, (-1, sides[0]))
    if planes.dim() > 3:
        blocks = blocks.unflatten(-3, (-1, 8)).transpose(-3, -2).flatten(-2)
    return blocks.norm(dim=-1)


def filter_norms(filters):
    return filters.flatten(2).norm(dim=-1)


def has_one_sign(tensor):
    return bool((tensor >= 0).all() or (tensor <= 0).all())


def excess(result, exact, terms, norms):
    """The largest error, as a multiple of what is promised. `terms` sums the terms' magnitudes."""
    dtype, result = result.dtype, result.detach().cpu().double()
    assert result.shape == exact.shape
    rounded = exact.to(dtype).double()
    assert torch.equal(result.isnan(), rounded.isnan())
    assert torch.equal(result[rounded.isinf()], rounded[rounded.isinf()])
    finite = rounded.isfinite()
    error, exact, terms = (each.where(finite, 0) for each in (result - exact, exact, terms))
    # A direct sum is right too, whatever it cancels to.
    sums = torch.finfo(torch.promote_types(dtype, torch.float32))
    step = torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
    direct = 2 * sums.eps * terms.nan_to_num(0, 0, 0) + step * (terms != 0)
    allowed = TOLERANCES[dtype] * norms(exact) + norms(direct)
    return float((norms(error) / allowed).nan_to_num(0, math.inf).max())


def with_gradients(output, leaves, grad_output):
    if grad_output is None:
        return [output.detach()]
    return output.detach(), *torch.autograd.grad(output, leaves[:2], grad_output.to(output))


def on_the_cpu(dtype, reference, tensors, grad_output):
    leaves = [each.detach().to("cpu", dtype).requires_grad_() for each in tensors]
    return with_gradients(reference(*leaves), leaves, grad_output)


def excesses(
    input,
    weight,
    grad_output,
    bias=None,
    *,
    algorithm,
    call=convolve,
    reference=stock,
    backward=True,
    signs=True,
    **options,
):
    """For the output and both gradients. `grad_output` may be a function of the output's sizes."""
    tensors = [each.detach().requires_grad_() for each in (input, weight, bias) if each is not None]
    output = call(*tensors, algorithm=algorithm, **options)
    if callable(grad_output):
        grad_output = grad_output(output.shape).to(output)
    grad_output = grad_output if backward else None
    results = with_gradients(output, tensors, grad_output)
    reference = partial(reference, **options)
    exact = on_the_cpu(torch.float64, reference, tensors, grad_output)
    magnitudes = map(abs, tensors), abs(grad_output) if backward else None
    terms = [each.double() for each in on_the_cpu(torch.float32, reference, *magnitudes)]

    found = {}
    for name, norms, source, *rest in zip(
        ("output", "grad_input", "grad_weight"),
        (block_norms, block_norms, filter_norms),
        (input if bias is None else None, grad_output, None),
        results,
        exact,
        terms,
        strict=False,
    ):
        found[name] = excess(*rest, norms)
        if signs and source is not None and has_one_sign(source) and has_one_sign(weight):
            found[f"each {name}"] = excess(*rest, torch.abs)
    return found


def assert_promises(*operands, **options):
    found = excesses(*operands, **options)
    assert max(found.values()) <= 1, found


def _grid(shape):
    """A position from 0 to 1 along each spatial axis."""
    axes = (torch.arange(size, dtype=torch.float64) / size for size in shape[2:])
    return torch.meshgrid(*axes, indexing="ij")


def _each_plane(shape):
    return torch.rand(*shape[:2], *[1] * (len(shape) - 2), dtype=torch.float64)


def _noise(shape):
    return torch.randn(shape, dtype=torch.float64)


def _near(shape, radius):
    return sum((axis - _each_plane(shape)).square() for axis in _grid(shape)) < radius**2


def _spike(shape):
    places = torch.randint(math.prod(shape[2:]), shape[:2])
    return F.one_hot(places, math.prod(shape[2:])).view(shape).double()


def _tone(shape):
    turns = (
        axis * size * _each_plane(shape) ** 3 / 2
        for axis, size in zip(_grid(shape), shape[2:], strict=True)
    )
    return torch.cos(2 * math.pi * (sum(turns) + _each_plane(shape)))


def _bell(shape):
    return torch.exp(-18 * sum((axis - 0.5).square() for axis in _grid(shape))).expand(shape)


def _poisoned(shape, value):
    values = _noise(shape)
    values.view(-1)[torch.randint(values.numel(), (2,))] = value
    return values


def _floor(shape):
    """Noise of a level for each plane, so that some lie just above what the check lets pass."""
    return _noise(shape) * 10 ** (-4 * _each_plane(shape))


SIGNALS = {
    "gaussian": _noise,
    "relu": lambda shape: _noise(shape).relu(),
    "uniform": lambda shape: torch.rand(shape, dtype=torch.float64),
    "spike": lambda shape: 30.7 * _spike(shape) + _floor(shape),
    "stars": lambda shape: 900 * _spike(shape) + _floor(shape).abs(),
    "burst": lambda shape: _near(shape, 0.07) * _noise(shape) + _floor(shape),
    "blob": lambda shape: _near(shape, 0.15) * 3.3 + _floor(shape).abs(),
    "disc": lambda shape: _near(shape, 0.3) * 0.7,
    "ramp": lambda shape: _noise(shape) * 10 ** (3 - 7 * _grid(shape)[-1]),
    "tone": lambda shape: _tone(shape) + _floor(shape),
    "offset": lambda shape: 1.1 + _floor(shape),
    "alike": lambda shape: (_tone(shape) + _floor(shape))[:1, :1].expand(shape),
    "balanced": lambda shape: (lambda c: c - c.mean(0))(_each_plane(shape)) + _floor(shape) / 30,
    "fill": lambda shape: _noise(shape).masked_fill(_grid(shape)[-1] > 0.7, -300),
    "quiet planes": lambda shape: _noise(shape) * 2 ** (6 - 26 * _each_plane(shape)),
    "zeros": torch.zeros,
    "nan": lambda shape: _poisoned(shape, math.nan),
    "infinity": lambda shape: _poisoned(shape, math.inf),
}

_SHAPES = {
    "gaussian": _noise,
    "positive": lambda shape: torch.rand(shape, dtype=torch.float64),
    "box": lambda shape: torch.ones(shape) * 0.9,
    "bell": _bell,
    "delta": lambda shape: _spike(shape) + 1e-3 * _noise(shape),
    "edge": lambda shape: _bell(shape) * (_grid(shape)[-1] - 0.5 + 0.5 / shape[-1]),
    "zero mean": lambda shape: (lambda w: w - w.flatten(1).mean(1).view(-1, *[1] * (w.dim() - 1)))(
        _bell(shape) * _each_plane(shape)
    ),
    "tone": _tone,
    "masked": lambda shape: _noise(shape).masked_fill(_grid(shape)[0] > 0.5, 0),
}

# With an L1 norm that is under 1, so that fp16 holds the results.
FILTERS = {
    name: lambda shape, make=make: (lambda w: 0.9 * w / (w.abs().flatten(1).sum(1).max() + 1e-9))(
        make(shape).double()
    )
    for name, make in _SHAPES.items()
} | {"integers": lambda shape: torch.randint(-1, 2, shape) * torch.randint(1, 3, shape)}
