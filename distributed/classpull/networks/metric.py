"""The second paper's terms, Equations 1 to 4, under the metric A = M M^T with M of shape (d, rank)."""

import torch
from torch import Tensor

from classpull.numerics.algebra import identity, principal_axes

SHRINKAGE = 0.05


def initial_factor(features: Tensor, rank: int) -> Tensor:
    """The identity if `rank` allows it, and otherwise the leading principal directions."""
    return identity(rank, features) if rank == features.shape[1] else principal_axes(features, rank).T.contiguous()


def unit_volume(factor: Tensor) -> Tensor:
    """M scaled so that det(M^T M) = 1. Without this the distance term would shrink M to 0."""
    return factor * (-_half_log_det(_cholesky(factor.T @ factor, 1e-6)) / factor.shape[1]).exp()


def divergence(mean_p: Tensor, cov_p: Tensor, mean_q: Tensor, cov_q: Tensor) -> Tensor:
    """K(P || Q) of two Gaussians: Equation 1, with the -d that makes it 0 for equal ones."""
    root_p, root_q = _cholesky(cov_p), _cholesky(cov_q)
    both = torch.cat([root_p, (mean_p - mean_q)[:, None]], 1)
    traces = torch.linalg.solve_triangular(root_q, both, upper=False).square().sum()
    return _half_log_det(root_q) - _half_log_det(root_p) + (traces - len(mean_p)) / 2


def metric_loss(before: Tensor, after: Tensor) -> Tensor:
    """Equation 3, per row and per direction, for rows and their reconstructions times M: (n, rank) each.

    Everything happens in that projected space, so there is no d x d matrix.
    """
    cov_before, cov_after = _covariance(before), _covariance(after)
    # The same ridge on both sides keeps them invertible, and the divergence 0 when they are equal.
    ridge = torch.diag(SHRINKAGE * cov_before.diagonal() + 1e-4)
    apart = divergence(before.mean(0), cov_before + ridge, after.mean(0), cov_after + ridge)
    distances = ((before - after).square().mean(1) + 1e-8).sqrt()  # Equation 4, with a finite slope at 0
    return apart / before.shape[1] + distances.mean()


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(0)
    return centred.T @ centred / len(rows)


def _cholesky(matrix: Tensor, ridge: float = 0.0) -> Tensor:
    return torch.linalg.cholesky_ex(matrix + ridge * identity(len(matrix), matrix)).L


def _half_log_det(root: Tensor) -> Tensor:
    return root.diagonal().log().sum()
