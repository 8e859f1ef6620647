"""How many kernels are compiled, and when. Most of it is rehearsed, with no GPU."""

import os
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import halfwave
from halfwave._library import ops
from halfwave.precompile import main, rehearsal
from support import OURS, relative_error, run_python

pytestmark = pytest.mark.skipif(not ops._has_gpu_engines(), reason="needs a build with CUDA")


def leaf(*sizes, dtype=torch.bfloat16):
    return torch.empty(sizes, device="meta", dtype=dtype, requires_grad=True)


def conv_step(batch, channels, sizes, taps, *, dense=False, dtype=torch.bfloat16, **settings):
    x = leaf(batch, channels, *sizes, dtype=dtype)
    weight = leaf(channels, channels if dense else 1, *[taps] * len(sizes), dtype=dtype)
    groups = 1 if dense else channels
    y = OURS[len(sizes)](
        x, weight, leaf(channels, dtype=dtype), padding="same", groups=groups, **settings
    )
    y.backward(torch.empty_like(y))


def causal_step(batch, length, taps):
    y = halfwave.long_conv(leaf(batch, 768, length), leaf(768, taps, dtype=torch.float32))
    y.backward(torch.empty_like(y))


def fourier_step(sizes):
    y = halfwave.spectral_conv(leaf(8, 32, *sizes), leaf(32, 32, 24, 12, dtype=torch.cfloat))
    y.backward(torch.empty_like(y))


def sides(least, most):
    return random.randint(least, most), random.randint(least, most)


# A step, and the most kernels that 400 of them may need. Each is of both passes and their checks.
VARYING = {
    "batch, 7x7": (lambda: conv_step(random.randint(1, 256), 96, (56, 56), 7), 15),
    "batch, 31x31": (lambda: conv_step(random.randint(1, 256), 128, (56, 56), 31), 20),
    "batch, dense": (lambda: conv_step(random.randint(1, 256), 128, (32, 32), 9, dense=True), 50),
    "batch, causal": (lambda: causal_step(random.randint(1, 64), 4096, 4096), 15),
    "length, 31 taps": (lambda: conv_step(8, 256, (random.randint(100, 4000),), 31), 30),
    "length, causal": (lambda: causal_step(8, random.randint(200, 16384), 128), 90),
    "image, 7x7": (lambda: conv_step(16, 96, sides(32, 320), 7), 45),
    "image, 31x31": (lambda: conv_step(16, 128, sides(32, 320), 31), 140),
    "image, dense": (lambda: conv_step(16, 64, sides(32, 160), 9, dense=True), 130),
    "image, 129x129": (lambda: conv_step(4, 3, sides(500, 2000), 129, dtype=torch.float32), 200),
    "image, Fourier": (lambda: fourier_step(sides(64, 400)), 10),
}


@pytest.mark.parametrize("name", VARYING)
def test_sizes_that_change_on_every_step_share_kernels(name):
    step, most = VARYING[name]
    random.seed(0)
    with rehearsal("h200", compiles=False) as kernels:
        for _ in range(400):
            step()
    assert 3 <= len(kernels) <= most


def test_sizes_that_stay_get_their_own_tiles():
    x, weight = leaf(4, 3, 901, 1203), leaf(3, 1, 129, 129)

    def seconds(**options):
        return halfwave.explain(x, weight, padding=64, groups=3, **options).output.seconds["staged"]

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True):
        assert seconds() == seconds(algorithm="staged")
    assert seconds() / 2 < seconds(algorithm="staged") < seconds()


def test_a_launch_follows_the_tiles_when_the_flag_changes_them():
    with rehearsal("h200", compiles=False) as kernels:
        for fixed in (False, True):
            with torch.backends.cudnn.flags(enabled=True, benchmark=fixed):
                conv_step(16, 128, (100, 167), 31, algorithm="fused")
    assert kernels.count("halfwave_plane_forward") == 2


