"""Which of a model's convolutions can drop to which precision."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from halfwave.auditing import measuring
from halfwave.auditing.calls import Call
from halfwave.auditing.records import Errors, Layer, Trial
from halfwave.auditing.report import Report
from halfwave.auditing.runs import AuditedModel
from halfwave.auditing.selection import CHOOSERS, Criteria, recommend
from halfwave.functional import check_settings

__all__ = ["Errors", "Layer", "Report", "Trial", "audit"]

_progress = partial(tqdm, leave=False, disable=None)  # Shown only on a terminal.


def audit(
    model: torch.nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Tensor] | None = None,
    precisions: Iterable[str] = ("fp32", "fp16", "bf16"),
    tolerance: float = 2e-3,
    prefer: str = "fastest",
    training: bool = True,
) -> Report:
    """Measures each convolution of `model(*inputs, **kwargs)` in each precision.

    The model runs in its present mode, and under the caller's autocast. It runs on copies of the
    inputs, and after each run its state and the random number generators are restored.

    Args:
        loss: maps the model's output to the scalar whose gradients are measured. The default is a
            fixed random projection of the output.
        precisions: the operand formats to try in FFT convolution.
        tolerance: the largest relative L2 error allowed in a layer.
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
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    if prefer not in CHOOSERS:
        raise ValueError(f"prefer must be one of {list(CHOOSERS)}, not {prefer!r}")
    criteria = Criteria(tolerance, prefer, training)

    with torch.inference_mode(False), torch.enable_grad():
        audited = AuditedModel(model, inputs, kwargs or {})
        recording = audited.record(loss)
        layers = {}
        for name, samples in _progress(recording.samples.items(), "Layers"):
            call = samples[0].call
            trials, cancellation = measuring.measure(samples, precisions, training)
            layers[name] = Layer(
                name,
                tuple(call.input.shape),
                tuple(call.weight.shape),
                len(samples),
                call.convertible,
                cancellation,
                trials,
                *recommend(trials, criteria),
                gaussian_gradient=name in recording.unreached,
            )

        def as_recommended(call: Call) -> Tensor:
            if not call.convertible or call.name not in layers:
                return call.run_directly()
            return call.run(layers[call.name].precision, layers[call.name].algorithm)

        variants: dict[str, Callable[[Call], Tensor]] = {
            **{
                f"native {each}": partial(Call.run_natively, format=each)
                for each in measuring.NATIVE
            },
            **{
                f"fft {each}": partial(Call.run, precision=each, algorithm="fft")
                for each in precisions
            },
            "recommended": as_recommended,
        }
        changes = {
            label: measuring.output_change(audited.outputs_with(convolve), recording.outputs)
            for label, convolve in _progress(variants.items(), "Whole model")
        }
    return Report(layers, changes, recording.skipped, criteria, recording.device)
