"""The networks whose training steps are timed."""

from collections.abc import Sequence

from torch import Tensor, nn

CLASSES = 1000


def _normalised(
    inputs: int, outputs: int, taps: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


def _depthwise(width: int, taps: int, stride: int = 1) -> nn.Sequential:
    return _normalised(width, width, taps, stride, groups=width)


def _rectified(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())))


class _Sum(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, input: Tensor) -> Tensor:
        total: Tensor = self.first(input) + self.second(input)
        return total


def _residual(width: int, *layers: nn.Module) -> nn.Module:
    return _Sum(nn.Identity(), nn.Sequential(nn.BatchNorm2d(width), *layers))


def _large_kernel_block(width: int, taps: int) -> nn.Module:
    branches = _Sum(_depthwise(width, taps), _depthwise(width, 5))
    before, after = _normalised(width, width), _normalised(width, width)
    return _residual(width, _rectified(before, branches), after)


def _feed_forward(width: int) -> nn.Module:
    return _residual(width, _normalised(width, 4 * width), nn.GELU(), _normalised(4 * width, width))


def replknet(
    widths: Sequence[int] = (128, 256, 512, 1024),
    depths: Sequence[int] = (2, 2, 18, 2),
    kernels: Sequence[int] = (31, 29, 27, 13),
) -> nn.Module:
    """RepLKNet as it trains, with no stochastic depth. The defaults are RepLKNet-31B's.

    After Ding et al., "Scaling Up Your Kernels to 31x31" (2022).
    """
    previous = widths[0]
    layers: list[nn.Module] = [_rectified(_normalised(3, previous, 3, 2), _depthwise(previous, 3))]
    for width, depth, taps in zip(widths, depths, kernels, strict=True):
        # The stem ends with the two layers that make a transition between stages.
        layers.append(_rectified(_normalised(previous, width), _depthwise(width, 3, stride=2)))
        for _ in range(depth):
            layers += [_large_kernel_block(width, taps), _feed_forward(width)]
        previous = width
    pool = nn.BatchNorm2d(previous), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *pool, nn.Linear(previous, CLASSES))


def dense_stack(width: int = 64, depth: int = 8) -> nn.Module:
    """Nothing here can gain, so it shows what converting costs."""
    layers = (_normalised(width, width, 3) for _ in range(depth))
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)
    return nn.Sequential(_rectified(_normalised(3, width, 4, 4), *layers), *pool)


def from_timm(name: str) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(name, num_classes=CLASSES)
    return model


def without_depthwise(model: nn.Module) -> nn.Module:
    """Takes the depthwise layers out, in place. One with a stride only picks its samples."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
            stride = layer.stride[0]
            model.set_submodule(name, nn.Identity() if stride == 1 else nn.AvgPool2d(1, stride))
    return model
