"""What a model makes of a batch of a table: the output's columns, in their order."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.data.layout import Layout
from classpull.data.numbers import Notation
from classpull.io.dataset import Request
from classpull.io.reading import in_memory, layout_for


@dataclass(frozen=True)
class Converter:
    """Turns a batch of the input into a batch of the output, row for row."""

    estimator: Any
    predict: bool
    novelty: bool
    layout: Layout
    notation: Notation = field(default_factory=Notation)

    @property
    def same_columns(self) -> bool:
        return not self.predict and getattr(self.estimator, "output", None) == "input"

    def answers(self, X: np.ndarray) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
        """The transformed rows, unless predicting, and the columns to add."""
        added = {}
        if self.predict:
            probabilities = self.estimator.class_probabilities(X)
            added = {
                "prediction": self.estimator.classes_[probabilities.argmax(1)],
                "probability": probabilities.max(1),
            }
        if self.predict or self.novelty:
            added["novelty"] = self.estimator.novelty(X)
        return None if self.predict else self.estimator.mapped(X), added

    def __call__(self, batch: pa.Table, first_row: int | None = None) -> pa.Table:
        columns = dict(zip(batch.column_names, batch.itercolumns(), strict=True))
        return self.table(columns, self.features(columns, first_row))

    def features(self, columns: dict[str, Any], first_row: int | None = 0) -> np.ndarray:
        return self.layout.matrix(columns, self.notation, first_row, self.estimator.model_.columns.mean)

    def table(self, columns: dict[str, Any], X: np.ndarray) -> pa.Table:
        """`columns` are the input's, in order. Those that are not numeric features come out unchanged."""
        mapped, added = self.answers(X)
        if self.same_columns and mapped is not None:
            columns |= zip(self.layout.numeric, np.ascontiguousarray(mapped.T), strict=False)
        else:
            latents = {} if mapped is None else dict(zip(self.estimator.get_feature_names_out(), mapped.T, strict=True))
            added = latents | added
        for name in self.layout.dropped + ([] if self.same_columns else self.layout.numeric):
            columns.pop(name, None)
        for name, values in added.items():
            while name in columns:
                name += "_"
            columns[name] = values
        return pa.table(columns)


def for_arrays(estimator: Any) -> Any:
    """A copy that takes the bare features, for a caller that matches the columns itself."""
    bare = copy(estimator)
    vars(bare).pop("feature_names_in_", None)
    bare.layout_, bare.n_features_in_ = None, estimator.model_.width
    return bare


def transformed_dataset(estimator: Any, dataset: Any) -> Any:
    """A lazy Ray Dataset of the mapped rows. Columns that are not numeric features come out unchanged."""
    from classpull.engines.ray.tables import transformed

    fitted, bare, request = estimator.layout_, for_arrays(estimator).set_params(device="cpu"), Request("X")

    def convert(batch: pa.Table) -> pa.Table:
        return Converter(
            bare, False, False, layout_for(in_memory([batch], request), fitted, bare.model_.width, request)
        )(batch)

    return transformed(dataset, convert)
