"""What decides a run's figures besides its arm and seed, as far as that can be seen."""

import argparse
import functools
import inspect
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from dis import get_instructions
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import torch

_CONSTANT = Number | str | None | Enum | PurePath | torch.dtype | torch.device
_MOST_VALUES = 16  # A larger tensor is data, whose last bits may differ from run to run.


def describe_environment() -> dict[str, str]:
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "torch": str(torch.__version__),
        "Python": "{}.{}".format(*sys.version_info),  # Each has its own bytecode.
    }


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _as_text(value: Any, *, enter_mutable: bool) -> str:
    """Plain data in full, and of anything else a name. A list or a dict may be a mere log."""
    text = functools.partial(_as_text, enter_mutable=enter_mutable)
    if isinstance(value, _CONSTANT):
        return repr(value)
    if isinstance(value, frozenset):
        return text(tuple(sorted(map(text, value))))
    if isinstance(value, tuple) or (enter_mutable and isinstance(value, list)):
        return f"({', '.join(map(text, value))})"
    if enter_mutable and isinstance(value, dict):
        return text(tuple(value.items()))
    if inspect.isroutine(value) or inspect.isclass(value):
        return str(value.__name__)
    whole = functools.partial(_as_text, enter_mutable=True)
    if isinstance(value, argparse.Namespace):
        return whole(vars(value))
    if is_dataclass(value):
        return whole({each.name: getattr(value, each.name, None) for each in fields(value)})
    if isinstance(value, functools.partial):
        return whole((value.func, value.args, sorted(value.keywords.items())))
    if enter_mutable and isinstance(value, torch.Tensor):
        small = value.numel() <= _MOST_VALUES and not value.is_meta
        return f"Tensor {value.tolist() if small else list(value.shape)}"
    return type(value).__name__


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _variables(function: FunctionType) -> dict[str, Any]:
    """What `function` reads from around it, less what it assigns, such as a counter."""
    steps = [step for code in _nested(function.__code__) for step in get_instructions(code)]
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: value for name, value in function.__globals__.items() if name in read}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return {name: value for name, value in found.items() if name not in assigned}


def _code_checksum(function: FunctionType) -> str:
    """Of the bytecode, which comments and the function's place in its file do not change."""
    parts = [
        (code.co_code.hex(), code.co_names, _as_text(code.co_consts, enter_mutable=False))
        for code in _nested(function.__code__)
    ]
    return checksum(json.dumps(parts))


def _own_code(value: Any, module: str) -> list[Any]:
    """The functions and classes of `module` that `value` is, or wraps."""
    if isinstance(value, property):
        inner = value.fget
    elif isinstance(value, functools.partial | functools.cached_property):
        inner = value.func
    else:  # Static and class methods, caches, and the results of decorators.
        is_wrapper = callable(value) or isinstance(value, classmethod)
        inner = getattr(value, "__wrapped__", None) if is_wrapper else None
    # A wrapper takes its __module__ from what it wraps, but not its globals.
    is_own = (inspect.isclass(value) and value.__module__ == module) or (
        inspect.isfunction(value) and value.__globals__.get("__name__") == module
    )
    return [value] * is_own + ([] if inner is None else _own_code(inner, module))


def describe(train: Callable[..., Any]) -> dict[str, str]:
    """The code, arguments and constants of `train`, and of what it uses from its own module."""
    call = functools.partial(train)  # Of a partial, this is that one.
    train, arguments = call.func, (*call.args, *sorted(call.keywords.items()))
    found = {"the list of arguments": _as_text(arguments, enter_mutable=True)}
    root = inspect.unwrap(train.__func__ if inspect.ismethod(train) else train)
    if not inspect.isfunction(root):
        root = type(root)
    found["train"] = root.__qualname__

    given = train, root, *call.args, *call.keywords.values()
    pending = list(
        dict.fromkeys(code for each in given for code in _own_code(each, root.__module__))
    )
    for each in pending:
        if inspect.isclass(each):
            used = dict(vars(each)) | {f"base {i}": base for i, base in enumerate(each.__bases__)}
        else:
            used = _variables(each)
            defaults = each.__defaults__, tuple((each.__kwdefaults__ or {}).items())
            # Lambdas share one name, so each adds to its line.
            key = f"the code of {each.__qualname__}"
            own = _code_checksum(each) + _as_text(defaults, enter_mutable=True)
            found[key] = checksum(found.get(key, "") + own)
        for name, value in used.items():
            if name.startswith("__") and not inspect.isfunction(value):
                continue
            if not inspect.ismodule(value):
                found[f"{name} in {each.__qualname__}"] = _as_text(value, enter_mutable=False)
            pending += [code for code in _own_code(value, root.__module__) if code not in pending]
    return found
