"""Run a function of tensors eagerly, or as one compiled graph, from the same code.

The function may use autograd and may change its modules' tensors in place. Tracing records
the forward pass, the backward pass and those changes as one graph, which Inductor compiles.
"""

import copy
import logging
import os
import shutil
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from mbrl.errors import RunError, describe

R = TypeVar("R")
log = logging.getLogger("mbrl")

# Tracing patches `nn.Module` for the whole process. Work on another thread holds this lock.
TRACING = threading.RLock()


def find_compiler() -> str | None:
    """The C++ compiler that Inductor would use."""
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    return next(filter(None, map(shutil.which, names)), None)


class Compiler:
    """One run's choice of device and of eager or compiled execution."""

    def __init__(self, enabled: bool = False, device: str = "cpu", required: bool = False) -> None:
        self.enabled = enabled
        self.required = required
        self.device = torch.device(device)
        self.compiled: set[str] = set()
        self.left_eager: set[str] = set()

    def wrap(self, name: str, function: Callable[..., R], *modules: nn.Module) -> Callable[..., R]:
        """`function`, on this device. `modules` hold every tensor it uses beside its arguments.

        Arguments are positional: tensors, tuples or dicts of them, or hashable constants. Each
        new combination of shapes and constants compiles once.
        """
        variants: dict[tuple[Any, ...], Callable[[list[Tensor]], Any] | None] = {}

        def call(*args: Any) -> Any:
            if self.device.type != "cpu":
                args = pytree.tree_map_only(Tensor, lambda t: t.to(self.device), args)
            if not self.enabled or name in self.left_eager:
                return function(*args)
            leaves = _leaves(args)
            key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
            tensors = [leaf.contiguous() for leaf in leaves if isinstance(leaf, Tensor)]
            if key not in variants:
                with TRACING, warnings.catch_warnings():
                    warnings.filterwarnings("ignore", module="torch")
                    variants[key] = self._compile(name, _Call(function, modules), args, tensors)
            variant = variants[key]
            return function(*args) if variant is None else variant(tensors)

        return call

    def _compile(
        self, name: str, call: "_Call", args: tuple[Any, ...], tensors: list[Tensor]
    ) -> Callable[[list[Tensor]], Any] | None:
        from mbrl import lowering

        state = dict(call.named_parameters()) | dict(call.named_buffers())
        places = _places(call, list(state.values()))
        leaves, structure = pytree.tree_flatten(args)
        result_structure: list[pytree.TreeSpec] = []

        def flat(*inputs: Tensor) -> list[Tensor]:
            given = iter(inputs[len(state) :])
            filled = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            swapped = {place: inputs[index] for place, index in places.items()}
            result = torch.func.functional_call(
                call, swapped, pytree.tree_unflatten(filled, structure), tie_weights=False
            )
            outputs, spec = pytree.tree_flatten(result)
            result_structure.append(spec)
            return [output.detach() for output in outputs]

        try:
            graph = lowering.trace(flat, [*state.values(), *tensors])
        except Exception as error:
            self._leave_eager(name, "cannot be traced", error)
            return None
        held = [tensor.detach() for tensor in state.values()]
        try:
            try:
                kernel = lowering.lower(copy.deepcopy(graph), held, tensors)
            except Exception:  # once more: a signal sent to the run also kills the C++ compiler
                kernel = lowering.lower(graph, held, tensors)
        except Exception as error:
            if self.required:
                raise RunError(f"the {name} failed to compile: {describe(error)}") from error
            self._leave_eager(name, "failed to compile", error)
            return None
        self.compiled.add(name)
        return lambda given: pytree.tree_unflatten(kernel(given), result_structure[0])

    def _leave_eager(self, name: str, reason: str, error: Exception) -> None:
        self.left_eager.add(name)
        log.warning("The %s %s and runs eagerly (%s).", name, reason, describe(error))


def _leaves(tree: Any) -> list[Any]:
    """`pytree.tree_leaves`, with a short cut for tuples and tensors, since every call pays it."""
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [tree] if isinstance(tree, Tensor) else pytree.tree_leaves(tree)


def _places(root: nn.Module, tensors: list[Tensor]) -> dict[str, int]:
    """One name for each place that holds a tensor, and that tensor's index in `tensors`.

    `tie_weights` would swap a module that has two names twice, and leave stand-ins in it.
    """
    index = {id(tensor): number for number, tensor in enumerate(tensors)}
    return {
        name: index[id(tensor)]
        for prefix, module in root.named_modules()
        for members in (module.named_parameters, module.named_buffers)
        for name, tensor in members(prefix, recurse=False, remove_duplicate=False)
    }


class _Call(nn.Module):
    """Presents a function and its modules as one module, for `functional_call`."""

    def __init__(self, function: Callable[..., Any], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(modules)

    def forward(self, *args: Any) -> Any:
        return self.function(*args)
