"""Fits direct convolution's model to times from `scripts/bench calibrate` or `calibrate-cpu`."""

import argparse
import textwrap
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmark import direct_times

_FAMILIES = ("depthwise", "depthwise, channels-last", "dense and grouped")
_UNITS = 10
_DECAY = 2.0
# cuDNN is at times 30 times slower than on a like shape, and never much faster. The model aims
# low, the more so where times scatter, since a high estimate can make "auto" slower than torch.
_QUANTILE = 0.3
_HELD_OUT = 5  # One shape in so many.


def _columns(records: list[direct_times.Record]) -> list[Tensor]:
    """Each shape's family and features, and the logarithms of its terms and of its times."""
    rows = [(*direct_times.traits(shape, threads), ms) for shape, ms, threads in records]
    family, features, terms, ms = map(torch.tensor, zip(*rows, strict=True))
    return [family, features, terms.unflatten(1, (3, -1)).log(), (1e-3 * ms).log()]


def _errors(network: nn.Sequential, features: Tensor, terms: Tensor, times: Tensor) -> Tensor:
    return torch.logsumexp(network(features).view_as(terms) + terms, 2) - times


def _fit(features: Tensor, terms: Tensor, times: Tensor) -> nn.Sequential:
    torch.manual_seed(0)
    first, second = nn.Linear(features.shape[1], _UNITS), nn.Linear(_UNITS, terms[0].numel())
    network, centre = nn.Sequential(first, nn.Tanh(), second), features.mean(0)
    optimiser = torch.optim.LBFGS(
        network.parameters(), max_iter=400, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        errors = _errors(network, features - centre, terms, times)
        pinball = (errors.square() + 0.01).sqrt() + (1 - 2 * _QUANTILE) * errors
        total = pinball.sum() + _DECAY * (
            first.weight.square().sum() + second.weight.square().sum()
        )
        total.backward()
        return total

    optimiser.step(loss)
    network.requires_grad_(False)
    first.bias.sub_(first.weight @ centre)
    return network


def _table(name: str, layers: list[nn.Module]) -> str:
    tables = [torch.column_stack(list(each.parameters())).flatten().tolist() for each in layers]
    lines = [f"inline constexpr std::array<std::array<float, {len(tables[0])}>, 3> {name}{{{{"]
    for family, table in zip(_FAMILIES, tables, strict=True):
        text = "{" + ", ".join(f"{round(each, 3) + 0:g}" for each in table) + "},"
        lines += [f"    // {family}", *(f"    {line}" for line in textwrap.wrap(text, 96))]
    return "\n".join([*lines, "}};"])


def _header(device: str, networks: list[nn.Sequential]) -> str:
    title = f"The weights of the model in {device}_cost.cpp."
    return f"""// {title} `scripts/bench fit` writes this file.
#pragma once

#include <array>

namespace halfwave {{

// clang-format off
// NOLINTBEGIN
{_table(f"k{device.title()}DirectHidden", [each[0] for each in networks])}

{_table(f"k{device.title()}DirectFactors", [each[2] for each in networks])}
// NOLINTEND
// clang-format on

}}  // namespace halfwave
"""


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench fit", description=__doc__)
    times = Path(__file__).with_name("gpu_direct_times.jsonl")
    parser.add_argument("times", nargs="?", type=Path, default=times, help="default: an H200's")
    parser.add_argument("--out", type=Path, help="default: the device's weights in kernels/direct")
    options = parser.parse_args(arguments)
    records = direct_times.read(options.times)
    devices = {"cpu" if record.threads else "gpu" for record in records}
    if len(devices) != 1:
        parser.error(f"{options.times} must hold either a CPU's times or a GPU's")
    device = devices.pop()
    out = options.out or Path(f"kernels/direct/{device}_weights.h")
    families, *columns = _columns(records)

    networks = []
    for family, name in enumerate(_FAMILIES):
        data = [each[families == family] for each in columns]
        if len(data[0]) < _HELD_OUT:
            parser.error(f"{options.times} has too few shapes of the family '{name}'")
        held = torch.arange(len(data[0])) % _HELD_OUT == 0
        errors = _errors(_fit(*(each[~held] for each in data)), *(each[held] for each in data))
        low, middle, high = errors.exp().quantile(torch.tensor([0.1, 0.5, 0.9])).tolist()
        print(
            f"{name}: {len(held)} shapes. On those held out, estimate over time has the deciles "
            f"{low:.2f} and {high:.2f}, and the median {middle:.2f}"
        )
        networks.append(_fit(*data))
    out.write_text(_header(device, networks))
    print(f"Saved {out}")
    return 0
