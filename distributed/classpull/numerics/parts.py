"""Typed parts: frozen dataclasses of tensors, which move between devices and flatten to named tensors."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from classpull.numerics.devices import view

Tensors = dict[str, Tensor]


class Part:
    """A field is a tensor, a part, a tuple of those, or plain data. A saved file names a part by its class."""

    kinds: ClassVar[dict[str, type]] = {}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        Part.kinds[cls.__name__] = cls

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """A copy with every tensor changed."""
        return _mapped(self, "", lambda _, tensor: change(tensor))

    def named_mapped(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        return _mapped(self, "", change)

    def to(self, device: torch.device) -> Self:
        return self.mapped(lambda tensor: tensor.detach().to(device))

    def tensors(self) -> Tensors:
        """Every tensor, under its path, such as `encoder.0.weight`."""
        found: Tensors = {}
        self.named_mapped(found.setdefault)
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Tensors travel as arrays: those open on any machine, and Ray shares them without a copy."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {k: (v.detach().cpu().numpy(), True) if isinstance(v, Tensor) else (v, False) for k, v in values.items()}

    def __setstate__(self, state: dict[str, tuple[np.ndarray, bool]]) -> None:
        vars(self).update({name: view(value) if was_tensor else value for name, (value, was_tensor) in state.items()})


def _mapped(value: Any, path: str, change: Callable[[str, Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(path[1:], value)
    if isinstance(value, Part):
        return type(value)(
            **{f.name: _mapped(getattr(value, f.name), f"{path}.{f.name}", change) for f in fields(value)}
        )
    if isinstance(value, tuple):
        return tuple(_mapped(item, f"{path}.{i}", change) for i, item in enumerate(value))
    return value


def describe(value: Any, name: Callable[[str], str], path: str = "") -> Any:
    """A part's structure as JSON holds it, with each tensor as the `name` of its path."""
    if isinstance(value, Tensor):
        return {"tensor": name(path[1:])}
    if isinstance(value, Part):
        own = {
            field.name: describe(getattr(value, field.name), name, f"{path}.{field.name}") for field in fields(value)
        }
        return {"part": type(value).__name__} | own
    return [describe(item, name, f"{path}.{i}") for i, item in enumerate(value)] if isinstance(value, tuple) else value


def rebuild(structure: Any, tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `describe`. It constructs nothing but parts."""
    if isinstance(structure, list):
        return tuple(rebuild(item, tensors) for item in structure)
    if not isinstance(structure, dict):
        return structure
    if "tensor" in structure:
        return tensors[structure["tensor"]]
    return Part.kinds[structure["part"]](**{k: rebuild(v, tensors) for k, v in structure.items() if k != "part"})
