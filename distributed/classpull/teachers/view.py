"""How the training set sees rows: their features, or the coordinates of those."""

from dataclasses import dataclass

import torch
from torch import Tensor

from classpull.data.rows import Rows
from classpull.features.base import Features
from classpull.features.choice import Choice
from classpull.features.span import unit_scaled
from classpull.numerics.algebra import linear, principal_axes
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random

SAMPLED_ROWS = 1500


@dataclass(frozen=True)
class View(Part):
    features: Features
    axes: Tensor | None = None  # (width, features)

    @classmethod
    def of(cls, rows: Rows, choice: Choice, most_axes: int | None, many: int, seed: int) -> View:
        """With `many` unlabelled rows, a sample shows the leading axes well, and the rest would only cost time.

        Features that the labels have weighed are kept whole, because their validation has to weigh them again.
        """
        whole = cls(choice.features)
        if (
            not most_axes
            or len(rows.unlabelled) <= many
            or choice.relevance
            or whole(rows[:1]).shape[1] <= 2 * most_axes
        ):
            return whole
        some = torch.cat([whole(part.sample(SAMPLED_ROWS, seed)) for part in (rows.labelled, rows.unlabelled)])
        return cls(choice.features, unit_scaled(principal_axes(some, most_axes), some))

    def __call__(self, rows: Rows, distorted: Random | None = None) -> Tensor:
        """(n, width), on the device of the features. With random numbers, of distorted copies of the rows."""
        return rows.map(lambda cells: self.of_cells(cells, distorted), self.features.mean.device)

    def of_cells(self, cells: Tensor, distorted: Random | None = None) -> Tensor:
        features = self.features(cells) if distorted is None else self.features.augment(cells, distorted)
        return features if self.axes is None else linear(features, self.axes)
