"""Time and memory of one call, on the CPU or a GPU."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Call = Callable[[], Sequence[Tensor]]

_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 20


class Timing(NamedTuple):
    ms: float
    host_ms: float  # Until the call returns, which on a GPU is before the work is done.


class Meter:
    """Measures on the CPU."""

    device = "cpu"
    patience_ms = 1000.0  # Slow calls get fewer samples.
    copy_bytes = 128 << 20

    def sample(self, call: Call) -> Timing:
        start = time.perf_counter()
        call()
        ms = 1e3 * (time.perf_counter() - start)
        return Timing(ms, ms)

    def time(self, call: Call, cap_ms: float = math.inf) -> Timing:
        """The median over calls, of which none starts after `cap_ms`. `call` has been warmed up."""
        samples: list[Timing] = []
        while len(samples) < _MOST_SAMPLES:
            samples.append(self.sample(call))
            spent = sum(each.ms for each in samples)
            if spent >= cap_ms or (spent >= self.patience_ms and len(samples) >= _FEWEST_SAMPLES):
                break
        return Timing(*(statistics.median(column) for column in zip(*samples, strict=True)))

    def peak(self, call: Call) -> tuple[Sequence[Tensor], int]:
        """The call's results, and the most bytes that it held at once, those included."""
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            results = call()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = (event.nbytes() for event in events if event.name() == "[memory]")
        return results, max(itertools.accumulate(changes, initial=0))

    def copy_rate(self) -> float:
        """Bytes read and written each millisecond by a plain copy."""
        source, destination = torch.ones(2, self.copy_bytes // 4, device=self.device)
        destination.copy_(source)
        return 2 * self.copy_bytes / self.time(lambda: [destination.copy_(source)]).ms


class CudaMeter(Meter):
    """Times with events, from a flushed L2 cache, leaving out the host's gaps between kernels."""

    device = "cuda"
    patience_ms = 100.0
    copy_bytes = 1 << 30

    _SLEEP_CYCLES = tuple(2_000_000 << doubling for doubling in range(6))  # About 1 to 32 ms.

    def __init__(self) -> None:
        self._flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")

    def sample(self, call: Call) -> Timing:
        # The GPU sleeps while the host queues the whole call. If it woke early, sleep for longer.
        for cycles in self._SLEEP_CYCLES:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self._flush.zero_()
            torch.cuda._sleep(cycles)
            start.record()
            host_ms = super().sample(call).ms
            end.record()
            woke_early = start.query()
            end.synchronize()
            ms = start.elapsed_time(end)
            if not woke_early or ms > self.patience_ms:
                break
        return Timing(ms, host_ms)

    def peak(self, call: Call) -> tuple[Sequence[Tensor], int]:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        results = call()
        return results, torch.cuda.max_memory_allocated() - before


def meter_for(device: str) -> Meter:
    return CudaMeter() if device == "cuda" else Meter()


def synchronize(device: str) -> None:
    torch.get_device_module(device).synchronize()