@pytest.mark.gpu
@pytest.mark.parametrize(("groups", "taps"), [(16, 7), (16, 31), (16, 91), (1, 13)])
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_shared_tiles_and_a_sizes_own_match_float64_in_turn(groups, taps, algorithm):
    stock = torch.nn.Conv2d(16, 16, taps, padding=taps // 2, groups=groups).cuda()
    input, grad_output = torch.randn(2, 2, 16, 201, 167, device="cuda")

    def results(convolve, dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in (input, *stock.parameters())]
        output = convolve(*leaves, padding=taps // 2, groups=groups)
        return output, *torch.autograd.grad(output, leaves, grad_output.to(dtype))

    exact = results(F.conv2d, torch.float64)
    frozen = halfwave.convert(stock, algorithm=algorithm, layers="all").eval()
    halfwave.freeze(frozen)
    for fixed in (False, True, False):
        with torch.backends.cudnn.flags(
            enabled=True, benchmark=fixed, deterministic=True, allow_tf32=False
        ):
            ours = results(partial(halfwave.conv2d, algorithm=algorithm), torch.float32)
            for result, reference in zip(ours, exact, strict=True):
                assert relative_error(result, reference) < 5e-6
            with torch.no_grad():
                assert relative_error(frozen(input), exact[0]) < 5e-6


@pytest.mark.parametrize("card", ops._card_names())
def test_every_card_gets_our_kernels(card):
    with rehearsal(card, compiles=False) as kernels:
        conv_step(64, 128, (56, 56), 31)
        causal_step(8, 16384, 16384)
        fourier_step((128, 128))
    assert {"halfwave_causal_head", "halfwave_modes_analysis"} <= set(kernels)
    assert {"halfwave_plane_forward", "halfwave_pass_filter"} & set(kernels)


def test_a_rehearsal_ends_on_an_error():
    with pytest.raises(RuntimeError), rehearsal("a100", compiles=True):
        halfwave.conv2d(leaf(1, 2, 3, 3), leaf(1, 5, 3, 3))
    assert leaf(4).data_ptr() == 0
    with pytest.raises(ValueError, match=r"no card 'a9'.*h200"), rehearsal("a9", compiles=False):
        pass


def layer(device="cpu"):
    model = halfwave.convert(torch.nn.Conv2d(96, 96, 7, padding=3, groups=96, device=device))
    return model, torch.randn(32, 96, 28, 28, device=device, requires_grad=True)


def two_steps():
    model, images = layer()
    yield model, images
    yield model, images.contiguous(memory_format=torch.channels_last)


class Branching(torch.nn.Module):
    def forward(self, layer, x):
        return layer(x) if x.abs().sum() > 0 else x


def branching():
    return Branching(), *layer()


def unconverted():
    return torch.nn.Conv2d(2, 2, 3), torch.randn(1, 2, 9, 9)


def stream():
    return halfwave.nn.StreamingConv1d(torch.randn(4, 600)), torch.randn(1, 4, 2000)


def misaligned():
    model, images = layer()
    return model.bfloat16(), images.bfloat16().flatten().repeat(2)[1 : 1 + images.numel()].view_as(
        images
    )


def only_a_model():
    return layer()[0]


@pytest.fixture
def precompile(tmp_path, monkeypatch):
    """Gives the folder's files, each with the time at which it was written."""
    monkeypatch.setenv("HALFWAVE_CACHE_DIR", "")  # So that it is restored.

    def run(function, *options, card="a100"):
        folder = tmp_path / "kernels"
        main([f"{__name__}:{function}", "--card", card, "--out", str(folder), *options])
        return {each.name: each.stat().st_mtime_ns for each in folder.iterdir()}

    return run


def test_precompile_adds_only_what_the_folder_lacks(precompile, capsys):
    forward = precompile("layer", "--autocast", "bf16", "--no-grad")
    assert len(forward) == 1
    assert capsys.readouterr().out.endswith("kernels: 1\n")
    both = precompile("layer", "--autocast", "bf16")
    assert forward.items() < both.items()
    assert precompile("branching", "--autocast", "bf16", "--with-values") == both
    shifted = precompile("misaligned", "--no-grad")
    assert both.items() < shifted.items()
    layouts = precompile("two_steps", "--autocast", "bf16")
    assert shifted.items() < layouts.items()
    assert (
        len(precompile("layer", "--autocast", "bf16", "--no-grad", card="l4")) == len(layouts) + 1
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("branching", "Add --with-values"),
        ("unconverted", "It is not converted"),
        ("stream", "nothing to compile"),
        ("only_a_model", "(model, input, ...), but one is a Conv2d"),
        ("missing", "no attribute 'missing'"),
        ("VARYING", "is not a function"),
    ],
)
def test_precompile_names_what_is_wrong(precompile, function, cause, capsys):
    with pytest.raises(SystemExit) as caught:
        precompile(function)
    assert cause in str(caught.value) + capsys.readouterr().err


ON_GPU = """
import hashlib, torch, halfwave, test_compiling
torch.manual_seed(0)
model, images = test_compiling.layer("cuda")
dense = halfwave.convert(torch.nn.Conv2d(32, 32, 13, padding=6).cuda(), algorithm="fft")
halfwave.freeze(dense.eval())
for _ in range(2):
    with torch.autocast("cuda", torch.bfloat16):
        y = model(images)
        results = [y, *torch.autograd.grad(y, [images, *model.parameters()], y.detach().clone())]
        if WIDELY:
            results += [dense(images[:, :32]), halfwave.long_conv(y.flatten(2), y[0].flatten(1))]
    values = torch.cat([each.detach().float().flatten() for each in results])
    print(hashlib.md5(values.cpu().numpy()).hexdigest())
"""


def digests(folder, *, widely):
    finished = run_python("-c", f"WIDELY = {widely}" + ON_GPU, HALFWAVE_CACHE_DIR=str(folder))
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


@pytest.mark.gpu
def test_a_cold_cache_gives_a_warm_ones_bits(tmp_path):
    cold, warm = (digests(tmp_path, widely=True) for _ in range(2))
    assert len(cold) == 2
    assert len({*cold, *warm}) == 1


@pytest.mark.gpu
def test_a_precompiled_model_compiles_nothing(precompile, tmp_path):
    name = torch.cuda.get_device_name().lower().replace(" ", "")
    cards = [each for each in ops._card_names() if each in name]
    if not cards:
        pytest.skip("this card has no name for precompile")
    for card in cards:
        ahead = precompile("layer", "--autocast", "bf16", card=card)
    digests(tmp_path / "kernels", widely=False)
    assert set(os.listdir(tmp_path / "kernels")) == set(ahead)


def test_a_line_takes_a_channels_last_weight():
    with rehearsal("h200", compiles=False) as kernels:
        y = halfwave.conv1d(leaf(64, 256, 1024), leaf(256, 31, 1).mT, padding=15, groups=256)
        y.backward(torch.empty_like(y))
    assert "halfwave_toeplitz" in kernels


@pytest.mark.parametrize("groups", [1, 2])
def test_a_dense_line_takes_a_weight_whose_channels_are_neighbours(groups):
    input = torch.empty(4, 16, 700, device="meta", dtype=torch.bfloat16)
    weight = input.new_empty(16, 71, 16 // groups).mT
    with rehearsal("h200", compiles=False):
        output = halfwave.conv1d(input, weight, groups=groups, algorithm="staged")
    assert output.mT.is_contiguous()
