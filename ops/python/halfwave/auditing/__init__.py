"""Which of a model's convolutions and transforms can drop to which precision."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from halfwave.auditing import measuring
from halfwave.auditing.calls import Call, Convolution
from halfwave.auditing.records import Errors, Layer, Trial
from halfwave.auditing.report import Report
from halfwave.auditing.runs import AuditedModel
from halfwave.auditing.selection import CHOOSERS, Criteria, recommend
from halfwave.conversion import Chooser
from halfwave.functional import check_settings
from halfwave.overriding import in_force

__all__ = ["Errors", "Layer", "Report", "Trial", "audit"]

_progress = partial(tqdm, leave=False, disable=None)  # Shown only on a terminal.
_TOLERANCE = 2e-3


def _chooser(layers: str | Iterable[str] | Chooser | None) -> Chooser:
    if callable(layers):
        return layers
    patterns = ["*"] if layers in (None, "all") else [layers] if isinstance(layers, str) else layers
    globs = [glob for each in patterns or () for glob in (each, f"{each}.*")]
    return lambda name, _module: any(fnmatchcase(name, glob) for glob in globs)


def _natively(call: Call, format: str) -> Tensor:
    if isinstance(call, Convolution) and call.is_real:
        return call.run_natively(format)
    return call.run_baseline()


def audit(
    model: torch.nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Tensor] | None = None,
    precisions: Iterable[str] = ("fp32", "fp16", "bf16"),
    layers: str | Iterable[str] | Chooser | None = None,
    tolerance: float | None = None,
    prefer: str = "fastest",
    training: bool = True,
) -> Report:
    """Measures each convolution and transform of `model(*inputs, **kwargs)` in each precision.

    The model runs in its present mode, and under the caller's autocast. It runs on copies of the
    inputs, and after each run its state and the random number generators are restored.

    Args:
        loss: maps the model's output to the scalar whose gradients are measured. The default is a
            fixed random projection of the output.
        precisions: the operand formats to try in FFT convolution.
        layers: measure only the calls within these modules: a name or glob, several, or a function
            of a module's name and the module.
        tolerance: the largest relative L2 error allowed in a layer. The default is 2e-3, or a tenth
            over the error that the layer has today if that is more.
        prefer: among settings within the tolerance, recommend the "fastest" on this device, or the
            "narrowest" format even if it is simulated.
        training: whether gradients count towards the tolerance and the times.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"argument 'model' must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(precisions, Iterable) and not isinstance(precisions, str):
        precisions = list(precisions)  # An iterator could be read only once.
    if not isinstance(precisions, list) or not precisions or "auto" in precisions:
        raise ValueError(f"precisions must list formats, such as ['fp16'], not {precisions!r}")
    for precision in precisions:
        check_settings(precision, "fft")
    if tolerance is not None and not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    if prefer not in CHOOSERS:
        raise ValueError(f"prefer must be one of {list(CHOOSERS)}, not {prefer!r}")
    criteria = Criteria(tolerance or _TOLERANCE, prefer, training, tolerance is None)

    with torch.inference_mode(False), torch.enable_grad(), in_force(None):
        audited = AuditedModel(model, inputs, kwargs or {}, _chooser(layers))
        recording = audited.record(loss)
        measured = {}
        for name, samples in (bar := _progress(recording.samples.items(), "Layers")):
            bar.set_postfix_str(name)
            call = samples[0].call
            trials, cancellation = measuring.measure(samples, precisions, training)
            measured[name] = Layer(
                name,
                tuple(call.operands[0].shape),
                tuple(size for each in call.operands[1:] for size in each.shape),
                len(samples),
                call.convertible,
                cancellation,
                trials,
                *recommend(trials, criteria),
                gaussian_gradient=name in recording.unreached,
                kind=call.kind,
            )

        def as_recommended(call: Call) -> Tensor:
            if not call.convertible or call.name not in measured:
                return call.run_baseline()
            return call.run(measured[call.name].precision, measured[call.name].algorithm)

        variants: dict[str, Callable[[Call], Tensor]] = {
            **{
                f"native {each}": partial(_natively, format=each)
                for each in measuring.NATIVE
                if any(f"native {each}" in layer.trials for layer in measured.values())
            },
            **{f"fft {each}": methodcaller("run", each, "fft") for each in precisions},
            "recommended": as_recommended,
        }
        changes = {
            label: measuring.output_change(audited.outputs_with(convolve), recording.outputs)
            for label, convolve in _progress(variants.items(), "Whole model")
        }
    return Report(measured, changes, recording.skipped, criteria, recording.device)
