"""Times what long_conv has beyond conv1d: packed sequences, gates, views, and streams."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import halfwave
from benchmark import command
from benchmark.meters import Meter, meter_for, synchronize


@dataclass
class Row:
    name: str
    ms: float
    beside: str
    beside_ms: float


class Comparisons:
    def __init__(self, device: str, channels: int) -> None:
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        self._noise = partial(torch.randn, device=device, dtype=dtype)
        self._meter: Meter = meter_for(device)
        self._device, self._channels = device, channels

    def _ms(self, input: Tensor, taps: int, backward: bool = False, **options: Tensor) -> float:
        leaves = [
            each.requires_grad_(backward) for each in (input, self._noise(self._channels, taps))
        ]
        grad_output = torch.randn_like(input)

        def call() -> list[Tensor]:
            output = halfwave.long_conv(*leaves, **options)  # type: ignore[arg-type]
            return [*torch.autograd.grad(output, leaves, grad_output)] if backward else [output]

        call()
        return self._meter.time(call).ms

    def packed(self, taps: int, sequences: int, backward: bool) -> Row:
        input = self._noise(1, self._channels, 65536)
        cuts = torch.randint(65536, (sequences - 1,)).sort().values.tolist()
        offsets = torch.tensor([0, *cuts, 65536], device=self._device)
        name = f"{sequences} packed, {taps} taps" + (", with backward" if backward else "")
        time = partial(self._ms, input, taps, backward)
        return Row(name, time(cu_seqlens=offsets), "unpacked", time())

    def variants(self, length: int) -> list[Row]:
        def lines(length: int = length) -> Tensor:
            return self._noise(batch, self._channels, length)

        batch = 65536 // length
        plain = self._ms(lines(), length)
        times = {
            "one more sample": self._ms(lines(length + 1), length + 1),
            "transposed": self._ms(lines().mT.contiguous().mT, length),
            "two gates": self._ms(lines(), length, pregate=lines(), postgate=lines()),
        }
        return [Row(f"{length}, {name}", ms, "plain", plain) for name, ms in times.items()]

    @torch.inference_mode()
    def stream(self) -> list[Row]:
        """Wall times, since the host's part is most of a token's."""

        def wall_ms(call: Callable[[], object], count: int) -> float:
            times = []
            for _ in range(5):
                synchronize(self._device)
                start = time.perf_counter()
                for _ in range(count):
                    call()
                synchronize(self._device)
                times.append(1e3 * (time.perf_counter() - start) / count)
            return statistics.median(times)

        prompt, token, kernel = (
            self._noise(each) for each in ((1, 2048, 8192), (1, 2048, 1), (2048, 8192))
        )
        stream = halfwave.nn.StreamingConv1d(kernel)

        def prefill() -> None:
            stream.reset()
            stream(prompt)

        whole = wall_ms(lambda: halfwave.long_conv(prompt, kernel), 5)
        plain = wall_ms(lambda: (prompt * kernel).sum(-1), 50)
        return [
            Row("a prompt", wall_ms(prefill, 5), "long_conv", whole),
            Row("a token", wall_ms(lambda: stream(token), 4096), "a plain sum", plain),
        ]


def main(arguments: list[str]) -> int:
    options = command.parse(command.make_plain_parser("sequences", __doc__), arguments)
    device = command.chosen_device(options)
    torch.manual_seed(0)
    measure = Comparisons(device, 768 if device == "cuda" else 32)
    rows = [
        measure.packed(taps, sequences, backward)
        for taps in (128, 2048, 65536)
        for sequences in (8, 256)
        for backward in (False, True)
    ]
    rows += [*measure.variants(1024), *measure.variants(8192), *measure.stream()]
    print(f"{command.describe(device)}, torch {torch.__version__}")
    for row in rows:
        ratio = row.ms / row.beside_ms
        print(
            f"{row.name:40} {row.ms:8.4f} ms {ratio:5.2f} times {row.beside} ({row.beside_ms:.4f})"
        )
    command.save(options, [device], rows=rows)
    return 0
