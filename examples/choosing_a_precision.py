"""Audits two filters on synthetic signals: one that suits 16 bits, and one that does not.

docs/guide/precision.md goes through the results.
"""

import math

import torch
from torch import Tensor

import halfwave

LENGTH = 4096
PRECISIONS = ("fp32", "fp16", "bf16")


def layer_of(taps: Tensor) -> torch.nn.Conv1d:
    layer = torch.nn.Conv1d(1, 1, len(taps), bias=False)
    layer.load_state_dict({"weight": taps.reshape(1, 1, -1)})
    return layer


def echoes_in_noise() -> tuple[torch.nn.Conv1d, Tensor]:
    """A matched filter, and 16 recordings that each hide its chirp under louder noise."""
    time = torch.linspace(0, 1, 511)
    chirp = torch.sin(math.pi * 200 * time**2)
    recordings = torch.randn(16, 1, LENGTH)
    for recording in recordings:
        delay = int(torch.randint(LENGTH - len(chirp), ()))
        recording[0, delay : delay + len(chirp)] += 0.5 * chirp
    return layer_of(chirp), recordings


def ripples_on_an_offset() -> tuple[torch.nn.Conv1d, Tensor]:
    """A filter that removes the local mean, and air pressures in pascals that vary by about 10."""
    taps = torch.full((255,), -1 / 255)
    taps[127] += 1
    return layer_of(taps), 101_325 + 10 * torch.randn(16, 1, LENGTH)


def audit(title: str, layer: torch.nn.Conv1d, signal: Tensor) -> halfwave.Report:
    report = halfwave.audit(
        layer, signal, precisions=PRECISIONS, training=False, prefer="narrowest"
    )
    print(f"\n## {title}\n\n{report}")
    return report


def main() -> dict[str, halfwave.Report]:
    torch.manual_seed(0)
    detector, recordings = echoes_in_noise()
    echoes = audit("Echoes in noise", detector, recordings)
    delays = detector(recordings).argmax(-1)
    agreed = int((echoes.apply(detector)(recordings).argmax(-1) == delays).sum())
    print(f"\nAs recommended, {agreed} of {len(delays)} delays are the same as in fp32.")

    high_pass, pressures = ripples_on_an_offset()
    ripples = audit("Ripples on an offset", high_pass, pressures)
    centred = audit("The same, centred first", high_pass, pressures - pressures.mean(-1, True))
    return {"echoes": echoes, "ripples": ripples, "centred": centred}


if __name__ == "__main__":
    main()
