"""Times dense layers in inference, before and after `freeze`."""

from dataclasses import dataclass

import torch

import halfwave
from benchmark import command
from benchmark.meters import meter_for

# Batch, channels, size and taps.
_LAYERS = ((1, 128, 32, 9), (8, 128, 32, 13), (1, 256, 24, 9), (1, 64, 128, 15))


@dataclass
class Row:
    layer: tuple[int, ...]
    plain_ms: float
    frozen_ms: float


@torch.inference_mode()
def main(arguments: list[str]) -> int:
    options = command.parse(command.make_parser("freeze", __doc__, algorithm="staged"), arguments)
    device = command.chosen_device(options)
    meter = meter_for(device)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32

    def measure(layer: torch.nn.Module, input: torch.Tensor) -> float:
        layer(input)
        return meter.time(lambda: [layer(input)]).ms

    print(f"{command.describe(device)}, torch {torch.__version__}, {dtype}")
    print(f"{'batch, channels, size, taps':28} {'plain ms':>9} {'frozen ms':>9} {'gain':>6}")
    rows = []
    for sizes in _LAYERS:
        batch, channels, size, taps = sizes
        layer = torch.nn.Conv2d(channels, channels, taps, padding="same").to(device, dtype)
        halfwave.convert(
            layer, layers="all", precision=options.precision, algorithm=options.algorithm
        )
        input = torch.randn(batch, channels, size, size).to(device, dtype)
        plain, frozen = (measure(halfwave.freeze(layer, mode), input) for mode in (False, True))
        rows.append(Row(sizes, plain, frozen))
        print(f"{sizes!s:28} {plain:9.3f} {frozen:9.3f} {plain / frozen:6.2f}")
    command.save(options, [device], rows=rows)
    print(f"Saved {options.out}")
    return 0
