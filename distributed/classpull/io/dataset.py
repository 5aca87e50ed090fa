"""DATA in memory, whatever format it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from classpull.data.layout import Layout


@dataclass(frozen=True)
class Request:
    """What the command line says about DATA."""

    data: str
    label: str | None = None
    group: str | None = None
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    use: Sequence[str] = ()
    categorical: Sequence[str] = ()
    transpose: bool | None = False
    """None: as in the model's fit."""
    decimal: str | None = None
    values: Mapping[str, float | None] = field(default_factory=dict)
    labels: str | None = None
    unlabeled: str | None = None
    unlabeled_value: Any = "auto"


@dataclass
class Dataset:
    X: np.ndarray  # (n, d). A table that a worker is to read has (n, 0).
    y: np.ndarray | None
    groups: np.ndarray | None = None
    test: np.ndarray | None = None  # (n,) bool, if the data has its own test split
    image_shape: tuple[int, ...] | None = None
    layout: Layout | None = None  # if the columns have names
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # such as an image's file
    notes: list[str] = field(default_factory=list)

    def training_part(self) -> "Dataset":
        if self.test is None or self.test.all():
            return self
        count = int((~self.test).sum())
        rows = ~self.test if self.test[:count].any() else slice(count)
        notes = [*self.notes, f"The {self.test.sum():,} rows of the data's own test split were left out."]
        return replace(self, X=self.X[rows], y=None if self.y is None else self.y[rows], test=None, ids={}, notes=notes)
