"""A Fourier-domain acceleration search for pulsars, in fp32, fp16 and bf16.

A pulsar in orbit drifts in frequency, which smears its power over many Fourier bins. Convolving the
bins with a template for that drift gathers it again. docs/guide/signals.md has the results.
"""

import argparse
import functools
import math
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import halfwave

warnings.filterwarnings("ignore", "ComplexHalf support is experimental")

DRIFTS = torch.arange(-96, 97, 2)  # In bins, over the whole observation.
TAPS = 136
# Noise has the mean power 1, and passes this once in 10^13 cells of the plane.
THRESHOLD = 30.0
SEGMENT = 128  # Bins. One pulsar's trace in the plane is narrower.
PULSAR_SPACING = 4 * SEGMENT

Convolve = Callable[[Tensor, Tensor], Tensor]


class Peaks(NamedTuple):
    bin: Tensor
    drift: Tensor
    snr: Tensor  # Power, over the noise's mean power.


class Row(NamedTuple):
    found: int  # Of the injected pulsars.
    mean_snr_change: float  # These three compare the peaks with those of Halfwave's fp32.
    worst_snr_change: float
    same_cell: float
    convolution_ms: float
    search_ms: float


def phase(frequency: Tensor | float, drift: Tensor, times: Tensor) -> Tensor:
    """Over times from 0 to 1, with this mean frequency in bins."""
    return 2 * math.pi * times * (frequency + drift / 2 * (times - 1))


