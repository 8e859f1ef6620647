"""The convolutions that are measured, and the speed-up that each should reach."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    channels: int
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    target: float | None = None  # Speed-up over the best peer, in the default dtype and layout.
    out_channels: int | None = None  # None for depthwise.
    dilation: int = 1

    @property
    def depthwise(self) -> bool:
        return self.out_channels is None

    @property
    def groups(self) -> int:
        return self.channels if self.depthwise else 1

    @property
    def padding(self) -> str:
        return (
            "causal" if any(each in self.name for each in ("causal", "evo2", "hyena")) else "same"
        )

    @property
    def options(self) -> dict[str, Any]:
        return {"padding": self.padding, "dilation": self.dilation, "groups": self.groups}

    @property
    def device(self) -> str:
        return "cpu" if self.name.startswith("cpu-") else "cuda"

    @property
    def dtype(self) -> torch.dtype:
        wide = self.device == "cpu" or self.name.startswith("psf-")
        return torch.float32 if wide else torch.bfloat16

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels or self.channels, self.channels // self.groups, *self.kernel)

    def target_for(self, device: str, dtype: torch.dtype, channels_last: bool) -> float | None:
        if device != self.device or self.target is None:
            return None
        if dtype != self.dtype:
            has_target = dtype == torch.float32 and self.name in _FP32_CASES and not channels_last
            return 3 if has_target else None
        if self.name.endswith("-cl"):
            return self.target if channels_last else None
        if not channels_last:
            return self.target
        has_target = device == "cuda" and self.depthwise and len(self.size) == 2
        return 0.8 * self.target if has_target else None


def _causal(batch: int, channels: int, length: int, target: float) -> Case:
    return Case(f"causal-{length}", batch, channels, (length,), (length,), target)


_FP32_CASES = ("replk-56-k31", "replk-28-k29", "causal-1024")

CASES = (
    Case("replk-56-k31", 64, 128, (56, 56), (31, 31), 16),
    Case("replk-28-k29", 64, 256, (28, 28), (29, 29), 22),
    Case("replk-14-k27", 64, 512, (14, 14), (27, 27), 28),
    Case("replk-7-k13", 64, 1024, (7, 7), (13, 13), 12),
    Case("unireplk-14-k13", 128, 384, (14, 14), (13, 13), 24),
    Case("slak-56-k51x5", 64, 124, (56, 56), (51, 5), 16),
    Case("convnext-56-k7", 128, 96, (56, 56), (7, 7), 5),
    Case("convnext-28-k7", 128, 192, (28, 28), (7, 7), 6),
    Case("convnext-14-k7", 128, 384, (14, 14), (7, 7), 4.5),
    Case("convnext-7-cl", 128, 768, (7, 7), (7, 7), 3),
    Case("seg-256-k31", 8, 128, (256, 256), (31, 31), 11),
    Case("mednext-128-k5", 2, 32, (128, 128, 128), (5, 5, 5), 24),
    Case("uxnet-48-k7", 2, 96, (48, 48, 48), (7, 7, 7), 12),
    # Layers of detectors and segmenters: odd sizes, small batches, dilation and strips.
    Case("odd-100x167-k7", 8, 192, (100, 167), (7, 7)),
    Case("odd-single-k7", 1, 96, (128, 128), (7, 7)),
    Case("odd-pair-k13", 2, 256, (50, 84), (13, 13)),
    Case("odd-dilated-k7", 64, 64, (56, 56), (7, 7), dilation=3),
    Case("odd-strip-1x21", 16, 128, (64, 64), (1, 21)),
    Case("odd-strip-21x1", 16, 128, (64, 64), (21, 1)),
    _causal(64, 768, 256, 16),
    _causal(64, 768, 512, 15),
    _causal(64, 768, 1024, 11),
    _causal(32, 768, 2048, 6),
    _causal(16, 768, 4096, 5),
    _causal(8, 768, 8192, 5),
    _causal(8, 768, 16384, 5),
    _causal(4, 256, 65536, 4.5),
    _causal(2, 256, 262144, 4),
    _causal(1, 256, 1048576, 3.5),
    Case("evo2-medium", 1, 4096, (8192,), (128,), 22),
    Case("evo2-long-8k", 1, 4096, (8192,), (8192,), 5),
    Case("hyenadna-32k", 4, 256, (32770,), (32770,), 4),
    Case("dense-32-k5", 128, 128, (32, 32), (5, 5), 1.5, out_channels=128),
    Case("dense-32-k9", 128, 128, (32, 32), (9, 9), 5, out_channels=128),
    Case("dense-32-k13", 128, 128, (32, 32), (13, 13), 10, out_channels=128),
    Case("dense-128-k15", 16, 64, (128, 128), (15, 15), 7, out_channels=64),
    Case("dense1d-4096-k129", 32, 256, (4096,), (129,), 18, out_channels=256),
    Case("sinc-16000-k251", 64, 1, (16000,), (251,), 9, out_channels=80),
    Case("dense3d-64-k7", 2, 32, (64, 64, 64), (7, 7, 7), 9, out_channels=32),
    Case("global-64", 32, 256, (64, 64), (127, 127), 12),
    Case("global-128", 8, 256, (128, 128), (255, 255), 5),
    Case("psf-2048-k129", 4, 3, (2048, 2048), (129, 129), 2.5),
    Case("psf-3d", 1, 2, (64, 512, 512), (31, 31, 31), 2),
    # These targets are the least for each. The geometric mean should reach 6, and 15 with backward.
    Case("cpu-56-k31", 8, 128, (56, 56), (31, 31), 2.5),
    Case("cpu-28-k13", 32, 64, (28, 28), (13, 13), 2.5),
    Case("cpu-14-k27", 8, 512, (14, 14), (27, 27), 2.5),
    Case("cpu-dense-32-k13", 32, 64, (32, 32), (13, 13), 2.5, out_channels=64),
    Case("cpu-causal-4096", 8, 128, (4096,), (4096,), 2),
    Case("cpu-fir-k1025", 2, 8, (262144,), (1025,), 2.5),
    Case("cpu-48-k7", 1, 32, (48, 48, 48), (7, 7, 7), 2.5),
)


def select(patterns: list[str]) -> list[Case]:
    """The cases that match any of the names or globs. Each must match one at least."""
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in CASES):
            raise ValueError(f"no case matches '{pattern}'; --list shows them")
    return [case for case in CASES if any(fnmatchcase(case.name, each) for each in patterns)]
