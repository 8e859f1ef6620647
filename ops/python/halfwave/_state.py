"""Finds, copies and restores the state that a forward pass can change."""

import copy
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy

T = TypeVar("T")

# Their objects, such as locks, loggers and compilers, may be in use elsewhere.
_LIBRARIES = sys.stdlib_module_names | {"torch"}


def _is_record(value: object) -> bool:
    if isinstance(value, type | Tensor):
        return False
    if isinstance(value, Module | SimpleNamespace) or is_dataclass(value):
        return True
    return hasattr(value, "__dict__") and type(value).__module__.split(".")[0] not in _LIBRARIES


def _is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _slots(value: Any) -> dict[str, Any]:
    if not is_dataclass(value) or hasattr(value, "__dict__"):
        return {}
    names = (each.name for each in fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, list | tuple | set | deque):
        yield from value
    if _is_record(value):
        yield vars(value) if hasattr(value, "__dict__") else _slots(value)
    if isinstance(value, torch.jit.ScriptModule):  # It keeps these in C++.
        yield from (*value.parameters(), *value.buffers())


def contents(root: object, *, enter_modules: bool = False) -> list[Any]:
    """`root` and all that its containers and attributes hold, once each and in a fixed order."""
    found: dict[int, Any] = {}
    pending = deque([root])
    while pending:
        value = pending.popleft()
        if id(value) not in found:
            found[id(value)] = value
            if enter_modules or not isinstance(value, Module):
                pending.extend(_parts(value))
    return list(found.values())


def copied(inputs: T, *, keep_requires_grad: bool = False) -> T:
    """A deep copy that takes tensors with a history, and shares modules, locks and the like."""
    held = contents(inputs)
    memo: dict[int, Any] = {}
    for value in held:
        container = isinstance(value, dict | list | tuple | set | deque)
        if isinstance(value, Tensor):
            memo[id(value)] = value.detach().clone()
            memo[id(value)].requires_grad_(keep_requires_grad and value.requires_grad)
        elif isinstance(value, Module) or not (container or _is_record(value) or _is_array(value)):
            memo[id(value)] = value
    return copy.deepcopy(inputs, memo)


def _differ(first: Iterable[object], second: Iterable[object]) -> bool:
    return list(map(id, first)) != list(map(id, second))


def _save_tensor(tensor: Tensor, undo: ExitStack) -> None:
    data, values = tensor.data, tensor.detach().clone()
    leaf, requires_grad = tensor.is_leaf, tensor.requires_grad
    grad = tensor.grad if leaf else None
    if grad is not None:
        _save(grad, undo)

    @undo.callback
    def restore() -> None:
        if not torch.equal(data, values):
            data.copy_(values)
        tensor.data = data
        # An update in place may have given it a history, which a view cannot shed.
        if leaf and not tensor.is_leaf and not tensor._is_view():
            tensor.detach_()
        if leaf and tensor.is_leaf:
            tensor.requires_grad_(requires_grad).grad = grad


def _save_container(container: Any, undo: ExitStack) -> None:
    def members() -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else [*container]

    saved = members()

    @undo.callback
    def restore() -> None:
        if not _differ(members(), saved):  # Some subclasses refuse to be written.
            return
        container.clear()
        if isinstance(container, dict):
            for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
                container[key] = value
        elif isinstance(container, set):
            container.update(saved)
        else:
            container.extend(saved)


def _needs_stand_in(value: Any) -> bool:
    # A lazy tensor changes its class when it is filled, and autograd refuses inference tensors.
    return isinstance(value, Tensor) and (is_lazy(value) or value.is_inference())


def _stand_in(tensor: Any) -> Tensor:
    kind: Any = type(tensor)
    if is_lazy(tensor):
        empty: Tensor = kind(tensor.requires_grad, tensor.data.device, tensor.data.dtype)
        return empty
    clone: Tensor = tensor.detach().clone()
    return Parameter(clone, tensor.requires_grad) if isinstance(tensor, Parameter) else clone


def _save(value: Any, undo: ExitStack) -> None:
    if isinstance(value, Tensor):
        dense = not _needs_stand_in(value) and value.layout == torch.strided
        if dense and not (value.is_meta or value.is_nested):
            _save_tensor(value, undo)
    elif isinstance(value, dict | list | set | deque):
        _save_container(value, undo)
    elif isinstance(value, torch.Generator):
        undo.callback(value.set_state, value.get_state())
    elif isinstance(value, Module):
        undo.callback(object.__setattr__, value, "__class__", type(value))
    elif _is_array(value) and value.flags.writeable:
        undo.callback(value.__setitem__, ..., value.copy())
    elif _is_record(value):
        for name, held in _slots(value).items():
            undo.callback(object.__setattr__, value, name, held)


@contextmanager
def preserved(root: object) -> Iterator[None]:
    """On leaving, restores all that `root` holds, hooks included, and the random state.

    A copy of a model would not do, because its closures would still refer to the original.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            undo.callback(numpy.random.set_state, numpy.random.get_state())
        held = contents(root, enter_modules=True)
        for value in held:
            _save(value, undo)
        stand_ins = {id(each): _stand_in(each) for each in held if _needs_stand_in(each)}
        for table in (each for each in held if isinstance(each, dict)):
            for key in [key for key, value in table.items() if id(value) in stand_ins]:
                table[key] = stand_ins[id(table[key])]
        yield
