"""A fitted model: features, encoder, regressors, decoder. Each row is treated on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from classpull.advice.drift import Reference
from classpull.features.backbone import Embedder
from classpull.features.base import Features
from classpull.networks.autoencoder import Autoencoder
from classpull.networks.decoder import Columns
from classpull.networks.mapper import Mapper
from classpull.novelty import Novelty, UsualCells
from classpull.numerics.algebra import chunks, joined
from classpull.numerics.devices import on, plain_torch
from classpull.numerics.parts import Part
from classpull.teachers.calibration import Calibration

SHORT_NAMES = {"features.": "scaler.", "autoencoder.": "", "mapper.regressors.": "regressors."}
"""How a file shortens the start of a tensor's path."""


@dataclass(frozen=True, kw_only=True)
class Model(Part):
    """Its methods take a batch of rows (n, d) on its device. `apply` runs one over an array."""

    columns: Columns
    embedder: Embedder | None = None  # for photographs
    features: Features
    autoencoder: Autoencoder
    mapper: Mapper | None = None  # None: the code is the output, as in the m-AE
    novelty: Novelty
    usual_cells: UsualCells | None = None
    calibration: Calibration | None = None
    reference: Reference | None = None
    importances: Tensor | None = None  # (d,)

    @property
    def width(self) -> int:
        return len(self.columns.mean)

    def filled(self, rows: Tensor) -> Tensor:
        """The rows themselves, with the training mean in each missing cell."""
        return rows.where(~rows.isnan(), self.columns.mean.to(rows.dtype))

    def encode(self, rows: Tensor) -> Tensor:
        return self.autoencoder.encode(self.features(self._inputs(rows)))

    def mapped_latents(self, rows: Tensor) -> Tensor:
        latents = self.encode(rows)
        return self.mapper(latents, self.autoencoder) if self.mapper else latents

    def decode(self, latents: Tensor) -> Tensor:
        """Latents -> rows in the user's units, and in the latents' precision."""
        return self.columns.restored(self.autoencoder.decode(latents.to(self.features.gain.dtype)), latents.dtype)

    def transform(self, rows: Tensor) -> Tensor:
        return self.decode(self.mapped_latents(rows).to(rows.dtype))

    def probabilities(self, rows: Tensor) -> Tensor:
        logits = self.autoencoder.logits(self.encode(rows))
        if self.calibration and self.usual_cells:
            return self.calibration(logits, self.usual_cells.absent(rows))
        return logits.softmax(1)

    def absent(self, rows: Tensor) -> Tensor:
        assert self.usual_cells is not None
        return self.usual_cells.absent(rows)

    def novelty_of(self, rows: Tensor) -> Tensor:
        score = self.novelty(self.features(self._inputs(rows), clip=False))
        return score + self.usual_cells(rows) if self.usual_cells else score

    def apply(self, method: Callable[[Model, Tensor], Tensor], rows: Any) -> np.ndarray:
        """`method` of the rows of a float array or a sparse matrix, in their own precision.

        A few float64 rows cost no more in float64, and then a row alone equals the row in a batch closely.
        """
        few = rows.dtype == np.float64 and rows.shape[0] <= 64 and rows.shape[1] <= 1024
        with plain_torch():
            model, batches = self._in_float64 if few else self, (on(part, self.columns.mean) for part in chunks(rows))
            return joined((method(model, batch).to(batch.dtype).cpu() for batch in batches), rows.shape[0]).numpy()

    def _inputs(self, rows: Tensor) -> Tensor:
        return self.embedder(rows) if self.embedder else rows

    @cached_property
    def _in_float64(self) -> Model:
        return self.mapped(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)


def name_in_file(path: str) -> str:
    start = next((start for start in SHORT_NAMES if path.startswith(start)), None)
    return SHORT_NAMES[start] + path.removeprefix(start) if start else path
