"""Subspaces for data with more features than rows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.numerics.algebra import by_batch, linear, principal_axes
from classpull.numerics.sampling import Random


def shown_axes(n_rows: int) -> int:
    """How many principal axes of its training rows a model may hold.

    With all of them, anyone who has the file and a few cells of a training row could solve for its other cells.
    """
    return math.ceil(n_rows / 4)


@dataclass(frozen=True)
class Span:
    """Short coordinates that keep every row's distance to each of the rows that span them."""

    axes: Tensor  # (rank, features)

    @classmethod
    def of(cls, features: Tensor) -> Span:
        return cls(principal_axes(features, len(features)))

    def __call__(self, features: Tensor) -> Tensor:
        """(n, features) -> (n, rank + 1). The last coordinate is the distance from the span."""

        def coordinates(part: Tensor) -> Tensor:
            inside = linear(part, self.axes)
            outside = (part.square().sum(1, keepdim=True) - inside.square().sum(1, keepdim=True)).clamp(min=0)
            return torch.cat([inside, outside.sqrt()], 1)

        return by_batch(coordinates, features)

    def lifted(self, coordinates: Tensor, basis: Tensor | None = None) -> Tensor:
        """Coordinates of rows in the span -> their features, or those features' coordinates in `basis`."""
        axes = self.axes if basis is None else linear(self.axes, basis)
        return linear(coordinates[:, :-1], axes.T.contiguous())


def telling_directions(rows: Tensor, probabilities: Tensor) -> Tensor:
    """(classes, d): the linear part of the map from rows (n, d) to class probabilities (n, classes)."""
    rows = rows - rows.mean(0)
    gram = linear(rows.T.contiguous(), rows.T.contiguous()).double()
    gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, (rows.T @ probabilities).double()).T.float()


def unit_scaled(basis: Tensor, features: Tensor) -> Tensor:
    """The basis (rank, d), scaled so that the coordinates of features (n, d) have a mean square of 1."""
    return basis * linear(features, basis).square().mean().clamp(min=1e-12).rsqrt()


def small_basis(features: Tensor, rank: int, telling: Tensor | None, least: int, seed: int) -> Tensor:
    """Orthonormal rows to train in: the `rank` leading principal axes, and the `telling` directions.

    Random directions, which say nothing of any row, make their number up to `least`.
    """
    basis = principal_axes(features, rank)

    def extended(directions: Tensor, most: int) -> Tensor:
        rest = directions - linear(directions, basis) @ basis
        return torch.cat([basis, principal_axes(rest, most)]) if rest.norm() > 1e-3 * directions.norm() else basis

    if telling is not None and len(telling) > 1:
        basis = extended(telling, len(telling) - 1)
    if (lacking := least - len(basis)) > 0:
        basis = extended(Random(seed, "basis", features.device).normal(lacking, features.shape[1]), lacking)
    return basis
