"""What follows from knowing that the columns are pixels: oriented-edge maps, and small warps."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.core.numerics import uniform

ORIENTATIONS = 12
PIXELS_PER_CELL = 4


def as_images(rows: Tensor, shape: list[int]) -> Tensor:
    """(n, height * width * channels) -> (n, channels, height, width)."""
    return rows.reshape(len(rows), *shape).permute(0, 3, 1, 2)


def edge_maps(images: Tensor, grid: int) -> Tensor:
    """The fixed first layer of the convolutional encoder.

    Images (n, c, h, w) in [0, 1] -> (n, grid * grid * (ORIENTATIONS + c)). For each cell of a grid,
    how much edge faces each way, then the cell's colour. Square roots keep faint parts in play.
    """
    height, width = (min(side, grid * PIXELS_PER_CELL) for side in images.shape[2:])
    if (height, width) != images.shape[2:]:
        images = F.interpolate(images, (height, width), mode="bilinear", antialias=True)
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")[:, 0]
    dx, dy = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    slopes = torch.stack([dx, dy, torch.hypot(dx, dy)]).flatten(1)

    angles = torch.arange(ORIENTATIONS) * (2 * math.pi / ORIENTATIONS)
    cutoff = torch.full_like(angles, -math.cos(1.3 * 2 * math.pi / ORIENTATIONS))
    filters = torch.stack([angles.cos(), angles.sin(), cutoff], 1).to(images)
    edges = (filters @ slopes).relu_().view(ORIENTATIONS, -1, height, width)

    down, across = (_pooling(side, grid).to(images) for side in (height, width))
    edges, colour = (down @ (maps @ across.T) for maps in (edges, images.transpose(0, 1)))
    cells = torch.cat([edges.sqrt_(), colour.clamp_(min=0).sqrt_() / 2]).permute(1, 2, 3, 0).flatten(1)
    return F.normalize(cells)


def _pooling(side: int, grid: int) -> Tensor:
    """Gaussian windows (grid, side), one a cell."""
    cell = side / grid
    centres = (torch.arange(grid) + 0.5) * cell - 0.5
    return (-2 * ((torch.arange(side) - centres[:, None]) / cell) ** 2).softmax(1)


def warp(images: Tensor, rng: torch.Generator) -> Tensor:
    """Turn, stretch, shear and shift each image by its own small amount."""
    strength = uniform(rng, len(images), 1, 1)
    jitter = (uniform(rng, len(images), 2, 3) * 2 - 1) * torch.tensor([[0.2, 0.3, 0.15], [0.3, 0.2, 0.15]])
    grid = F.affine_grid(torch.eye(2, 3) + jitter * strength, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
