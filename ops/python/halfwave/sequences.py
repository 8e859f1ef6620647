"""Long convolutions of sequences: y[t] = sum over j of k[j] x[t - j]."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from halfwave import _arguments, _sequence_transforms
from halfwave._library import ops
from halfwave.inspection import ErrorNorms

_long_conv: Callable[..., Tensor] = ops.long_conv.default
_stream_step: Callable[..., tuple[Tensor, list[Tensor]]] = ops.stream_step.default

_sequence_transforms.register()


def _gate(name: str, gate: Tensor | None, input: Tensor) -> Tensor | None:
    """Broadcast, if it can be. The operator refuses any other."""
    gate = _arguments.optional_tensor(name, gate)
    if gate is None or gate.shape == input.shape or gate.dim() > input.dim():
        return gate
    sizes = zip(reversed(gate.shape), reversed(input.shape), strict=False)
    return gate.expand_as(input) if all(own in (1, size) for own, size in sizes) else gate


def _call(
    input: Tensor,
    kernel: Tensor,
    pregate: Tensor | None,
    postgate: Tensor | None,
    skip: Tensor | None,
    mode: str,
    precision: str,
    algorithm: str,
    cu_seqlens: Tensor | None,
) -> tuple[Any, ...]:
    return (
        _arguments.tensor("input", input),
        _arguments.tensor("kernel", kernel),
        _gate("pregate", pregate, input),
        _gate("postgate", postgate, input),
        _arguments.optional_tensor("skip", skip),
        _arguments.string("mode", mode),
        _arguments.string("precision", precision),
        _arguments.string("algorithm", algorithm),
        _arguments.optional_tensor("cu_seqlens", cu_seqlens),
    )


def long_conv(
    input: Tensor,
    kernel: Tensor,
    *,
    mode: str = "causal",
    pregate: Tensor | None = None,
    postgate: Tensor | None = None,
    skip: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    precision: str = "auto",
    algorithm: str = "auto",
) -> Tensor:
    """`postgate * (conv(pregate * input, kernel) + skip * pregate * input)`.

    Args:
        input: [batch, channels, length]. If it is a transposed view, so is the result.
        kernel: [channels or groups, taps], with an optional batch axis. It may be fp32 beside a
            16-bit input.
        mode: "causal", in which no input changes a bit of an earlier output; "strict", which keeps
            that in a named precision too; "circular"; or "same", which is two-sided.
        pregate, postgate: with the input's dtype. They broadcast to its sizes.
        skip: [channels]. It too may be fp32 beside a 16-bit input.
        cu_seqlens: where each of the sequences that are packed along the length starts, and the
            last one ends.
        precision, algorithm: as for `conv2d`.
    """
    return _long_conv(
        *_call(input, kernel, pregate, postgate, skip, mode, precision, algorithm, cu_seqlens)
    )


class LongConvErrorNorms(ErrorNorms):
    """Unpacks as `ErrorNorms` does. The rest are None without their operand or a `grad_output`."""

    grad_pregate: Tensor | None = None  # [batch, channels]
    grad_postgate: Tensor | None = None  # [batch, channels]
    grad_skip: Tensor | None = None  # [channels]


def long_conv_error_bound(
    input: Tensor,
    kernel: Tensor,
    *,
    mode: str = "causal",
    pregate: Tensor | None = None,
    postgate: Tensor | None = None,
    skip: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    precision: str = "auto",
    algorithm: str = "auto",
    grad_output: Tensor | None = None,
) -> LongConvErrorNorms:
    """A ceiling on the error of this call of `long_conv` against exact arithmetic.

    `grad_weight` is the kernel's, and has its sizes without the taps.
    """
    call = _call(input, kernel, pregate, postgate, skip, mode, precision, algorithm, cu_seqlens)
    gradient = _arguments.optional_tensor("grad_output", grad_output)
    fields = ops.long_conv_error_bound.default(*call[:-1], gradient, call[-1])
    norms = LongConvErrorNorms(*fields[:3])
    norms.grad_pregate, norms.grad_postgate, norms.grad_skip = fields[3:]
    return norms


def _eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """A stream's work depends on where in its signal it is, so no graph would fit twice."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


class StreamingConv1d(torch.nn.Module):
    """Gives `long_conv`'s causal result chunk by chunk, with no added latency. For inference.

    `kernel` is as for `long_conv`. It becomes a buffer that shares the argument's memory,
    and a stream reads it once, at its first chunk.
    """

    kernel: Tensor

    def __init__(self, kernel: Tensor) -> None:
        super().__init__()
        ops.check_stream_kernel.default(_arguments.tensor("kernel", kernel))
        self.register_buffer("kernel", kernel.detach())
        self._state: list[Tensor] = []

    def reset(self) -> None:
        """Starts a new stream."""
        self._state = []

    def select(self, indices: Tensor | Sequence[int]) -> None:
        """Reorders or repeats the items: item i goes on from item `indices[i]`."""
        select = _eager(ops.stream_select.default)
        self._state = select(self._state, torch.as_tensor(indices))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *rest)
        if prefix + "kernel" in state_dict:
            self.reset()

    def forward(self, chunk: Tensor) -> Tensor:
        """[batch, channels, any length] to the outputs for those same samples."""
        output: Tensor = _eager(self._step)(_arguments.tensor("chunk", chunk))
        return output

    def _step(self, chunk: Tensor) -> Tensor:
        # A module's own ways to get and set attributes would take a tenth of a token's time.
        output, state = _stream_step(chunk, self._buffers["kernel"], self._state)
        vars(self)["_state"] = state
        return output

    def error_bound(self, signal: Tensor) -> ErrorNorms:
        """A ceiling on the error of a whole stream of `signal`, however it is cut into chunks."""
        norms = ops.stream_error_bound.default(_arguments.tensor("signal", signal), self.kernel)
        return ErrorNorms(norms, None, None)

    def extra_repr(self) -> str:
        return f"kernel={list(self.kernel.shape)}"
