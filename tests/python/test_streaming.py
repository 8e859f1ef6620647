import copy
import math
import pickle
import random

import pytest
import torch

import halfwave
from benchmark.meters import Meter
from halfwave.nn import StreamingConv1d
from promise_support import FILTERS, SIGNALS, block_norms, excess
from sequence_support import bits, by_definition, by_torch, in_float64, operands, streamed
from support import LIMITS, relative_error


def assert_streams(tensors, sizes):
    output = streamed(StreamingConv1d(tensors["kernel"]), tensors["input"], sizes)
    assert output.dtype == tensors["input"].dtype
    assert relative_error(output, by_definition(**in_float64(tensors))) < LIMITS[output.dtype]


@pytest.mark.parametrize("sizes", [1, 37, 64, 2000, [0, 63, 1, 0, 129, 1000, 65, 742]])
def test_any_chunks_give_the_one_shot_result(device, sizes):
    assert_streams(operands((2, 3, 2000), 500, (), device=device), sizes)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("per_item", [False, True])
def test_every_dtype(device, dtype, per_item):
    assert_streams(
        operands((2, 3, 700), 200, (), per_item=per_item, dtype=dtype, device=device), 150
    )


@pytest.mark.parametrize("taps", [1, 2, 16, 17, 18, 33, 20000])
def test_any_number_of_taps(device, taps):
    assert_streams(operands((2, 2, 900), taps, (), dtype=torch.float64, device=device), [77, 823])


def by_one_transform(signal, kernel):
    size = signal.shape[-1] + kernel.shape[-1]
    spectra = (torch.fft.rfft(each.cpu().double(), size) for each in (signal, kernel))
    return torch.fft.irfft(math.prod(spectra), size)[..., : signal.shape[-1]]


def test_chunks_larger_than_the_workspace(device):
    signal, kernel = operands((4, 8, 12000), 16000, (), device=device).values()
    limit = halfwave.set_workspace_limit(1 << 20)
    try:
        output = streamed(StreamingConv1d(kernel), signal, [6000, 1, 999, 5000])
    finally:
        halfwave.set_workspace_limit(limit)
    assert relative_error(output, by_one_transform(signal, kernel)) < 2e-6


@pytest.mark.parametrize(
    "sizes", [400_000, 10_000, [390_000, *[100] * 100]], ids=["one", "forty", "prompt"]
)
def test_400000_samples_and_taps(device, sizes):
    signal, kernel = operands((1, 2, 400_000), 400_000, (), device=device).values()
    output = streamed(StreamingConv1d(kernel), signal, sizes)
    assert relative_error(output, by_one_transform(signal, kernel)) < 2e-6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("taps", [3000, 40000])
def test_a_long_stream_in_chunks_of_every_size(device, dtype, taps):
    draw = random.Random(taps)
    sizes = [int(2 ** draw.uniform(0, 15)) for _ in range(70)]
    signal, kernel = operands((2, 2, sum(sizes)), taps, (), dtype=dtype, device=device).values()
    spectra = (torch.fft.rfft(each.double(), 1 << 19) for each in (signal, kernel))
    exact = torch.fft.irfft(math.prod(spectra))[..., : sum(sizes)].cpu()
    output = streamed(StreamingConv1d(kernel), signal, sizes).cpu()
    assert (block_norms(output - exact) < LIMITS[dtype] * block_norms(exact)).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("kind", SIGNALS)
def test_a_stream_keeps_the_promises(device, dtype, kind):
    draw = random.Random(f"{kind} {dtype}")
    signal = SIGNALS[kind]((1, 2, 2400)).to(dtype)
    for make in draw.sample([*FILTERS.values()], 2):
        kernel = make((2, 1, 700))[:, 0].to(dtype)
        output = streamed(
            StreamingConv1d(kernel.to(device)), signal.to(device), draw.choice([5, 100])
        )
        exact, terms = (
            by_torch(each(signal.double()), each(kernel.double())) for each in (torch.clone, abs)
        )
        assert excess(output, exact, terms, block_norms) <= 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("taps", [17, 5000])
