"""Devices, precision and random numbers, leaving torch's global state as it was."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.errors import InputError

Weights = dict[str, Tensor]


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"device={name!r}, but torch sees no CUDA device here. Use device='auto' or 'cpu'.")
    return torch.device(name)


def training_dtype(device: torch.device, precision: str) -> torch.dtype:
    """The type of matrix products in training: bfloat16 where the hardware multiplies it natively."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def float32_default() -> Iterator[None]:
    """For callers who have changed torch's default type. It is put back afterwards."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    theirs = torch.get_num_threads()
    torch.set_num_threads(min(count, theirs))
    try:
        yield
    finally:
        torch.set_num_threads(theirs)


def view(array: np.ndarray) -> Tensor:
    """Share an array's memory with torch, for reading only: Ray's arrays are not writable."""
    array = np.ascontiguousarray(array)
    if array.flags.writeable and min(array.strides, default=0) >= 0:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array.reshape(-1).reshape(array.shape))


def moved(weights: Weights, device: torch.device | str) -> Weights:
    return {name: value.detach().to(device) for name, value in weights.items()}


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed that is independent for each purpose and index."""
    return int(np.random.SeedSequence([seed, index, *purpose.encode()]).generate_state(1)[0])


def generator(seed: int, purpose: str, index: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(stream_seed(seed, purpose, index))


def sample(count: int, most: int, seed: int) -> np.ndarray:
    """At most `most` distinct indices below `count`, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def uniform(rng: torch.Generator, *shape: Any) -> Tensor:
    """Numbers in [0, 1) on the generator's device."""
    return torch.rand(shape, generator=rng, device=rng.device)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for rows (n, d) and weight (out, d).

    A large float32 product on the CPU goes through a 1x1 convolution, because torch sends those to
    oneDNN, which uses AVX-512 on every vendor's processors. Its BLAS is half as fast on AMD's.
    """
    large = rows.is_cpu and rows.dtype == torch.float32 and len(rows) >= 512 and weight.numel() >= 1 << 14
    if not large or weight.requires_grad:
        return F.linear(rows, weight, bias)
    pixels = rows.contiguous()[None, :, None, :].permute(0, 3, 1, 2)
    return F.conv2d(pixels, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(rows), -1)


def squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    """(n, d), (m, d) -> (n, m)."""
    products = linear(rows, -2 * others, others.square().sum(1))
    return products.add_(rows.square().sum(1, keepdim=True)).clamp_(min=0)


def class_means(rows: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """(n, d), (n,) -> (n_classes, d). A class without rows gets zeros."""
    sums = rows.new_zeros(n_classes, rows.shape[1]).index_add_(0, labels, rows)
    return sums / labels.bincount(minlength=n_classes).clamp(min=1)[:, None]


def principal_axes(rows: Tensor, rank: int) -> Tensor:
    """The leading right singular vectors (<= rank, d) of rows (n, d), from the smaller Gram matrix."""
    wide = rows.shape[1] > len(rows)
    short = rows if wide else rows.T.contiguous()
    values, vectors = torch.linalg.eigh(linear(short, short).double())
    kept = int((values > values[-1] * 1e-6).sum().clamp(1, rank))
    values, vectors = values.flip(0)[:kept], vectors.flip(1)[:, :kept]
    if not wide:
        return vectors.T.float().contiguous()
    return (vectors / values.clamp(min=1e-12).sqrt()).T.float() @ rows


def chunks(rows: Any, most: int = 2048) -> Iterator[np.ndarray]:
    """Dense runs of the rows of an array or a sparse matrix, each small enough to stay in cache."""
    size = max(1, min(most, (1 << 22) // rows.shape[1]))
    for start in range(0, rows.shape[0], size):
        part = rows[start : start + size]
        yield part if isinstance(part, np.ndarray) else part.toarray()


def by_chunk(rows: Any, compute: Callable[[np.ndarray], Tensor], dtype: Any) -> np.ndarray:
    """Join `compute` of each chunk of the rows in one array, without holding the answers twice."""
    result, done = np.empty(0), 0
    for part in chunks(rows):
        found = compute(part).cpu().numpy()
        if not done:
            result = np.empty((rows.shape[0], *found.shape[1:]), dtype)
        result[done : done + len(part)] = found
        done += len(part)
    return result


def even_sample(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` rows, in order, drawn from the classes in turn so that small ones are whole."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    place = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(by_class[np.argsort(place, kind="stable")[:most]])


def rare_class_lift(labels: np.ndarray) -> np.ndarray:
    """Row weights, with mean 1, that give every class at least a quarter of an average class's weight."""
    sizes = np.bincount(labels)
    lift = np.maximum(sizes.mean() / 4 / sizes[labels], 1)
    return (lift / lift.mean()).astype(np.float32)
