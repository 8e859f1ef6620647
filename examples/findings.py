"""Studies three kinds of model in fp16 and bf16, with seeds and margins that are fixed here.

`cnn` is a deep large-kernel network on Fashion-MNIST, which is by Han Xiao, Kashif Rasul and Roland
Vollgraf. `hyena` and `fno` are the models of hyena.py and burgers.py.
"""

import argparse
import functools
import gzip
from pathlib import Path

import burgers
import hyena
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import halfwave

SEEDS = 10
BLOCKS = 12
WIDTH = 64
BATCH = 250


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 13, padding=6, groups=WIDTH, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.Conv2d(WIDTH, 2 * WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(2 * WIDTH, WIDTH, 1),
        )

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = self.layers(input)
        return input + change


@functools.cache
def fashion_mnist(folder: Path, part: str, count: int, device: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        packed = (folder / f"{part}-{name}-ubyte.gz").read_bytes()
        return torch.frombuffer(bytearray(gzip.decompress(packed)), dtype=torch.uint8)[header:]

    images, labels = read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8)
    return images[:count].to(device) / 255, labels[:count].to(device).long()


def train_cnn(_seed: int, *, device: str, share: float, data: Path) -> dict[str, float]:
    images, labels = fashion_mnist(data, "train", round(10_000 * share), device)
    blocks = (Block() for _ in range(BLOCKS))
    head = nn.BatchNorm2d(WIDTH), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, 10)
    model = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(4, WIDTH, 1), *blocks, *head).to(device)
    batches = [each for _ in range(5) for each in torch.randperm(len(images)).split(BATCH)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(model(images[batch]), labels[batch]))
        optimizer.step()
        schedule.step()

    @torch.no_grad()
    def score(images: Tensor, labels: Tensor) -> tuple[float, float]:
        logits = torch.cat([model.eval()(each) for each in images.split(BATCH)])
        right = logits.argmax(1) == labels
        return 100 * right.float().mean().item(), F.cross_entropy(logits, labels).item()

    accuracy, nll = score(*fashion_mnist(data, "t10k", len(images), device))
    return {"accuracy": accuracy, "nll": nll, "gap": score(images, labels)[0] - accuracy}


def train_hyena(_seed: int, *, device: str, share: float) -> dict[str, float]:
    _, first, later = hyena.train(device, round(300 * share))
    return {"loss on new phrases": first, "loss on repeats": later}


def train_fno(_seed: int, *, data: tuple[Tensor, Tensor], share: float) -> dict[str, float]:
    model = burgers.Operator(halfwave.nn.SpectralConv1d, 32)
    return {"error": 100 * burgers.train(model, data, max(round(20 * share), 1), bf16=False).error}


MARGINS = {
    "cnn": {"accuracy": 0.3, "nll": 0.01, "gap": 0.3},
    "hyena": {"loss on new phrases": 0.01, "loss on repeats": 0.01},
    "fno": {"error": 0.1},
}


def main(arguments: list[str] | None = None) -> halfwave.Study:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", choices=MARGINS)
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="for cnn")
    add("--seeds", type=int, default=SEEDS)
    add("--share", type=float, default=1, help="of the training, for a quick look")
    add("--out", type=Path, default=Path("build/findings"), help="a folder")
    options = parser.parse_args(arguments)
    device, share = options.device, options.share
    if options.model == "cnn":
        train = functools.partial(train_cnn, device=device, share=share, data=options.data)
    elif options.model == "hyena":
        train = functools.partial(train_hyena, device=device, share=share)
    else:
        # Made here, so that no precision reaches the solver.
        data = burgers.make_data(burgers.TEST_SAMPLES + round(600 * share), 256, device)
        train = functools.partial(train_fno, data=data, share=share)
    out = options.out / options.model
    # Where the model is an fp32 FFT already, fp64 is the control.
    precisions = ["fp16", "bf16"] + ["fp64"] * (options.model != "cnn")
    found = halfwave.study(
        train, precisions, seeds=options.seeds, margin=MARGINS[options.model], out=out
    )
    print(found)
    found.to_html(out.with_suffix(".html"))
    return found


if __name__ == "__main__":
    main()
