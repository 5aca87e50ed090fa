"""Which columns tell the classes apart. An effect counts as far as rows that did not suggest it bear it out."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits
from classpull.data.statistics import ColumnStats
from classpull.features.base import Features
from classpull.features.signal import SignalFeatures
from classpull.numerics.algebra import identity, squared_distances
from classpull.numerics.devices import on

SPLITS = 5
MOST_ROWS, MOST_CELLS = 5000, 1 << 23
JOINT_ROWS, JOINT_COLUMNS = 600, 200
"""Columns that tell only together are sought on this many rows, in tables up to this wide."""
FLUKE = 0.005
"""About the chance that any column of pure noise stands out."""
SHOWN_CLASSES = 20


@dataclass(frozen=True)
class Importance:
    """Shares of the labels' variance that each column explains on held-out rows. All are 0 if none beats luck."""

    overall: Tensor  # (d,)
    by_class: Tensor  # (classes, d), for the first SHOWN_CLASSES: 0 where luck could give it


def column_importance(rows: Rows, stats: ColumnStats, features: Features | None, seed: int) -> Importance:
    """Of labelled rows. `features` say whether they are signals."""
    n_classes, device = rows.n_classes, stats.mean.device
    rows = rows.by_weight(seed).even_sample(int(np.clip(MOST_CELLS // rows.width, 500, MOST_ROWS)), seed)
    cells, labels = stats.tamed(rows.tensor(device)), on(rows.labels, device)
    splits = on(assign_splits(rows.labels, rows.groups, SPLITS, seed), device)
    classes = F.one_hot(labels, n_classes).float()
    units = stats.standardised(cells)
    plain = units.nan_to_num().clamp_(-3, 3)
    views = [plain, plain.abs(), *([units.isnan().float()] if units.isnan().any() else [])]
    views += features.corrected(cells) if isinstance(features, SignalFeatures) else []

    n, present = len(np.unique(rows.groups)), len(np.unique(rows.labels))
    found = [_alone(view, classes, splits) for view in views]
    overall, by_class = (torch.stack(part).amax(0) for part in zip(*found, strict=True))
    evidence = overall / _luck(n, present, FLUKE / rows.width / len(views))
    by_class = by_class * (by_class > _luck(n, 2, FLUKE))
    if rows.width <= JOINT_COLUMNS and n >= 40 and not isinstance(features, SignalFeatures):
        some = on(np.isin(rows.numbers, rows.even_sample(JOINT_ROWS, seed).numbers), device)
        joint, of_class, sureness = _together(plain[some], classes[some], splits[some])
        sureness *= (n / len(rows)) ** 0.5 / -float(special.ndtri(FLUKE / rows.width))
        only = (sureness > 1) & (evidence <= 1)
        overall, evidence, by_class = (
            joint.where(only, overall),
            sureness.where(only, evidence),
            of_class.where(only, by_class),
        )
    stands_out = evidence > 1
    shrunk = overall * evidence.clamp(0, 1) ** 4 * stands_out.any()
    return Importance(shrunk.clamp(min=0), by_class.clamp(min=0) * stands_out)


def _luck(n: int, n_classes: int, chance: float) -> float:
    """What a column of noise seems to explain of n rows' classes, with this chance."""
    if not 1 < n_classes < n:
        return np.inf
    return float(special.betainccinv((n_classes - 1) / 2, (n - n_classes) / 2, chance)) - (n_classes - 1) / (n - 1)


def _alone(view: Tensor, classes: Tensor, splits: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's correlation with each class, times the same correlation in the other splits."""
    shares, sizes = classes.mean(0), splits.bincount()
    view, classes = _standard(view), _standard(classes)
    pairs, overall, shown = max(1, len(view) ** 2 - int(sizes.square().sum())), [], []
    for columns in view.split(max(1, MOST_CELLS // SPLITS // len(shares)), 1):
        sums = torch.stack([classes[splits == split].T @ columns[splits == split] for split in range(SPLITS)])
        explained = (sums.sum(0).square() - sums.square().sum(0)) / pairs
        overall.append((1 - shares) @ explained)
        shown.append(explained[:SHOWN_CLASSES])
    return torch.cat(overall), torch.cat(shown, 1)


def _together(rows: Tensor, classes: Tensor, splits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How far each cell moves a kernel ridge toward a held-out row's class: overall, by class, and in errors."""
    targets, distances = classes - classes.mean(0), squared_distances(rows, rows)
    rate = 1 / distances.mean().clamp(min=1e-12)
    gram, by_row = distances.mul_(-rate).exp_(), torch.zeros_like(rows)
    for held in (splits == split for split in splits.unique()):
        seen, own, near = rows[~held], rows[held], gram[held][:, ~held]
        dual = torch.linalg.solve(gram[~held][:, ~held] + 0.1 * identity(len(seen), rows), targets[~held])
        pulls = near * (targets[held] @ dual.T)
        by_row[held] = 2 * rate * own * (pulls @ seen - pulls.sum(1, keepdim=True) * own)
    variance = targets.square().mean(0).sum().clamp(min=1e-12)
    by_class = (classes.T @ by_row / classes.sum(0).clamp(min=1)[:, None])[:SHOWN_CLASSES] / variance
    # Each pair of rows counts twice, once for either, which doubles the mean's variance.
    errors = by_row.mean(0) / (2 * by_row.var(0) / len(rows) + 1e-12).sqrt()
    return by_row.mean(0) / variance, by_class, errors


def _standard(table: Tensor) -> Tensor:
    centred = table - table.mean(0)
    return centred.div_(centred.square().mean(0).sqrt().clamp(min=1e-6))
