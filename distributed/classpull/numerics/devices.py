"""Devices and precision. Whatever is changed here is the calling thread's alone, and is put back."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from classpull.errors import InputError

CPU = torch.device("cpu")


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device={name!r}, but torch sees {count or 'no'} CUDA devices here. Use 'auto' or 'cpu'.")
    return device


def training_dtype(device: torch.device, precision: str) -> torch.dtype:
    """The type of matrix products in training: bfloat16 where the hardware multiplies it natively."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def plain_torch() -> Iterator[None]:
    """Suspend the caller's autocast and inference mode. Its default type and device are never relied on."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False), torch.inference_mode(False):
        yield


def view(array: np.ndarray) -> Tensor:
    """Share an array's memory with torch, for reading only: Ray's arrays are not writable."""
    array = np.asarray(array, order="C")
    if array.flags.writeable and min(array.strides, default=0) >= 0:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array.reshape(-1).reshape(array.shape))


def on(array: np.ndarray, like: Tensor | torch.device) -> Tensor:
    """The array as a tensor on a device, or on that of another tensor."""
    return view(array).to(like.device if isinstance(like, Tensor) else like, non_blocking=True)
