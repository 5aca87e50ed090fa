"""Finding rows that were saved twice or measured again, so that no split puts them on both sides."""

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from classpull.numerics.algebra import chunks, joined, linear, squared_distances
from classpull.numerics.devices import view
from classpull.numerics.neighbours import nearest
from classpull.numerics.sampling import Random, sample

MOST_REPEATS = 24
"""Of one row, among near copies."""
DIMENSIONS = 128
PROBED_ROWS = 300
LEAST_GAP = 1.6
"""Near copies are at least this many times nearer to each other than to any other row."""


def linked(X: np.ndarray, classes: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """A number (n,) for each row, shared by the rows of one of `groups`, by copies and by near copies."""
    same = _identical(X)
    first = np.unique(same, return_index=True)[1]
    if len(first) < X.shape[0] and _repeat_by_chance(X, same):
        return np.arange(X.shape[0]) if groups is None else groups
    rows, others = _near_copies(X if len(first) == X.shape[0] else X[first], classes[first])
    pairs = [(np.arange(X.shape[0]), first[same]), (first[rows], first[others])]
    if groups is not None:
        _, leaders, places = np.unique(groups, return_index=True, return_inverse=True)
        pairs.append((np.arange(X.shape[0]), leaders[places]))
    ends = tuple(map(np.concatenate, zip(*pairs, strict=True)))
    links = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (X.shape[0], X.shape[0]))
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _identical(X: np.ndarray) -> np.ndarray:
    """Numbers from 0 in order of first appearance. Adding 0 gives -0.0 the bytes of 0.0."""
    return pd.factorize(np.array([hash(row.tobytes()) for part in chunks(X) for row in part + 0]))[0]


def _repeat_by_chance(X: np.ndarray, same: np.ndarray) -> bool:
    """With a few coarse columns, unrelated rows are often equal, and so they are once each column is shuffled."""
    some = sample(X.shape[0], 2000, 0)
    rows, distinct = next(chunks(X[some])), len(np.unique(same[some]))
    if len(rows) < len(some) or distinct == len(rows):
        return False
    levels = (np.diff(np.sort(rows, 0), axis=0) > 0).sum(0) + 1
    shuffled = _identical(np.random.default_rng(0).permuted(rows, axis=0)).max() + 1
    return levels.max() <= max(10, distinct / 3) and 2 * (len(rows) - shuffled) > len(rows) - distinct


def _near_copies(X: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that lie together, with a gap around them that the data's own scatter does not explain."""
    none = np.empty(0, int)
    if X.shape[0] < 8:
        return none, none
    points, count = _points(X), min(MOST_REPEATS + 1, X.shape[0] - 1)
    probed = sample(len(points), PROBED_ROWS, 0)
    distances, found = nearest(points, count, points[view(probed)])
    # Within distance r lie about r ** dimension rows, so a gap of g after j neighbours has chance g ** -(j dimension).
    growth = (distances[:, -1:] / distances[:, count // 2 : -1].clamp(min=1e-9)).log().mean()
    dimension = float((np.log(2) / 2 / growth.clamp(min=1e-9)).clamp(1, 10))
    usual = float(squared_distances(points[view(probed)], points[view(probed)]).median().sqrt())

    def copies(distances: Tensor, found: Tensor, rows: np.ndarray, surprise: float) -> np.ndarray:
        """(rows, count - 1): which of each row's neighbours are inside its gap."""
        gaps = (distances[:, 1:] / distances[:, :-1].clamp(min=1e-9)).log().numpy()
        wide = (gaps > np.log(LEAST_GAP)) & (gaps * dimension * np.arange(1, count) > surprise)
        wide &= distances[:, :-1].numpy() < usual / 2
        # A tight class is not a set of copies.
        own = 1 + (classes[found[:, :-1].numpy()] == classes[rows, None]).cumsum(1)
        wide &= (classes[rows, None] < 0) | (2 * own <= np.bincount(classes + 1)[classes[rows, None] + 1])
        return np.logical_or.accumulate(wide[:, ::-1], axis=1)[:, ::-1]

    share = copies(distances, found, probed, surprise=6)[:, 0].mean()
    if share < (0.03 if len(probed) < len(points) else 1e-9):
        return none, none
    if len(probed) < len(points):
        distances, found = nearest(points, count)
    # Where repeats are the rule, a modest gap is one too.
    rows, places = copies(distances, found, np.arange(len(points)), 1 if share > 0.25 else 6).nonzero()
    others = found.numpy()[rows, places]
    mutual = np.isin(rows * len(points) + others, others * len(points) + rows)
    return rows[mutual], others[mutual]


def _points(X: np.ndarray) -> Tensor:
    """The standardised rows, in few enough random directions that distances are cheap and nearly kept."""
    some = view(next(chunks(X[sample(X.shape[0], 2000, 0)]))).double()
    mean = some.nanmean(0)
    std = (some - mean).square().nanmean(0).sqrt()
    directions = Random(0, "copies").normal(DIMENSIONS, X.shape[1]) if X.shape[1] > DIMENSIONS else None

    def points(cells: Tensor) -> Tensor:
        scaled = (cells - mean.to(cells.dtype)).div_(std.to(cells.dtype)).nan_to_num_(0, 0, 0).float()
        return scaled if directions is None else linear(scaled, directions)

    return joined((points(view(part)) for part in chunks(X)), X.shape[0])