def test_huge_samples_do_not_overflow_on_the_way(device, dtype, taps):
    signal, kernel = torch.full((1, 1, 6000), 3e37), torch.full((1, taps), 1 / taps)
    output = streamed(StreamingConv1d(kernel.to(device)), signal.to(device, dtype), 700)
    assert relative_error(output[..., taps:], signal[..., taps:].to(dtype)) < LIMITS[dtype]


@pytest.mark.parametrize("per_item", [False, True])
def test_select_reorders_and_repeats_the_items(device, per_item):
    signal, kernel = operands((3, 2, 1000), 800, (), per_item=per_item, device=device).values()
    stream, beams = StreamingConv1d(kernel), [2, 0, 2, 1]
    streamed(stream, signal[..., :700], 50)
    stream.select(torch.tensor(beams, device=device))
    rest = torch.randn(4, 2, 300, device=device)
    whole = torch.cat([signal[beams, :, :700], rest], -1)
    exact = by_definition(whole.double(), (kernel[beams] if per_item else kernel).double())
    assert relative_error(streamed(stream, rest, 1), exact[..., 700:]) < 2e-6


def test_a_wrong_selection_is_refused_and_the_stream_goes_on():
    signal, kernel = operands((2, 3, 100), 30, ()).values()
    stream = StreamingConv1d(kernel)
    with pytest.raises(RuntimeError, match="before its first chunk"):
        stream.select([0])
    stream(signal[..., :50])
    with pytest.raises(IndexError, match="from 0 to 1"):
        stream.select([0, 2])
    with pytest.raises(RuntimeError, match="integers"):
        stream.select([0.5])
    assert relative_error(stream(signal[..., 50:]), by_definition(signal, kernel)[..., 50:]) < 2e-6


def test_groups_of_channels_share_a_kernel(device):
    tensors = operands((2, 6, 900), 600, (), device=device)
    assert_streams(tensors | {"kernel": tensors["kernel"][None, :2]}, 70)


def test_loading_a_kernel_begins_a_new_stream(device):
    signal, kernel = operands((2, 3, 100), 30, (), device=device).values()
    model = torch.nn.Sequential(StreamingConv1d(torch.randn_like(kernel)))
    model(signal)
    model.load_state_dict({"0.kernel": kernel})
    assert relative_error(model(signal), by_definition(signal.double(), kernel.double())) < 2e-6


def test_a_stream_may_leave_inference_mode(device):
    signal, kernel = operands((2, 3, 100), 30, (), device=device).values()
    stream = StreamingConv1d(kernel)
    with torch.inference_mode():
        stream(signal[..., :50])
    exact = by_definition(signal.double(), kernel.double())
    assert relative_error(stream(signal[..., 50:]), exact[..., 50:]) < 2e-6


def test_the_bound_takes_memory_in_proportion_to_the_signal():
    signal, kernel = operands((1, 2, 480000), 48000, ()).values()
    (bound,), peak = Meter().peak(lambda: [StreamingConv1d(kernel).error_bound(signal).output])
    assert bound.isfinite().all()
    assert peak < 50 * signal.nbytes


def test_reset_begins_anew_with_the_kernel_as_it_is_then(device):
    signal, kernel = operands((2, 3, 300), 100, (), device=device).values()
    stream = StreamingConv1d(torch.nn.Parameter(kernel))
    first = streamed(stream, signal, 70)
    stream.reset()
    assert torch.equal(stream(signal[..., :70]), first[..., :70])
    kernel *= 2
    assert torch.equal(streamed(stream, signal[..., 70:], 70), first[..., 70:])
    stream.reset()
    assert relative_error(stream(signal[:1]), 2 * first[:1]) < 2e-6


def test_the_state_does_not_grow_and_holds_no_chunk():
    stream = StreamingConv1d(torch.randn(2, 500))
    sizes = []
    for length in [64, 64000, *[640] * 20]:
        stream(torch.randn(1, 2, length))
        sizes.append(sum(tensor.untyped_storage().nbytes() for tensor in stream._state))
    assert set(sizes) == {sizes[0]}


