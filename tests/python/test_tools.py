"""A converted model goes through PyTorch's tools, or is told what to do."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.quantize_fx import prepare_fx
from torch.autograd import forward_ad
from torch.fx.experimental import optimization
from torch.utils.flop_counter import FlopCounterMode

import halfwave
from support import relative_error

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning:torch"),
]


class Negated(nn.Conv2d):
    def forward(self, input):
        return nn.functional.conv2d(input, -self.weight, self.bias, padding=2)


@pytest.fixture
def stock():
    model = nn.Sequential(
        nn.Conv2d(4, 4, 9, padding=4, groups=4),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 6, 5, padding=2),
        nn.BatchNorm2d(6),
    )
    model(torch.randn(8, 4, 16, 16))
    return model.eval()


@pytest.fixture
def input():
    return torch.randn(2, 4, 16, 16)


def converted(model, **settings):
    return halfwave.convert(copy.deepcopy(model), **settings)


def error(model, stock, input):
    return relative_error(model(input), copy.deepcopy(stock).double()(input.double()))


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_gets_plain_conv_nodes(stock, input, dynamo, tmp_path):
    onnx = pytest.importorskip("onnx")
    from onnx.reference import ReferenceEvaluator

    stock.extend([Negated(6, 2, 5), nn.ConvTranspose2d(2, 2, 5)]).eval()
    path = tmp_path / "model.onnx"
    torch.onnx.export(converted(stock, algorithm="fft"), (input,), path, dynamo=dynamo)
    saved = onnx.load(path)
    kinds = [node.op_type for node in saved.graph.node]
    assert (kinds.count("Conv"), kinds.count("ConvTranspose")) == (3, 1)
    assert {node.domain for node in saved.graph.node} == {""}
    (output,) = ReferenceEvaluator(saved).run(None, {saved.graph.input[0].name: input.numpy()})
    assert error(lambda _: torch.from_numpy(output), stock, input) < 1e-5


def test_onnx_takes_an_exported_program_and_a_model_under_an_override(stock, input):
    pytest.importorskip("onnx")
    programs = [torch.onnx.export(torch.export.export(converted(stock), (input,)))]
    with halfwave.override():
        programs.append(torch.onnx.export(stock, (input,)))
    for program in programs:
        assert [node.op_type for node in program.model.graph].count("Conv") == 2


def test_convert_leaves_layers_that_are_being_quantised(stock):
    stock.qconfig = quantization.default_qconfig
    prepared = quantization.prepare(stock)
    with pytest.warns(UserWarning, match="'0': it is being quantised"):
        assert type(halfwave.convert(prepared)[0]) is nn.Conv2d


def test_onnx_says_that_it_drops_a_precision(stock, input, tmp_path):
    pytest.importorskip("onnx")
    with pytest.warns(UserWarning, match="ONNX has no precision 'fp32'"):
        torch.onnx.export(converted(stock, precision="fp32"), (input,), tmp_path / "model.onnx")


@pytest.mark.parametrize("trained", [False, True])
def test_eager_quantisation_gives_the_stock_models_bits(stock, input, trained):
    def quantised(model):
        fuse = quantization.fuse_modules_qat if trained else quantization.fuse_modules
        model = fuse(model.train(trained), [["0", "1", "2"], ["3", "4"]])
        model = quantization.QuantWrapper(model).train(trained)
        model.qconfig = (
            quantization.default_qat_qconfig if trained else quantization.default_qconfig
        )
        model = (quantization.prepare_qat if trained else quantization.prepare)(model)
        model(input)
        return quantization.convert(model.eval())

    ours, theirs = quantised(converted(stock)), quantised(copy.deepcopy(stock))
    assert list(map(type, ours.modules())) == list(map(type, theirs.modules()))
    assert ours.module[3].weight().is_quantized
    assert torch.equal(ours(input), theirs(input))


def test_fusion_keeps_the_layers_halfwaves(stock, input):
    model = converted(stock, algorithm="vendor")
    fused = quantization.fuse_modules(model, [["0", "1", "2"], ["3", "4"]])
    for layer in fused[0][0], fused[3], nn.utils.fuse_conv_bn_eval(model[3], model[4]):
        assert (type(layer), layer.algorithm) == (halfwave.nn.Conv2d, "vendor")
    assert not any(isinstance(each, nn.BatchNorm2d) for each in fused.modules())
    assert error(fused, stock, input) < 2e-6
    assert error(model, stock, input) < 2e-6


def test_fx_passes_say_to_revert(stock, input):
    mapping = quantization.get_default_qconfig_mapping()
    for tool in optimization.fuse, lambda model: prepare_fx(model, mapping, (input,)):
        model = converted(stock)
        for given in model, torch.fx.symbolic_trace(model):
            with pytest.raises(RuntimeError, match=r"halfwave\.revert\(model\)"):
                tool(given)
        assert not any(
            isinstance(each, nn.BatchNorm2d) for each in tool(halfwave.revert(model)).modules()
        )
    assert error(torch.fx.symbolic_trace(converted(stock)), stock, input) < 2e-6


def test_flops_are_counted_as_for_the_stock_layer(input):
    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model(input).sum().backward()
        return counter.get_total_flops()

    for layer in Negated(4, 2, 5), nn.Conv2d(4, 4, 5, groups=4):
        assert flops(converted(layer, algorithm="fft")) == flops(layer) > 0


def test_forward_mode_gives_the_tangent_and_follows_a_backward_pass(stock, input):
    def tangents(model, input):
        with forward_ad.dual_level():
            output = model(forward_ad.make_dual(input, input.cos()))
            (gradient,) = torch.autograd.grad(output.square().sum(), model[0].weight)
            return [forward_ad.unpack_dual(each).tangent for each in (output, gradient)]

    large = nn.Sequential(nn.Conv2d(4, 4, 31, padding=15, groups=4), nn.Tanh())
    assert halfwave.explain(input, large[0].weight, padding=15, groups=4).engine != "direct"
    found = tangents(converted(large), input)
    assert max(map(relative_error, found, tangents(large.double(), input.double()))) < 1e-5


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize("algorithm", ["auto", "vendor"])
def test_a_complex_layer_converts(device, kind, algorithm):
    layer = kind(4, 6, 9, padding=2, groups=2, dtype=torch.complex64).to(device)
    input = torch.randn(2, 4, 16, 16, dtype=torch.complex64).to(device).conj()
    ours = converted(layer, algorithm=algorithm)
    exact = kind(4, 6, 9, padding=2, groups=2, dtype=torch.complex128)
    exact.load_state_dict(layer.state_dict())
    assert ours.algorithm == algorithm
    with torch.autocast(device, torch.bfloat16):
        outputs = ours(input), exact(input.cpu().cdouble())
    for each in outputs:
        each.abs().sum().backward()
    assert relative_error(*outputs) < 2e-6
    assert relative_error(ours.weight.grad, exact.weight.grad) < 1e-5


def operators(model, input, **options):
    """Those of the compiled forward and backward graphs."""
    from torch._dynamo.backends.common import aot_autograd

    seen = []

    def note(graph, _inputs):
        seen.extend(str(node.target) for node in graph.graph.nodes if "conv" in str(node.target))
        return graph

    torch.compiler.reset()
    compiled = torch.compile(
        model, backend=aot_autograd(fw_compiler=note), fullgraph=True, **options
    )
    output = compiled(input)
    output.sum().backward()
    assert relative_error(output, copy.deepcopy(model).double()(input.double())) < 1e-5
    return seen


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_call_that_goes_to_direct_is_torchs_own(device, dynamic):
    small = nn.Sequential(
        nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 2, stride=2), nn.ConvTranspose2d(8, 8, 1)
    ).to(device)
    input = torch.randn(4, 8, 64, 64, device=device)
    expected = operators(small, input, dynamic=dynamic)
    assert operators(converted(small, layers="all"), input, dynamic=dynamic) == expected
    large = nn.Conv2d(8, 8, 31, groups=8, device=device)
    assert "halfwave.convolution.default" in operators(converted(large), input, dynamic=dynamic)
    forced = converted(small, layers="all", algorithm="fft")
    assert not any("aten" in each for each in operators(forced, input, dynamic=dynamic))


def test_a_layer_gets_no_graph_of_its_own_where_torchs_would_not(input):
    def graphs(model):
        seen = []
        torch.compiler.reset()
        model.compile(backend=lambda graph, _inputs: seen.append(graph) or graph)
        model(input)
        return len(seen)

    stock = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 1))
    assert graphs(converted(stock, layers="all")) == graphs(stock)


def test_a_converted_subclass_compiles(input):
    model = converted(Negated(4, 2, 5), algorithm="vendor")
    assert "halfwave.convolution.default" in operators(model, input)


def test_a_compiled_call_under_a_plain_override_is_torchs_own():
    layer, input = nn.Conv2d(8, 8, 2, stride=2), torch.randn(4, 8, 64, 64)
    with halfwave.override():
        assert operators(layer, input) == [
            "aten.convolution.default",
            "aten.convolution_backward.default",
        ]
