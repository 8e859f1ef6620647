"""Compiles the kernels that a run needs before anything is timed."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from halfwave.warming import CallRecorder


def warm_up(calls: Iterable[Callable[[], object]]) -> int:
    """Records `calls`, and runs each distinct convolution once. Returns how many there were."""
    recorder = CallRecorder()
    # The measurement meets a failure again, and reports it.
    for call in calls:
        with suppress(RuntimeError, ValueError), recorder:
            call()
    with suppress(RuntimeError, ValueError):
        recorder.perform()
    return len(recorder.requests)
