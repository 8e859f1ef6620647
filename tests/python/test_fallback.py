"""A kernel that cannot be compiled or loaded.

A library loaded first stands in for part of NVRTC. torch looks its own up by handle, and so is not
affected.
"""

import subprocess

import pytest

from support import run_python

pytestmark = pytest.mark.gpu

FAULTS = {
    "compiling": ("int nvrtcCompileProgram() { return 6; }", "NVRTC_ERROR_COMPILATION"),
    "loading": ("int nvrtcGetCUBIN() { return 0; }", "could not load a kernel"),
    "unknown card": (
        "int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }\n"
        "int nvrtcGetSupportedArchs(int* known) { *known = 50; return 0; }",
        "knows no architecture that runs on sm_",
    ),
}

SCRIPT = """
import sys, warnings, pytest, torch, halfwave
from functools import partial
from support import assert_matches_float64, leaves, relative_error

cause = sys.argv[1]
torch.manual_seed(0)
on_gpu = partial(leaves, device="cuda", dtype=torch.bfloat16)
planes = on_gpu((16, 32, 28, 28), (32, 1, 27, 27))
same = {"padding": 13, "groups": 32}

def check(function, tensors, limit=6e-3):
    exact = [each.detach().cpu().double().requires_grad_() for each in tensors]
    results = [
        (output := function(*given), *torch.autograd.grad(output.abs().square().sum(), given))
        for given in (tensors, exact)
    ]
    assert all(relative_error(*pair) < limit for pair in zip(*results))

with warnings.catch_warnings():
    warnings.filterwarnings("error", "Falling back", RuntimeWarning)
    with pytest.raises(RuntimeWarning, match=cause):
        halfwave.conv2d(*planes, **same)
    with pytest.raises(RuntimeError, match=cause):
        halfwave.conv2d(*planes, **same, algorithm="fused")
    with pytest.raises(RuntimeError, match=cause):
        halfwave.long_conv(*on_gpu((2, 4, 300), (4, 300)), algorithm="fused")

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert halfwave.explain(*planes, **same).engine in ("fused", "toeplitz")
    for settings in {}, {"algorithm": "fft"}, {"precision": "fp16"}:
        assert_matches_float64(planes, settings, 4e-3, **same)
        assert halfwave.explain(*planes, **same, **settings).engine not in ("fused", "toeplitz")
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        assert_matches_float64(on_gpu((16, 32, 500), (32, 1, 99)), {}, 4e-3, groups=32)
    assert_matches_float64(on_gpu((4, 16, 20, 20), (16, 16, 13, 13)), {"algorithm": "fft"}, 4e-3)
    check(halfwave.long_conv, on_gpu((2, 4, 300), (4, 300)))
    check(partial(halfwave.long_conv, mode="strict"), on_gpu((2, 4, 600), (4, 600)))
    singles = partial(on_gpu, dtype=torch.float32)
    check(halfwave.filter_bank, singles((3, 2000), (4, 33)), 2e-6)
    check(partial(halfwave.fft.fft, precision="fp16"), singles((3, 960)), 2e-3)
    values = torch.randn(100, device="cuda")
    assert torch.equal(halfwave.round_to(values, "bf16"), values.bfloat16().float())
messages = [str(each.message) for each in caught if each.category is RuntimeWarning]
assert len(messages) == 1 and cause in messages[0], messages
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_the_next_engine_runs_with_one_warning_unless_one_was_named(fault, tmp_path):
    source, cause = FAULTS[fault]
    library = tmp_path / "fault.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)
    variables = {"LD_PRELOAD": str(library), "HALFWAVE_CACHE_DIR": str(tmp_path / "cache")}
    process = run_python("-c", SCRIPT, cause, **variables)
    assert process.returncode == 0, process.stderr
