"""A converted model among PyTorch's tools."""

import copy
import io
import pickle
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import halfwave
from support import ROOT, relative_error, run_python

TORCHS_WARNINGS = "ignore::DeprecationWarning", "ignore:dynamo_pgo force disabled"


def models(device, algorithm="fft"):
    """A converted model, and its stock twin in float64."""
    stock = nn.Sequential(
        nn.Conv2d(4, 4, 7, padding=3, groups=4),
        nn.Tanh(),
        nn.ConvTranspose2d(4, 4, 4, stride=2, padding=1, groups=4),
    ).to(device)
    return halfwave.convert(copy.deepcopy(stock), algorithm=algorithm, layers="all"), stock.double()


def batch(device, items=2, size=8):
    return torch.randn(items, 4, size, size, device=device)


def results(run, model, input):
    input = input.detach().requires_grad_()
    output = run(input)
    return output, *torch.autograd.grad(output.square().sum(), (input, *model.parameters()))


def assert_trains_like(run, model, stock, input):
    found = results(run, model, input)
    for result, exact in zip(found, results(stock, stock, input.double()), strict=True):
        assert relative_error(result, exact) < 1e-5
    return found


@pytest.mark.filterwarnings(*TORCHS_WARNINGS)
@pytest.mark.parametrize("layers", [slice(1), slice(2, 3)], ids=["plain", "transposed"])
def test_inductor_compiles_one_graph_for_every_size(device, layers):
    model, stock = (each[layers] for each in models(device))
    model.to(memory_format=torch.channels_last)
    with torch.compiler.config.patch(force_disable_caches=True):
        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        for stance, items, size in (("default", 3, 9), ("fail_on_recompile", 5, 6)):
            input = batch(device, items, size).to(memory_format=torch.channels_last)
            with torch.compiler.set_stance(stance):
                output = assert_trains_like(compiled, model, stock, input)[0]
            assert output.stride() == model(input).stride()


@pytest.mark.filterwarnings(*TORCHS_WARNINGS)
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_export_keeps_sizes_dynamic(algorithm):
    model, stock = models("cpu", algorithm)
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (batch("cpu", 3, 7),), dynamic_shapes=[dynamic])
    input = batch("cpu", 5, 9)
    for each in (program, program.run_decompositions()):
        assert "halfwave.conv" in each.graph_module.code
        assert relative_error(each.module()(input), stock(input.double())) < 1e-5


@pytest.mark.filterwarnings(*TORCHS_WARNINGS, "ignore::FutureWarning")
def test_aotinductor_packages_a_transposed_layer(tmp_path):
    stock, input = nn.ConvTranspose2d(4, 4, 9, bias=False), batch("cpu")
    program = torch.export.export(halfwave.convert(copy.deepcopy(stock), layers="all"), (input,))
    quick = {
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
        "cpp.vec_isa_ok": False,
    }
    path = torch._inductor.aoti_compile_and_package(
        program, package_path=str(tmp_path / "layer.pt2"), inductor_configs=quick
    )
    output = torch._inductor.aoti_load_package(path)(input)
    assert relative_error(output, stock.double()(input.double())) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["auto", "fused", "staged", "vendor"])
def test_a_cuda_graph_replays_a_training_step(algorithm):
    model, stock = models("cuda", algorithm)
    input, stream, graph = batch("cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results(model, model, input)
    with torch.cuda.graph(graph, stream=stream):
        captured = results(model, model, input)
    input.copy_(batch("cuda"))
    graph.replay()
    for result, exact in zip(captured, results(stock, stock, input.double()), strict=True):
        assert relative_error(result, exact) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["fused", "staged", "vendor"])
