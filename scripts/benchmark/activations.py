"""What the depthwise layers of a pretrained ConvNeXt-T meet in a training step on a photograph."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A layer's input, weight and output's gradient.
Operands = tuple[Tensor, Tensor, Tensor]

_SIDE = 224


def _images() -> Tensor:
    """A view of matplotlib's sample photograph, and a detail of it."""
    from matplotlib import cbook, image

    pixels = image.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    whole = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    views = whole[..., :512, :], whole[..., 250:, 150:500]
    return torch.cat(
        [F.interpolate(view, _SIDE, mode="bilinear", antialias=True) for view in views]
    )


def _capture() -> list[Operands]:
    import timm

    model = timm.create_model("convnext_tiny.fb_in1k", pretrained=True)
    calls: list[Operands] = []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.register_forward_hook(lambda own, x, y: calls.append((x[0], own.weight, y)))
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    logits = model((_images() - mean) / std)
    loss = F.cross_entropy(logits, logits.argmax(1), label_smoothing=0.1)
    gradients = torch.autograd.grad(loss, [output for _, _, output in calls])

    def kept(tensor: Tensor) -> Tensor:
        return tensor.detach().bfloat16().contiguous()

    return [(kept(x), kept(w), kept(dy)) for (x, w, _), dy in zip(calls, gradients, strict=True)]


def convnext_operands(path: Path) -> list[Operands]:
    """They are kept in `path`, so that a machine with no network can be given them."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(_capture(), path)
    operands: list[Operands] = torch.load(path)
    return operands
