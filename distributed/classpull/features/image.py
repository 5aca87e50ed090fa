"""What follows from knowing that the columns are pixels: maps of edges and of common patches, and small warps."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.numerics.algebra import by_batch, identity
from classpull.numerics.devices import on
from classpull.numerics.sampling import Random, sampled

ORIENTATIONS = 12
PIXELS_PER_CELL = 4
PATCHES, PATCH_SIDE = 24, 5
FAINT = 0.002
"""A patch with less variance than this counts as nearly blank."""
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
    patches: Tensor | None = None  # (2 * PATCHES, PATCH_SIDE ** 2): filters for the commonest patches

    def extract(self, units: Tensor) -> Tensor:
        return by_batch(self._maps, as_images(units, self.shape), 64)

    def _maps(self, images: Tensor) -> Tensor:
        edges = edge_maps(images := shrunk(images, self.cells), self.cells)
        return edges if self.patches is None else torch.cat([edges, patch_maps(images, self.patches, self.cells)], 1)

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
        edges = EdgeFeatures(
            mean=stats.mean, origin=origin, spread=spread, centre=0 * one, gain=one, shape=self.shape, cells=self.cells
        )
        images = shrunk(as_images(edges.units(sampled(rows, 100, 0)), self.shape), self.cells)
        return replace(edges, patches=common_patches(images)).normalised(rows)


def as_images(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(n, height * width * channels) -> (n, channels, height, width)."""
    return rows.reshape(len(rows), *shape).permute(0, 3, 1, 2)


def shrunk(images: Tensor, grid: int) -> Tensor:
    """With no more pixels than a grid of this many cells a side has use for."""
    size = tuple(min(side, grid * PIXELS_PER_CELL) for side in images.shape[2:])
    return images if size == images.shape[2:] else F.interpolate(images, size, mode="bilinear", antialias=True)


def edge_maps(images: Tensor, grid: int) -> Tensor:
    """Images (n, c, h, w) in [0, 1] -> (n, grid * grid * (ORIENTATIONS + c)).

    For each cell of a grid, how much edge faces each way, then the cell's colour. Square roots keep faint parts in
    play.
    """
    height, width = images.shape[2:]
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
    dx, dy = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    slopes = torch.stack([dx, dy, torch.hypot(dx, dy)]).flatten(1)
    edges = (on(FILTERS, images).to(images.dtype) @ slopes).relu_().view(ORIENTATIONS, -1, height, width)

    down, across = (_pooling(side, grid, images) for side in (height, width))
    edges, colour = (down @ (maps @ across.T) for maps in (edges, images.transpose(0, 1)))
    cells = torch.cat([edges.sqrt_(), colour.clamp_(min=0).sqrt_() / 2]).permute(1, 2, 3, 0).flatten(1)
    return F.normalize(cells)


def common_patches(images: Tensor) -> Tensor:
    """Filters for the commonest patches and for their negatives, by Coates and Ng's K-means on whitened patches."""
    grey, contrast = _grey_and_contrast(images)
    patches = grey.unfold(1, PATCH_SIDE, 1).unfold(2, PATCH_SIDE, 1).flatten(3)
    patches = sampled(((patches - patches.mean(3, keepdim=True)) / contrast).flatten(0, 2), 30_000, 0)
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    whiten = vectors * (values + 0.1).rsqrt() @ vectors.T
    patches, centres = patches @ whiten, F.normalize(Random(0, "patches", images.device).normal(PATCHES, len(values)))
    for _ in range(10):
        likeness = patches @ centres.T
        nearest = likeness.abs().argmax(1)
        centres = F.normalize(centres.index_add(0, nearest, patches * likeness.gather(1, nearest[:, None])))
    return torch.cat([centres, -centres]) @ whiten


def patch_maps(images: Tensor, filters: Tensor, grid: int) -> Tensor:
    """For each cell of a coarser grid, how strongly each filter's patch shows there, in any light."""
    grey, contrast = _grey_and_contrast(images)
    kernels = (filters - filters.mean(1, keepdim=True)).view(-1, 1, PATCH_SIDE, PATCH_SIDE)
    grey, kernels = (part.to(memory_format=torch.channels_last) for part in (grey[:, None], kernels))
    found = F.conv2d(grey, kernels).permute(0, 2, 3, 1).div_(contrast).sub_(1).relu_()
    down, across = (_pooling(side, min(grid - 2, 6), images) for side in found.shape[1:3])
    return F.normalize((across @ (down @ found.flatten(2)).unflatten(2, found.shape[2:])).sqrt_().flatten(1))


def _grey_and_contrast(images: Tensor) -> tuple[Tensor, Tensor]:
    """The grey (n, h + 4, w + 4), with a margin for the patches, and its deviation (n, h, w, 1) within each."""
    grey = F.pad(images.mean(1, keepdim=True), (PATCH_SIDE // 2,) * 4, mode="replicate")[:, 0]
    grey = grey - grey.mean((1, 2), keepdim=True)
    mean, square = (t.unfold(1, PATCH_SIDE, 1).mean(3).unfold(2, PATCH_SIDE, 1).mean(3) for t in (grey, grey * grey))
    return grey, ((square - mean * mean).clamp_(min=0) + FAINT).sqrt_()[..., None]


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
