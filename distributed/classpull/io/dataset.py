"""DATA in memory, whatever format it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from classpull.data.layout import Layout
from classpull.data.names import Finder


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
    labels: Sequence[str] = ()
    unlabeled: str | None = None
    unlabeled_value: Any = "auto"
    label_may_be_new: bool = False
    """Whether DATA may lack the column that `label` names."""


@dataclass
class Dataset:
    X: Any  # (n, d), dense or CSR
    y: np.ndarray | None
    groups: np.ndarray | None = None
    test: np.ndarray | None = None  # (n,) bool, if the data has its own test split
    image_shape: tuple[int, ...] | None = None
    layout: Layout | None = None  # if the columns have names
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # such as an image's file
    notes: list[str] = field(default_factory=list)
    annotated: Any = None  # the AnnData that it came from

    def training_places(self) -> np.ndarray:
        return np.arange(self.X.shape[0]) if self.test is None or self.test.all() else np.flatnonzero(~self.test)

    def matched(self, layout: Layout | None, where: object) -> Dataset:
        """With the genes of a model's layout, in its order."""
        if self.annotated is None or layout is None or self.layout is None or self.layout.numeric == layout.features:
            return self
        find, places = Finder(self.layout.numeric, where), {name: i for i, name in enumerate(self.layout.numeric)}
        wanted = [places[find(name, "that the model was fitted on")] for name in layout.features]
        notes = [f"{len(places) - len(wanted):,} genes are not in the model, and were left out."] * (
            len(places) > len(wanted)
        )
        return replace(self, X=self.X[:, wanted], annotated=self.annotated[:, wanted], notes=[*self.notes, *notes])

    def training_part(self) -> Dataset:
        if self.test is None or self.test.all():
            return self
        count = int((~self.test).sum())
        rows = ~self.test if self.test[:count].any() else slice(count)
        notes = [*self.notes, f"The {self.test.sum():,} rows of the data's own test split were left out."]
        return replace(self, X=self.X[rows], y=None if self.y is None else self.y[rows], test=None, ids={}, notes=notes)
