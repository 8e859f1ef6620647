"""Trains a Fourier neural operator on Burgers' equation, with torch.fft and with Halfwave.

The operator takes a periodic velocity at time 0 to that at time 1, under u_t + u u_x = v u_xx.
Both ways start from the same weights, and see the same batches.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import halfwave

VISCOSITY = 0.01
MODES = 16
BATCH = 20
TEST_SAMPLES = 100


def solve(initial: Tensor, steps: int = 500) -> Tensor:
    """Pseudo-spectral, with Runge-Kutta's four stages. The diffusion is integrated exactly."""
    grid = initial.shape[-1]
    waves = 2 * math.pi * torch.arange(grid // 2 + 1).to(initial)
    half_decay = torch.exp(-VISCOSITY * waves**2 / (2 * steps))
    slope = -0.5j * waves * (waves < 2 * math.pi * grid / 3) / steps  # The rest would alias.

    def advection(spectrum: Tensor) -> Tensor:
        change: Tensor = slope * torch.fft.rfft(torch.fft.irfft(spectrum, grid) ** 2)
        return change

    spectrum = torch.fft.rfft(initial)
    for _ in range(steps):
        first = advection(spectrum)
        second = advection(half_decay * (spectrum + first / 2))
        third = advection(half_decay * spectrum + second / 2)
        fourth = advection(half_decay * (half_decay * spectrum + third))
        midway = half_decay * (spectrum + first / 6) + (second + third) / 3
        spectrum = half_decay * midway + fourth / 6
    final: Tensor = torch.fft.irfft(spectrum, grid)
    return final


def make_data(samples: int, grid: int, device: str) -> tuple[Tensor, Tensor]:
    """Smooth Gaussian fields, and what they become, as [samples, 1, grid]."""
    solver_grid = 256  # It resolves the shocks, so finer grids are interpolated.
    waves = 2 * math.pi * torch.arange(solver_grid // 2 + 1)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(samples, 1, len(waves), dtype=torch.complex128, generator=generator)
    spectrum = (noise * 25 / (waves**2 + 25) * (waves > 0)).to(device)
    initial = torch.fft.irfft(spectrum, solver_grid, norm="forward")
    both = torch.fft.rfft(torch.stack([initial, solve(initial)]), norm="forward")
    inputs, targets = torch.fft.irfft(both, grid, norm="forward").float()
    return inputs, targets


class StockLayer(halfwave.nn.SpectralConv1d):
    """The same parameters, and the lines that Halfwave replaces."""

    def forward(self, input: Tensor) -> Tensor:
        mixed = torch.einsum("bim,iom->bom", torch.fft.rfft(input)[..., :MODES], self.weight)
        output: Tensor = torch.fft.irfft(mixed, input.shape[-1])
        return output


class Operator(nn.Module):
    def __init__(self, layer: type[halfwave.nn.SpectralConv1d], width: int) -> None:
        super().__init__()
        self.lift = nn.Conv1d(1, width, 1)
        self.spectral = nn.ModuleList(layer(width, width, MODES, bias=False) for _ in range(4))
        self.local = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(4))
        self.project = nn.Conv1d(width, 1, 1)

    def forward(self, velocity: Tensor) -> Tensor:
        hidden = self.lift(velocity)
        for spectral, local in zip(self.spectral, self.local, strict=True):
            hidden = F.gelu(spectral(hidden) + local(hidden))
        final: Tensor = self.project(hidden)
        return final


def peak_bytes(step: Callable[[], object], device: str) -> int:
    """The most that one call holds at once."""
    if device == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes: list[int] = [event.nbytes() for event in events if event.name() == "[memory]"]
    return max(itertools.accumulate(changes))


@dataclass
class Outcome:
    error: float  # Relative, in the L2 norm, on the samples that were held out.
    seconds: float
    peak_bytes: int


def train(model: Operator, data: tuple[Tensor, Tensor], epochs: int, bf16: bool) -> Outcome:
    inputs, targets = data
    device = inputs.device.type
    model.to(device)

    def error(samples: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            misses = model(inputs[samples]) - targets[samples]
        each: Tensor = misses.norm(dim=-1) / targets[samples].norm(dim=-1)
        return each.mean()

    held_out, rest = torch.arange(len(inputs)).tensor_split([TEST_SAMPLES])

    def gradients() -> object:
        return torch.autograd.grad(error(rest[:BATCH]), list(model.parameters()))

    gradients()  # Kernels are compiled here.
    peak = peak_bytes(gradients, device)
    optimizer = torch.optim.Adam(model.parameters())
    steps = epochs * math.ceil(len(rest) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    start = time.perf_counter()
    for _ in range(epochs):
        for samples in rest[torch.randperm(len(rest))].split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(error(samples))
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return Outcome(error(held_out).item(), time.perf_counter() - start, peak)


WAYS = {
    "torch.fft, fp32": (StockLayer, False),
    "Halfwave, bf16": (halfwave.nn.SpectralConv1d, True),
}


def main(arguments: list[str] | None = None) -> dict[str, list[Outcome]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    sizes = {"grid": 128, "width": 16, "samples": 600, "epochs": 20, "seeds": 3}
    for name, default in sizes.items():
        add(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    if min(getattr(options, name) for name in sizes) < 1 or options.grid < 2 * MODES:
        parser.error(f"every number must be positive, and the grid at least {2 * MODES}")
    data = make_data(TEST_SAMPLES + options.samples, options.grid, options.device)

    outcomes: dict[str, list[Outcome]] = {name: [] for name in WAYS}
    print(f"{'':16}{'seconds':>9}{'peak MB':>9}{'error':>9}  and for each seed")
    for name, (layer, bf16) in WAYS.items():
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            outcomes[name].append(train(Operator(layer, options.width), data, options.epochs, bf16))
        errors = [each.error for each in outcomes[name]]
        seconds = statistics.median(each.seconds for each in outcomes[name])
        print(
            f"{name:16}{seconds:9.1f}{outcomes[name][0].peak_bytes / 1e6:9.1f}"
            f"{statistics.mean(errors):9.4f} ",
            *(f"{each:.4f}" for each in errors),
            flush=True,
        )
    return outcomes


if __name__ == "__main__":
    main()
