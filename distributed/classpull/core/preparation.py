"""The first stage: choose how the network sees the columns, by validation on the labelled rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from classpull.core.kernels import fold_loss, folds_of
from classpull.core.numerics import even_sample, linear, principal_axes, sample, squared_distances, view
from classpull.core.plan import Plan
from classpull.core.scaling import ColumnStats, Scaler, fitted_scaler, plain_scaler, relevance

JUDGED_ROWS = 1000
SPAN_ROWS = 3000
FOLDS = 5


@dataclass(frozen=True)
class Rows:
    """A fit's data, in the user's units."""

    labelled: np.ndarray  # (n, d) float32 or float64; NaN is a missing cell
    labels: np.ndarray  # (n,) int64, from 0, with every class present
    unlabelled: np.ndarray  # (u, d), maybe empty
    groups: np.ndarray | None = None  # (n,) int64: rows that validation must keep together

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1

    def judged(self, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows that validation scores, and their groups."""
        chosen = even_sample(self.labels, JUDGED_ROWS, seed)
        if self.groups is None:
            return chosen, None
        numbers, groups = np.unique(self.groups[chosen], return_inverse=True)
        return chosen, groups if 1 < len(numbers) < len(chosen) else None


@dataclass(frozen=True)
class Lens:
    """The scaler, and for data with more columns than rows, a basis (rank, features) of the rows' span."""

    kind: str
    scaler: Scaler
    basis: Tensor | None = None

    def __call__(self, rows: np.ndarray) -> Tensor:
        if self.basis is None:
            return self.scaler(rows)
        starts = range(0, len(rows), 1024)
        return torch.cat([linear(self.scaler(rows[i : i + 1024]), self.basis) for i in starts])


def choose_lens(rows: Rows, plan: Plan) -> Lens:
    stats = ColumnStats.of(rows.labelled)
    if plan.paper:
        return Lens(plan.scaling, plain_scaler(stats, plan.scaling))

    options = _options(stats, plan)
    kind, image = options[0] if len(options) == 1 else _best(options, stats, rows, plan)
    some = sample(len(rows.labels), max(SPAN_ROWS, (1 << 23) // rows.labelled.shape[1]), plan.seed)
    scaler, features = fitted_scaler(stats, _unweighted(kind), rows.labelled[some], image)
    if power := _power(kind):
        weights = relevance(features, view(rows.labels[some]), rows.n_classes, power)
        assert scaler.limit is not None
        scaler = replace(scaler, gain=scaler.gain * weights, limit=scaler.limit * weights)
        features *= weights
    if image or len(rows.labels) + len(rows.unlabelled) > min(SPAN_ROWS, features.shape[1]):
        return Lens(kind, scaler)
    if len(rows.unlabelled):
        features = torch.cat([features, scaler(rows.unlabelled)])
    basis = principal_axes(features, len(features))
    return Lens(kind, scaler, basis * (len(basis) / features.shape[1]) ** 0.5)


Option = tuple[str, tuple[int, ...] | None]


def _power(kind: str) -> float:
    """How steeply a scaling weighs columns by their relevance."""
    return {"relevance": 1, "selective": 2.5}.get(kind.removesuffix("-root"), 0)


def _unweighted(kind: str) -> str:
    return kind.replace("relevance", "standard").replace("selective", "standard")


def _options(stats: ColumnStats, plan: Plan) -> list[Option]:
    """The scalings to choose from: each is a kind, and for images their shape and a grid."""
    if plan.image_shape:
        fine = [12] if min(plan.image_shape[:2]) >= 32 else []
        return [("edges", (*plan.image_shape, grid)) for grid in [7, *fine]] + [("shared", None)]
    if plan.scaling != "auto":
        return [(plan.scaling, None)]
    kinds = ["standard", "relevance", "selective", "shared"]
    if stats.low.min() >= 0:
        kinds += ["relevance-root", "shared-root"]
    return [(kind, None) for kind in kinds]


def _best(options: list[Option], stats: ColumnStats, rows: Rows, plan: Plan) -> Option:
    chosen, groups = rows.judged(plan.seed)
    judged, labels = rows.labelled[chosen], view(rows.labels[chosen])
    folds = folds_of(rows.labels[chosen], groups, FOLDS, plan.seed)
    losses = []
    for kind, image in options:
        _, features = fitted_scaler(stats, _unweighted(kind), judged, image)
        power = _power(kind)
        table = None if power else squared_distances(features, features)
        loss = 0.0
        for held in (folds == fold for fold in folds.unique()):
            if power:  # the weights come from labels, so each fold needs its own
                scaled = features * relevance(features[~held], labels[~held], rows.n_classes, power)
                table = squared_distances(scaled, scaled)
            assert table is not None
            loss += fold_loss(table, labels, held)
        # Edge maps will also gain from warps, and a few chosen columns are often a fluke of few rows.
        must_win_clearly = kind == "selective" or (plan.image_shape and not image)
        losses.append(loss * (1.25 if must_win_clearly else 1))
    return options[int(np.argmin(losses))]