def test_work_stays_on_a_side_stream(algorithm):
    model, stock = models("cuda", algorithm)
    values, input = batch("cuda"), torch.zeros_like(batch("cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        results(model, model, input)
        torch.cuda._sleep(50_000_000)  # A kernel on another stream would read the zeros.
        assert_trains_like(model, model, stock, input.copy_(values))


def test_a_grad_scaler_sees_an_overflow_and_skips_the_step(device):
    model, _ = models(device)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    input, before = batch(device), model[0].weight.clone()
    for scale, skipped in ((2.0**40, True), (2.0**8, False)):
        scaler = torch.amp.GradScaler(device, init_scale=scale)
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = model(input).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        assert torch.equal(model[0].weight, before) == skipped


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(device, reentrant):
    model, _ = models(device)
    input = batch(device).requires_grad_()
    expected = results(model, model, input)[1:]
    checkpoint(model, input, use_reentrant=reentrant).square().sum().backward()
    for leaf, gradient in zip((input, *model.parameters()), expected, strict=True):
        assert torch.equal(leaf.grad, gradient)


def test_training_can_follow_inference_mode(device):
    model, stock = models(device)
    input = batch(device, size=11)
    with torch.inference_mode():
        assert relative_error(model(input), stock(input.double())) < 1e-5
    assert_trains_like(model, model, stock, input)


def test_a_model_built_on_the_meta_device_converts_and_loads(device):
    stock = models(device)[1]
    with torch.device("meta"):
        model = models("meta")[0]
        assert model(batch("meta")).shape == (2, 4, 16, 16)
    model.to_empty(device=device).load_state_dict(stock.state_dict())
    assert_trains_like(model, model, stock, batch(device))


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_a_copy_keeps_the_settings(duplicate):
    model = halfwave.convert(models("cpu")[0], precision="bf16", layers="all")
    twin, input = duplicate(model), batch("cpu")
    assert (repr(twin), type(twin[2])) == (repr(model), halfwave.nn.ConvTranspose2d)
    assert torch.equal(twin(input), model(input))


def test_warming_up_runs_each_pass_once_and_changes_nothing(device, monkeypatch):
    model = nn.Sequential(nn.Dropout(), *models(device)[0], nn.BatchNorm2d(4).to(device))
    input, state = batch(device), copy.deepcopy(model.state_dict())
    random_state, ran = torch.get_rng_state(), []
    run = halfwave.warming._Request.run
    monkeypatch.setattr(
        halfwave.warming._Request,
        "run",
        lambda request: ran.append(request.device != "meta") or run(request),
    )
    with torch.no_grad():
        halfwave.warmup(model, input)
    assert sum(ran) == 2
    halfwave.warmup(model, input)
    assert sum(ran) == 2 + 5  # The transposed layer's two gradients take an operator each.
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(each.grad is None for each in model.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_warming_up_covers_sequences_banks_and_transforms(device):
    def forward(input):
        output = halfwave.long_conv(input, input[0], postgate=input).sum(1)
        return halfwave.fft.fft(halfwave.filter_bank(output, input[0, :, :9]))

    input = torch.randn(2, 3, 64, device=device, requires_grad=True)
    with halfwave.warming.CallRecorder() as recorder:
        forward(input).abs().sum().backward()
    recorder.perform()
    names = {request.operator.name().removeprefix("halfwave::") for request in recorder.requests}
    assert names >= {"long_conv", "long_conv_backward", "_convolve_bank", "fft"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_warming_up_goes_through_a_checkpoint(device, reentrant, monkeypatch):
    class Checkpointed(nn.Sequential):
        def forward(self, input):
            return checkpoint(self[2], self[0](input), use_reentrant=reentrant)

    model, requests = Checkpointed(*models(device)[0]), []
    monkeypatch.setattr(
        halfwave.warming.CallRecorder, "perform", lambda self: requests.extend(self.requests)
    )
    halfwave.warmup(model, batch(device))
    assert len(requests) == 5
    assert all(each.grad is None for each in model.parameters())


@pytest.mark.parametrize(
    "head",
    [
        lambda y, _: torch.distributions.Normal(y, y.abs()).rsample(),
        lambda y, _: torch.linalg.inv(y @ y.mT),
        lambda y, _: torch.multinomial(y[0].abs() / y[0].abs().sum(), 1),
        lambda y, other: torch.linalg.inv((y - other)[..., :4]),
        lambda y, _: torch.linalg.inv(halfwave.fft.fft(y)[..., :4]).abs(),
    ],
    ids=["scale", "inverse", "probabilities", "difference", "complex"],
)
def test_warming_up_gives_a_model_results_that_it_can_use(device, head):
    class Headed(nn.Sequential):
        def forward(self, input):
            return head(self[0](input), self[1](input))

    model = halfwave.convert(Headed(nn.Conv1d(2, 4, 3), nn.Conv1d(2, 4, 3)), layers="all").to(
        device
    )
    input = torch.randn(2, 2, 30, device=device)
    model(input)
    halfwave.warmup(model, input)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_the_call_recorder_draws_on_no_generator_of_the_users(device, dtype):
    input = torch.ones(1, 2, 99, device=device, dtype=dtype)
    with torch.random.fork_rng():
        expected = torch.rand(9, device=device)
    with halfwave.warming.CallRecorder():
        output = halfwave.conv1d(input, input[..., :3])
        assert halfwave.conv1d(input.to("meta"), input.to("meta")).is_meta
    assert 0 < output.min() < output.max() < 1
    assert torch.equal(torch.rand(9, device=device), expected)


def test_warming_up_reports_an_engine_that_cannot_run():
    layer = halfwave.nn.Conv1d(2, 2, 3, precision="e4m3", algorithm="direct")
    with pytest.raises(RuntimeError, match="cannot run"):
        halfwave.warmup(layer, torch.ones(1, 2, 8))


@pytest.mark.gpu
def test_no_kernel_is_compiled_after_warming_up(tmp_path):
    script = """if True:
        import os, torch, halfwave
        model = halfwave.nn.Conv2d(8, 8, 9, groups=8, algorithm="fused", device="cuda")
        input = torch.randn(4, 8, 16, 16, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            halfwave.warmup(model, input)
            compiled = sorted(os.listdir(os.environ["HALFWAVE_CACHE_DIR"]))
            model(input).square().sum().backward()
        assert compiled and compiled == sorted(os.listdir(os.environ["HALFWAVE_CACHE_DIR"]))
    """
    process = run_python("-c", script, HALFWAVE_CACHE_DIR=str(tmp_path))
    assert process.returncode == 0, process.stderr


def test_two_ranks_get_the_gradients_of_one_process(tmp_path):
    path, saved = ROOT / "examples/distributed.py", tmp_path / "gradients.pt"
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    arguments = "--nproc-per-node=2", path, "--steps=2", f"--gradients={saved}"
    process = run_python(*launcher, *arguments, CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
    assert process.returncode == 0, process.stderr

    example = runpy.run_path(str(path))
    model, (blurred, sharp) = example["make_model"](), example["make_batch"](0)
    plan = halfwave.explain(torch.ones(8, 8, 32, 32), model[1].weight, padding="same", groups=8)
    assert plan.engine != "direct"
    F.mse_loss(halfwave.revert(model).double()(blurred.double()), sharp.double()).backward()
    for gradient, parameter in zip(torch.load(saved), model.parameters(), strict=True):
        assert relative_error(gradient, parameter.grad) < 1e-5


def test_running_the_package_checks_a_convolution(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["halfwave"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("halfwave", run_name="__main__")
    printed = capsys.readouterr().out
    assert all(each in printed for each in (torch.__version__, "vendor", ", right", "its speed"))

    monkeypatch.setattr(halfwave, "conv2d", lambda *given, **_: 1.01 * F.conv2d(*given))
    with pytest.raises(SystemExit, match=r"^1$"):
        runpy.run_module("halfwave", run_name="__main__")


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_the_flop_counter_counts_what_it_did_before_converting(kind, algorithm):
    def flops(layer):
        with FlopCounterMode(display=False) as counter:
            layer(torch.randn(2, 4, 12, 12, requires_grad=True)).sum().backward()
        return counter.get_total_flops()

    layer = kind(4, 6, 5, stride=2)
    before = flops(layer)
    assert flops(halfwave.convert(layer, algorithm=algorithm, layers="all")) == before > 0
