"""Linear algebra on the device of its arguments."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BATCH_ROWS, BATCH_CELLS = 2048, 1 << 22
"""A batch of this size stays in a processor's cache."""


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for rows (n, d) and weight (out, d).

    A large float32 product on the CPU goes through a 1x1 convolution, because torch sends those to oneDNN, which
    uses AVX-512 on every vendor's processors. On AMD's that is twice as fast as its BLAS.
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


def class_means(rows: Tensor, labels: Tensor, n_classes: int, weights: Tensor | None = None) -> Tensor:
    """(n, d), (n,) -> (n_classes, d). A class without rows gets zeros."""
    if weights is not None:
        means = class_means(with_ones(rows) * weights[:, None], labels, n_classes)
        return means[:, :-1] / means[:, -1:].clamp(min=1e-30)
    sums = rows.new_zeros(n_classes, rows.shape[1]).index_add_(0, labels, rows)
    return sums / labels.bincount(minlength=n_classes).clamp(min=1)[:, None]


def whitening(scatter: Tensor, shrinkage: float) -> Tensor:
    """Weights (d, d) that even out a covariance (d, d), once this share of its mean variance is added all round."""
    eye = identity(len(scatter), scatter := scatter.double())
    root = torch.linalg.cholesky(scatter + (shrinkage * scatter.diagonal().mean() + 1e-6) * eye)
    return torch.linalg.solve_triangular(root, eye, upper=False).float().contiguous()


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


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def with_ones(rows: Tensor) -> Tensor:
    """(n, d) -> (n, d + 1), for an intercept."""
    return F.pad(rows, (0, 1), value=1.0)


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_CELLS // max(1, width)))


def dense(rows: Any) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def chunks(rows: Any) -> Iterator[np.ndarray]:
    """Dense batches of the rows of an array or a sparse matrix."""
    size = batch_rows(rows.shape[1])
    return (dense(rows[start : start + size]) for start in range(0, rows.shape[0], size))


def joined(parts: Iterable[Tensor], count: int) -> Tensor:
    """Parts with `count` rows in all, as one tensor, without holding them twice."""
    result, done = None, 0
    for part in parts:
        result = part.new_empty(count, *part.shape[1:]) if result is None else result
        result[done : done + len(part)] = part
        done += len(part)
    assert result is not None
    return result


def by_batch(compute: Callable[[Tensor], Tensor], rows: Tensor, size: int = BATCH_ROWS) -> Tensor:
    """`size` suits a processor's cache. A GPU would spend such batches on launching kernels."""
    return joined(map(compute, rows.split(size if rows.is_cpu else 16 * size)), len(rows))
