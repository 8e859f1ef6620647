"""Many callers at once, a kernel cache in any state, and a GPU that runs out of memory."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import halfwave
from support import LIMITS, assert_matches_float64, convolve, leaves, run_python

# A function, and the sizes of its operands.
CALLS = {
    "planes": (partial(halfwave.conv2d, groups=4, algorithm="fused"), (3, 4, 16, 16), (4, 1, 7, 7)),
    "lines": (partial(halfwave.conv1d, groups=4, algorithm="fused"), (3, 4, 500), (4, 1, 99)),
    "dense": (partial(halfwave.conv2d, algorithm="staged"), (3, 4, 16, 16), (6, 4, 7, 7)),
    "vendor": (partial(halfwave.conv2d, algorithm="vendor"), (3, 4, 16, 16), (6, 4, 7, 7)),
    "simulated": (partial(halfwave.conv1d, precision="e4m3"), (3, 4, 200), (6, 4, 9)),
    "long_conv": (
        partial(halfwave.long_conv, mode="strict", algorithm="fft"),
        (3, 4, 600),
        (4, 600),
    ),
    "filter_bank": (partial(halfwave.filter_bank, power=True), (3, 2000), (4, 33)),
    "fft": (lambda input: halfwave.fft.fft(input, precision="fp16").imag, (3, 960)),
}


def results(function, operands):
    output = function(*operands)
    return output.detach(), *torch.autograd.grad(output.square().sum(), operands)


@pytest.mark.parametrize("name", CALLS)
def test_sixteen_threads_get_the_results_of_one(device, name):
    function, *sizes = CALLS[name]
    tasks = [leaves(*sizes, device=device, dtype=torch.float32) for _ in range(16)]
    start = threading.Barrier(16)

    def work(operands):
        stream = torch.cuda.Stream() if device == "cuda" else None
        with stream or nullcontext():
            if stream:
                stream.wait_stream(torch.cuda.default_stream())
            start.wait()
            return [[each.cpu() for each in results(function, operands)] for _ in range(4)]

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(work, tasks))
    for operands, repeats in zip(tasks, together, strict=True):
        alone = [each.cpu() for each in results(function, operands)]
        assert all(all(map(torch.equal, found, alone)) for found in repeats)


@pytest.mark.parametrize("algorithm", ["staged", "vendor"])
def test_sixteen_threads_share_a_frozen_layer(device, algorithm):
    layer = halfwave.nn.Conv2d(4, 6, 7, algorithm=algorithm, device=device).requires_grad_(False)
    inputs = [torch.randn(3, 4, 16, 14 + i % 3, device=device) for i in range(64)]
    expected = list(map(layer, inputs))
    with ThreadPoolExecutor(16) as pool:
        assert all(map(torch.equal, pool.map(halfwave.freeze(layer), inputs), expected))


# Each is a view of one number, so a call that began to allocate would fail in another way.
@pytest.mark.parametrize("algorithm", ["fused", "staged", "vendor", "simulated", "fft"])
@pytest.mark.parametrize(
    ("sizes", "padding"), [((1 << 40,), 0), ((1 << 30, 1 << 30), 0), ((4, 4, 4), 2**31 - 1)]
)
def test_a_size_beyond_the_indices_is_refused_before_allocating(device, sizes, padding, algorithm):
    one = torch.ones(1, device=device)
    input, weight = one.expand(1, 1, *sizes), one.expand(1, 1, *[3] * len(sizes))
    with pytest.raises(RuntimeError, match=r"up to 2\^|points that a transform can have"):
        convolve(input, weight, padding=padding, algorithm=algorithm)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_graph_replays_every_kind_of_call(name):
    function, *sizes = CALLS[name]
    operands = leaves(*sizes, device="cuda", dtype=torch.float32)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results(function, operands)
    with torch.cuda.graph(graph, stream=stream):
        captured = results(function, operands)
    for operand in operands:
        operand.detach().normal_()
    graph.replay()
    assert all(map(torch.equal, captured, results(function, operands)))


PRELUDE = """
import torch, halfwave, support
torch.manual_seed(0)

def check(algorithm, groups):
    sizes = (3, 4, 16, 16), (4, 4 // groups, 7, 7)
    tensors = support.leaves(*sizes, device="cuda", dtype=torch.float32)
    support.assert_matches_float64(tensors, {"algorithm": algorithm}, 2e-6, groups=groups)
"""


def succeeds(script, **variables):
    process = run_python("-c", PRELUDE + script, **variables)
    assert process.returncode == 0, process.stderr


def test_a_workspace_beyond_the_memory_is_refused_before_allocating(device):
    one = torch.ones(1, device=device)
    input, weight = one.expand(1, 1 << 14, 1 << 28), one.expand(2, 1 << 14, 3)
    with pytest.raises(RuntimeError, match="needs a workspace of"):
        convolve(input, weight, algorithm="vendor")


@pytest.mark.parametrize("algorithm", ["direct", "auto"])
def test_a_wide_depthwise_filter_in_fp16_does_not_hang_the_cpu(algorithm):
    tensors = leaves((2, 2, 30), (2, 1, 15), (2,), dtype=torch.float16)
    assert_matches_float64(tensors, {"algorithm": algorithm}, LIMITS[torch.float16], groups=2)


@pytest.mark.gpu
def test_processes_share_a_cache_that_is_cold_then_corrupt_or_cannot_be_written(tmp_path):
    def run(folder):
        # On a busy machine autograd's thread can ask for the GIL as Python ends, which aborts.
        script = "torch.autograd.set_multithreading_enabled(False); check('fused', 4)"
        succeeds(script, HALFWAVE_CACHE_DIR=str(folder))

    cache, obstacle = tmp_path / "cache", tmp_path / "a file"
    obstacle.touch()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, [cache, cache, obstacle / "cache"]))
    whole = {file: file.read_bytes() for file in cache.iterdir()}
    assert {file.suffix for file in whole} == {".cubin"}
    for file, content in whole.items():
        file.write_bytes(content[:1000] + content[:999:-1])
    run(cache)
    assert {file: file.read_bytes() for file in cache.iterdir()} == whole


# The allowance grows until the call succeeds, so that each of its allocations gets to fail.
RUNNING_OUT = """
torch.autograd.set_multithreading_enabled(False)  # Its thread frees tensors a moment too late.
total = torch.cuda.get_device_properties(0).total_memory
sizes = (64, 4, 256, 256), (4, 4 // {groups}, 7, 7)
input, weight = support.leaves(*sizes, device="cuda", dtype=torch.float32)

def step():
    output = halfwave.conv2d(input, weight, groups={groups}, algorithm="{algorithm}")
    return torch.autograd.grad(output, (input, weight), output.detach())

expected = [each.cpu() for each in step()]
check("{algorithm}", {groups})
torch.cuda.empty_cache()
held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
for failures in range(200):
    torch.cuda.set_per_process_memory_fraction((reserved + (failures + 1) * 2**24) / total)
    try:
        found = [each.cpu() for each in step()]
        break
    except torch.OutOfMemoryError:
        pass
    assert torch.cuda.memory_allocated() == held
    check("{algorithm}", {groups})
assert failures > 0 and all(map(torch.equal, found, expected))
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("algorithm", "groups"), [("fused", 4), ("staged", 1), ("vendor", 1)])
def test_the_next_call_works_after_the_gpu_runs_out_of_memory(algorithm, groups):
    succeeds(RUNNING_OUT.format(algorithm=algorithm, groups=groups))
