"""What `audit` returns."""

import json
import math
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map_only

from halfwave.auditing import loading, table
from halfwave.auditing.records import Layer
from halfwave.auditing.selection import Criteria
from halfwave.conversion import Model, convert_layer, is_convertible, weight_shape
from halfwave.functional import check_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    layers: dict[str, Layer]  # By name, in the order of their first calls.
    output_change: dict[str, float]  # Of the worst output, with every convolution done that way.
    skipped: dict[str, str]  # Why each was not measured.
    criteria: Criteria
    device: str

    def __repr__(self) -> str:
        layers = list(self.layers.values())
        parts = (
            table.summary(layers, self.output_change, self.skipped, self.criteria),
            table.layers(layers, self.criteria, self.device),
            table.output_changes(self.output_change),
            *table.skipped(self.skipped),
        )
        return "\n".join(parts)

    def apply(self, model: Model) -> Model:
        """Converts the audited layers of `model` to their recommended settings, in place.

        Raises ValueError, and changes nothing, if `model` lacks one of them. Returns `model`.
        """
        modules = dict(model.named_modules())
        layers = [layer for layer in self.layers.values() if layer.convertible]
        for layer in layers:
            check_settings(layer.precision, layer.algorithm)  # A saved report may be edited.
            module = modules.get(layer.name)
            if not (
                module and is_convertible(module) and weight_shape(module) == layer.weight_shape
            ):
                raise ValueError(
                    f"this is not the audited model: it has no convolution '{layer.name}' "
                    f"with a weight of shape {layer.weight_shape}"
                )
        for layer in layers:
            convert_layer(modules[layer.name], layer.precision, layer.algorithm)
        return model

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """The report as JSON, also written to `path` if one is given. Infinities become null."""
        content: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "torch": torch.__version__,
            **asdict(self),
        }
        for trial in (
            each for layer in content["layers"].values() for each in layer["trials"].values()
        ):
            if trial["worst_block"] is None:  # null would read as infinity.
                del trial["worst_block"]
        content = tree_map_only(float, lambda x: x if math.isfinite(x) else None, content)
        text = json.dumps(content, indent=1) + "\n"
        if path is not None:
            Path(path).write_text(text)
        return text

    @classmethod
    def from_json(cls, path: str | PathLike[str]) -> "Report":
        """Reads the file that `to_json` wrote. Raises ValueError, with its name, for any other."""
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["version"] != FORMAT_VERSION:
                raise ValueError(f"its version is {saved['version']!r}, not {FORMAT_VERSION}")
            return cls(
                {name: loading.layer(each) for name, each in saved["layers"].items()},
                loading.figures(saved["output_change"]),
                saved["skipped"],
                loading.criteria(saved["criteria"]),
                saved["device"],
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: cannot be read as an audit ({error!r})") from error

    def plot(self, path: str | PathLike[str] | None = None) -> "Figure":
        """Draws the report with matplotlib, and saves it to `path` if one is given."""
        from halfwave.auditing.plot import draw  # matplotlib is optional.

        figure = draw(list(self.layers.values()), self.output_change, self.criteria, self.device)
        if path is not None:
            figure.savefig(path)
        return figure
