"""Whether a batch as a whole has moved away from the training rows, and in which columns."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from torch import Tensor

from classpull.data.statistics import ColumnStats
from classpull.numerics.parts import Part

LEAST_ROWS = 10
LEAST_SHIFT = 0.5
"""In deviations of the column. A smaller shift is not worth a warning, however sure."""
FLUKE = 0.002
MOSTLY_UNLIKE = 0.3
"""With this share of its rows unlike the training rows, a batch has drifted though no one column shows it."""


@dataclass(frozen=True)
class Reference(Part):
    """The training rows' columns."""

    stats: ColumnStats
    means: Tensor  # (classes, d), standardised
    sizes: Tensor  # (classes,): distinct rows or groups

    def drifted(self, cells: np.ndarray, unlike: float) -> np.ndarray:
        """The places of the columns in which rows (n, d) have drifted, the furthest first.

        Other class shares are no drift, so the batch is compared with the blend of the classes that is most like it.
        """
        if len(cells) < LEAST_ROWS:
            return np.empty(0, int)
        mean, std, present = (tensor.cpu().numpy() for tensor in (self.stats.mean, self.stats.std, self.stats.present))
        units = np.ma.masked_invalid((cells - mean) / np.where(std > 0, std, 1e-6 + 1e-3 * abs(mean))).clip(-10, 10)
        counts, means, sizes = np.ma.count(units, 0), self.means.cpu().numpy(), self.sizes.cpu().numpy()
        centre, variance = units.mean(0).filled(0), np.maximum(units.var(0).filled(0), 1)
        shares = _nearest_blend(means, centre)
        shift = abs(centre - shares @ means) * (counts >= LEAST_ROWS)
        error = np.sqrt(variance * (1 / counts.clip(min=1) + (shares**2 / sizes).sum() / present.clip(min=0.01)))
        bar = -special.stdtrit(max(2, sizes.sum() - 1), FLUKE / len(mean))
        moved = (shift > bar * error) & (shift > LEAST_SHIFT * np.sqrt(variance))
        emptied = present - counts / len(cells) > 0.5
        if not (moved | emptied).any() and unlike >= MOSTLY_UNLIKE + 1 / np.sqrt(len(cells)):
            shift += np.sqrt(variance) - 1
            moved = shift >= shift.max() / 2
        order = np.argsort(-np.where(emptied, np.inf, shift), kind="stable")
        return order[(moved | emptied)[order]]


def checked_rows(width: int) -> int:
    """How large a sample stands for a batch."""
    return int(np.clip((1 << 22) // width, 100, 2000))


def _nearest_blend(means: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Shares (classes,) with about the least absolute error, so that one column's shift is not spread over the rest."""
    from scipy.optimize import nnls  # slow to load

    weights, whole = np.ones(len(centre)), 100 * np.sqrt(len(centre))
    for _ in range(8):
        system = np.vstack([means.T * weights[:, None], np.full(len(means), whole)])
        shares = nnls(system, np.append(centre * weights, whole), maxiter=100 * len(means))[0]
        weights = np.maximum(abs(centre - shares @ means), 0.05) ** -0.5
    return shares