def make_templates() -> Tensor:
    """Each drift's own Fourier bins, reversed and conjugated, with norm 1."""
    times = torch.arange(1 << 14, dtype=torch.float64) / (1 << 14)
    responses = torch.fft.fft(torch.exp(1j * phase(0.0, DRIFTS[:, None], times)))
    templates = responses[:, (TAPS - 1) // 2 - torch.arange(TAPS)].conj()
    return F.normalize(templates, dim=1).to(torch.complex64)


def observe(samples: int, count: int, device: str) -> tuple[Tensor, Peaks]:
    """White noise of variance 1 with `count` pulsars in it, from barely detectable to bright."""
    places = torch.randperm(samples // 2 // PULSAR_SPACING - 2)[:count].sort().values + 1
    frequency, drift, brightness = torch.rand(3, count, dtype=torch.float64)
    pulsars = Peaks(
        bin=places * PULSAR_SPACING + SEGMENT * frequency,
        drift=DRIFTS[-1] * (2 * drift - 1),
        snr=50 * 200**brightness,
    )
    times = torch.arange(samples, dtype=torch.float64, device=device) / samples
    series = torch.randn(samples).to(times)
    for bin, drift, snr in zip(*pulsars, strict=True):
        start = 2 * math.pi * torch.rand(())
        series += 2 * (snr / samples).sqrt() * torch.cos(start + phase(bin, drift, times))
    return series.float(), pulsars


def fourier_bins(series: Tensor) -> Tensor:
    bins: Tensor = torch.fft.rfft(series, norm="ortho")[:-1]
    return bins


def overlap_save_power(bins: Tensor, templates: Tensor, size: int = 2048) -> Tensor:
    """What `filter_bank(bins, templates, power=True)` gives, by `torch.fft` in fp32."""
    taps = templates.shape[1]
    step = size - taps + 1
    blocks = F.pad(bins, (taps // 2, size)).unfold(0, size, step)
    products = torch.fft.fft(templates, size, norm="forward")[:, None] * torch.fft.fft(blocks)
    kept = torch.fft.ifft(products, norm="forward")[..., taps - 1 :]
    power: Tensor = kept.real.square().addcmul_(kept.imag, kept.imag)
    return power.flatten(1)[:, : len(bins)]


def power_in_fp16(bins: Tensor, templates: Tensor) -> Tensor:
    """The plane itself is fp16 too, which halves its traffic. It holds powers of up to 65504."""
    return halfwave.filter_bank(bins.chalf(), templates.chalf(), power=True, precision="fp16")


def find_peaks(plane: Tensor) -> Peaks:
    """The strongest cell of each segment that beats the threshold and both its neighbours."""
    snr, place = plane.amax(0).view(-1, SEGMENT).max(1)
    rivals = F.max_pool1d(snr[None], 3, stride=1, padding=1)[0].clamp_min(THRESHOLD)
    (segments,) = torch.nonzero(snr >= rivals, as_tuple=True)
    bins = segments * SEGMENT + place[segments]
    return Peaks(bins.cpu(), DRIFTS[plane[:, bins].argmax(0).cpu()], snr[segments].cpu().float())


def search(series: Tensor, templates: Tensor, convolve: Convolve) -> Peaks:
    return find_peaks(convolve(fourier_bins(series), templates))


def nearest(peaks: Peaks, bins: Tensor) -> Peaks:
    indices = (peaks.bin - bins[:, None]).abs().argmin(1)
    return Peaks(*(column[indices] for column in peaks))


def milliseconds(call: Callable[[], object], device: str, repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        torch.get_device_module(device).synchronize()
        return 1e3 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(repeats))


WAYS: dict[str, Convolve] = {"torch.fft": overlap_save_power} | {
    precision: functools.partial(halfwave.filter_bank, power=True, precision=precision)
    for precision in ("fp32", "fp16", "bf16")
}
WAYS["fp16 plane"] = power_in_fp16


def compare(series: Tensor, pulsars: Peaks, repeats: int) -> dict[str, Row]:
    device = series.device.type
    bins, templates = fourier_bins(series), make_templates().to(device)
    reference = search(series, templates, WAYS["fp32"])
    rows = {}
    for name, convolve in WAYS.items():
        peaks = search(series, templates, convolve)
        twins = nearest(peaks, reference.bin)
        change = (twins.snr / reference.snr - 1).abs()
        same = ((twins.bin == reference.bin) & (twins.drift == reference.drift)).double()
        rows[name] = Row(
            int(((nearest(peaks, pulsars.bin).bin - pulsars.bin).abs() <= 2).sum()),
            float(change.mean()),
            float(change.max()),
            float(same.mean()),
            milliseconds(functools.partial(convolve, bins, templates), device, repeats),
            milliseconds(functools.partial(search, series, templates, convolve), device, repeats),
        )
    return rows


def report(rows: dict[str, Row]) -> None:
    print(f"{'':16}{'Change in SNR':>18}{'In the':>11}{'Convolution':>27}{'Whole search':>27}")
    print(f"{'':10}{'found':>6}{'mean':>9}{'worst':>9}{'same cell':>11}", end="")
    print(2 * f"{'ms':>9}{'x fp32':>9}{'x torch':>9}")
    for name, row in rows.items():
        print(
            f"{name:10}{row.found:6}{row.mean_snr_change:9.4%}{row.worst_snr_change:9.4%}", end=""
        )
        print(f"{row.same_cell:11.1%}", end="")
        for column in ("convolution_ms", "search_ms"):
            own, fp32, peer = (getattr(r, column) for r in (row, rows["fp32"], rows["torch.fft"]))
            print(f"{own:9.2f}{fp32 / own:9.2f}{peer / own:9.2f}", end="")
        print()


def patches(series: Tensor, pulsars: Peaks) -> dict[str, Tensor]:
    """The plane around a bright pulsar that drifts by about 40 bins, in each precision."""
    middle = int(pulsars.bin[(pulsars.snr.log() - (pulsars.drift - 40).abs() / 8).argmax()])
    bins, templates = fourier_bins(series), make_templates().to(series.device)
    return {
        name: WAYS[name](bins, templates)[:, middle - SEGMENT : middle + SEGMENT + 1].cpu().clone()
        for name in ("fp32", "fp16", "bf16")
    }


def draw(planes: dict[str, Tensor], path: Path) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    panels = {"The plane in fp16": planes["fp16"]} | {
        f"|{name} - fp32|": (planes[name] - planes["fp32"]).abs() for name in ("fp16", "bf16")
    }
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True)
    scale = LogNorm(1e-3, float(planes["fp32"].max()), clip=True)
    extent = (-SEGMENT - 0.5, SEGMENT + 0.5, int(DRIFTS[0]) - 1, int(DRIFTS[-1]) + 1)
    for axes, (title, values) in zip(row, panels.items(), strict=True):
        image = axes.imshow(
            values.numpy(), "magma", scale, aspect="auto", origin="lower", extent=extent
        )
        axes.set(title=title, xlabel="Fourier bins from the pulsar")
    row[0].set_ylabel("Drift, in bins")
    figure.colorbar(image, ax=row, label="Power / mean noise power")
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> dict[str, Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--log2-samples",
        type=int,
        choices=range(12, 26),
        metavar="12..25",
        help="default: 23 on a GPU, and 17 on the CPU",
    )
    add("--pulsars", type=int, help="default: 500, or as many as fit")
    add("--picture", type=Path, help="where to save a picture of the plane")
    options = parser.parse_args(arguments)
    on_gpu = options.device == "cuda"
    samples = 1 << (options.log2_samples or (23 if on_gpu else 17))
    room = samples // 2 // PULSAR_SPACING - 2
    count = min(500, room) if options.pulsars is None else options.pulsars
    if not 1 <= count <= room:
        parser.error(f"{samples} samples have room for 1 to {room} pulsars")

    torch.manual_seed(0)
    series, pulsars = observe(samples, count, options.device)
    print(f"{count} pulsars in {samples} samples, {len(DRIFTS)} templates, on {options.device}")
    rows = compare(series, pulsars, repeats=21 if on_gpu else 1)
    report(rows)
    if options.picture:
        draw(patches(series, pulsars), options.picture)
    return rows


if __name__ == "__main__":
    main()
