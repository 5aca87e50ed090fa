"""DATA in memory, whatever format it came in."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from classpull.io.columns import Layout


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
    transpose: bool = False
    labels: str | None = None
    unlabeled: str | None = None


@dataclass
class Dataset:
    X: np.ndarray  # (n, d). A table that a worker is to read has (n, 0).
    y: np.ndarray | None
    groups: np.ndarray | None = None
    test: np.ndarray | None = None  # (n,) bool, if the data has its own test split
    image_shape: tuple[int, ...] | None = None
    layout: Layout | None = None  # if the columns have names
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # such as an image's file
    carried: dict[str, str] = field(default_factory=dict)  # a table's other columns, and why
    notes: list[str] = field(default_factory=list)

    def training_part(self) -> "Dataset":
        if self.test is None or self.test.all():
            return self
        count = int((~self.test).sum())
        rows = ~self.test if self.test[:count].any() else slice(count)
        y = None if self.y is None else self.y[rows]
        notes = [*self.notes, f"The {self.test.sum():,} rows of the data's own test split were left out."]
        return Dataset(self.X[rows], y, image_shape=self.image_shape, layout=self.layout, notes=notes)
