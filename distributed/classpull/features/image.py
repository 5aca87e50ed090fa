"""What follows from knowing that the columns are pixels: oriented-edge maps, and small warps."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.numerics.algebra import identity
from classpull.numerics.devices import on
from classpull.numerics.sampling import Random

ORIENTATIONS = 12
PIXELS_PER_CELL = 4
_ANGLES = np.arange(ORIENTATIONS) * (2 * math.pi / ORIENTATIONS)
FILTERS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), np.full(ORIENTATIONS, -math.cos(1.3 * _ANGLES[1]))], 1)
"""From a pixel's two slopes and their size to how much edge faces each way."""
JITTER = np.array([[0.2, 0.3, 0.15], [0.3, 0.2, 0.15]], np.float32)
"""How far a warp may move each entry of its affine matrix."""


@dataclass(frozen=True, kw_only=True)
class EdgeFeatures(Features):
    copies: ClassVar[int] = 9600
    unlabelled_copies: ClassVar[int] = 200_000

    shape: tuple[int, ...]  # height, width, channels
    cells: int  # along each side

    @property
    def grid(self) -> int:
        return self.cells

    def extract(self, units: Tensor) -> Tensor:
        return torch.cat([edge_maps(part, self.cells) for part in as_images(units, self.shape).split(128)])

    def distort(self, units: Tensor, rng: Random) -> Tensor:
        return warp(as_images(units, self.shape), rng).permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Edges:
    shape: tuple[int, ...]
    cells: int
    name: str = "edges"
    steepness: float = 0

    def handicap(self, stats: ColumnStats, rows: Tensor) -> float:
        return 1

    def fit(self, stats: ColumnStats, rows: Tensor) -> Features:
        low, high, one = stats.low.min(), stats.high.max(), stats.mean.new_ones((), dtype=torch.float32)
        origin, spread = (value.repeat(len(stats.mean)) for value in (low, torch.where(high > low, high - low, 1)))
        return EdgeFeatures(
            mean=stats.mean, origin=origin, spread=spread, centre=0 * one, gain=one, shape=self.shape, cells=self.cells
        ).normalised(rows)


def as_images(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(n, height * width * channels) -> (n, channels, height, width)."""
    return rows.reshape(len(rows), *shape).permute(0, 3, 1, 2)


def edge_maps(images: Tensor, grid: int) -> Tensor:
    """Images (n, c, h, w) in [0, 1] -> (n, grid * grid * (ORIENTATIONS + c)).

    For each cell of a grid, how much edge faces each way, then the cell's colour. Square roots keep faint parts in
    play.
    """
    height, width = (min(side, grid * PIXELS_PER_CELL) for side in images.shape[2:])
    if (height, width) != images.shape[2:]:
        images = F.interpolate(images, (height, width), mode="bilinear", antialias=True)
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
    dx, dy = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    slopes = torch.stack([dx, dy, torch.hypot(dx, dy)]).flatten(1)
    edges = (on(FILTERS, images).to(images.dtype) @ slopes).relu_().view(ORIENTATIONS, -1, height, width)

    down, across = (_pooling(side, grid, images) for side in (height, width))
    edges, colour = (down @ (maps @ across.T) for maps in (edges, images.transpose(0, 1)))
    cells = torch.cat([edges.sqrt_(), colour.clamp_(min=0).sqrt_() / 2]).permute(1, 2, 3, 0).flatten(1)
    return F.normalize(cells)


def _pooling(side: int, grid: int, like: Tensor) -> Tensor:
    """Gaussian windows (grid, side), one a cell."""
    cell = side / grid
    centres = (np.arange(grid) + 0.5) * cell - 0.5
    return on(-2 * ((np.arange(side) - centres[:, None]) / cell) ** 2, like).softmax(1).to(like.dtype)


def warp(images: Tensor, rng: Random) -> Tensor:
    """Turn, stretch, shear and shift each image by its own small amount."""
    strength = rng.uniform(len(images), 1, 1)
    jitter = (rng.uniform(len(images), 2, 3) * 2 - 1) * on(JITTER, images)
    grid = F.affine_grid(identity(3, images)[:2] + jitter * strength, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
