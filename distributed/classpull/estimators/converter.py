"""What a model makes of a batch of a table: the output's columns, in their order."""

import math
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.advice.trust import conformal_sets
from classpull.data.layout import Layout
from classpull.data.numbers import Notation
from classpull.estimators.advice import calibration_scores, trust_of
from classpull.io.dataset import Request
from classpull.io.reading import in_memory, layout_for
from classpull.numerics.sampling import sample


@dataclass(frozen=True)
class Wanted:
    """What the output holds. Without a `prediction`, that is the transformed rows."""

    prediction: bool = False
    novelty: bool = False
    coverage: float | None = None
    """Of the sets of classes, which come with the column of trust."""
    probabilities: bool = False


@dataclass(frozen=True)
class Converter:
    """Turns a batch of the input into a batch of the output, row for row."""

    estimator: Any
    wanted: Wanted
    layout: Layout
    notation: Notation = field(default_factory=Notation)

    @property
    def same_columns(self) -> bool:
        return not self.wanted.prediction and getattr(self.estimator, "output", None) == "input"

    def answers(self, X: np.ndarray) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
        """The transformed rows, unless predicting, and the columns to add."""
        estimator, wanted, classes = self.estimator, self.wanted, self.estimator.classes_
        added = {"novelty": estimator.novelty(X)} if wanted.novelty else {}
        if not wanted.prediction:
            return estimator.mapped(X), added
        found = estimator.class_probabilities(X)
        added = {"prediction": classes[found.argmax(1)], "probability": found.max(1)} | added
        if wanted.coverage is not None:
            sets = conformal_sets(found, calibration_scores(estimator, wanted.coverage), wanted.coverage)
            added |= {"set": _in_words(sets, classes), "trust": trust_of(estimator, X, sets, added["novelty"])}
        if wanted.probabilities:
            added |= {f"probability_{name}": column for name, column in zip(classes, found.T.copy(), strict=True)}
        return None, added

    def sample(self, batch: pa.Table, share: float) -> np.ndarray:
        """The features of about this share of a batch's rows."""
        some = batch.take(sample(len(batch), math.ceil(share * len(batch)), 0))
        return self.features(dict(zip(some.column_names, some.columns, strict=True)), None)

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


def _in_words(sets: np.ndarray, classes: np.ndarray) -> np.ndarray:
    keys = np.packbits(sets, 1)
    _, first, places = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return np.array([" | ".join(map(str, classes[sets[row]])) for row in first], object)[places]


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
        return Converter(bare, Wanted(), layout_for(in_memory([batch], request), fitted, bare.model_.width, request))(
            batch
        )

    return transformed(dataset, convert)