def test_the_caller_may_reuse_its_chunk():
    signal, kernel = operands((1, 2, 100), 30, ()).values()
    stream, chunk = StreamingConv1d(kernel), torch.empty(1, 2, 5)
    outputs = [stream(chunk.copy_(each)) for each in signal.split(5, -1)]
    assert relative_error(torch.cat(outputs, -1), by_definition(signal, kernel)) < 2e-6


def test_a_nan_spares_the_past_and_the_neighbours_and_passes(device):
    signal, kernel = operands((2, 2, 1000), 100, (), device=device).values()
    clean = streamed(StreamingConv1d(kernel), signal, 200)
    signal[0, 0, 300] = torch.nan
    spoilt = streamed(StreamingConv1d(kernel), signal, 200)
    assert spoilt[0, 0, 300:400].isnan().all()
    spoilt[0, 0, 300:400] = clean[0, 0, 300:400]
    assert torch.equal(bits(spoilt), bits(clean))


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (torch.ones(1, 3, 4), "began with batch size 2, but the chunk has 1"),
        (torch.ones(2, 4, 4), "began with channel count 3"),
        (torch.ones(2, 3, 4).bfloat16(), "began with dtype Float"),
        (torch.ones(2, 3, 4, device="meta"), "began with device cpu"),
        (torch.ones(3, 4), r"\[batch, channels, length\]"),
        (torch.ones(2, 3, 4, requires_grad=True), "no gradients"),
    ],
)
def test_a_wrong_chunk_is_refused_and_the_stream_goes_on(chunk, message):
    signal, kernel = operands((2, 3, 100), 30, ()).values()
    stream = StreamingConv1d(kernel)
    start = stream(signal[..., :32])
    with pytest.raises(RuntimeError, match=message):
        stream(chunk)
    output = torch.cat([start, stream(signal[..., 32:])], -1)
    assert relative_error(output, by_definition(signal, kernel)) < 2e-6


@pytest.mark.parametrize("kernel", [torch.ones(5), torch.ones(2, 0), torch.ones(2, 5).int()])
def test_a_wrong_kernel_is_refused_at_once(kernel):
    with pytest.raises(RuntimeError, match="kernel must be"):
        StreamingConv1d(kernel)


def test_it_moves_and_copies_like_any_module(device):
    signal, kernel = operands((2, 3, 100), 30, (), dtype=torch.float64).values()
    stream = StreamingConv1d(kernel.float()).to(device, torch.float64)
    assert list(stream.state_dict()) == ["kernel"]
    first, second = signal.to(device).split(50, -1)
    stream(first)
    copies = copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))
    expected = stream(second)
    assert relative_error(expected, by_definition(signal, kernel)[..., 50:]) < 1e-13
    assert all(torch.equal(each(second), expected) for each in copies)


def test_two_streams_may_go_on_from_one_state(device):
    signal, kernel = operands((2, 3, 100), 30, (), device=device).values()
    stream = StreamingConv1d(kernel)
    stream(signal[..., :50])
    other, outputs = copy.copy(stream), []
    for token in signal[..., 50:].split(1, -1):
        outputs.append(stream(token))
        other(-token)
    exact = by_definition(signal.double(), kernel.double())
    assert relative_error(torch.cat(outputs, -1), exact[..., 50:]) < 2e-6


def test_autocast_layout_and_an_empty_batch(device):
    signal, kernel = operands((2, 3, 100), 30, (), device=device).values()
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        output = StreamingConv1d(kernel)(signal.mT.contiguous().mT)
    assert torch.equal(output, StreamingConv1d(kernel)(signal.bfloat16()))
    assert output.mT.is_contiguous()
    assert StreamingConv1d(kernel)(signal[:0]).shape == (0, 3, 100)


def test_a_compiled_model_streams():
    signal, kernel = operands((2, 3, 100), 30, ()).values()
    model = torch.nn.Sequential(StreamingConv1d(kernel), torch.nn.Tanh())
    output = streamed(torch.compile(model, backend="eager"), signal, 7)
    assert relative_error(output, by_definition(signal, kernel).tanh()) < 2e-6
