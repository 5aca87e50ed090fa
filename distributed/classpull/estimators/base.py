"""What the two transformers share: fitting through the pipeline, judging rows, saving and loading."""

import os
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from classpull import pipeline
from classpull.config import Settings
from classpull.core.model import Model
from classpull.core.numerics import float32_default
from classpull.core.preparation import Rows
from classpull.engines import execute
from classpull.engines.checkpoints import FOLDER
from classpull.errors import InputError
from classpull.estimators.inputs import as_rows, dense
from classpull.io.location import Location
from classpull.io.model_file import read_model, write_model
from classpull.labels import Labels, encode_labels
from classpull.planning import Shape, make_plan
from classpull.progress import display
from classpull.rows import split_rows

ABOUT_THE_RUN = ("ray", "checkpoints", "device", "verbose")
"""Settings that say where a fit ran. A saved model leaves them behind."""
KEPT_SUMMARY = ("n_pairs", "layers", "scaling", "seed", "image_shape")
GPU_ROWS = 4096


class Transformer(TransformerMixin, BaseEstimator):
    settings_type: ClassVar[type[Settings]]
    __metadata_request__fit: ClassVar = {"X_unlabeled": True, "groups": True}

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Fit to rows X (n, d) with labels y (n,) of any type.

        A row whose label is None, NaN or "" is unlabelled, as are all of `X_unlabeled` (u, d).
        Validation inside the fit keeps the rows of each of `groups` (n,) on one side.
        """
        rows, labels = self.prepare(X, y, X_unlabeled, groups)
        self.fit_source(pipeline.Source(rows.labels, rows), labels.classes, len(rows.unlabelled))
        self.clear_checkpoints()
        return self

    def clear_checkpoints(self) -> None:
        if self.checkpoints:
            (Location.of(self.checkpoints) / FOLDER).remove_folder()

    def prepare(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> tuple[Rows, Labels]:
        """Check the settings and the data as `fit` does, and remember the columns."""
        settings = self.settings()
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None: no labels.")
        self.__dict__.pop("model_", None)  # a refit that fails must not leave the old model under new columns
        X = dense(as_rows(self, X, reset=True))
        if len(X) < 2:
            raise InputError("X has 1 sample, and a fit takes at least 2 rows.")
        labels = Labels.absent(len(X)) if y is None else encode_labels(y, settings.unlabeled_value)
        none = X_unlabeled is None or np.shape(X_unlabeled)[:1] == (0,)
        return split_rows(X, labels, None if none else dense(as_rows(self, X_unlabeled)), groups), labels

    def fit_source(self, source: pipeline.Source, classes: np.ndarray, n_unlabelled: int) -> Self:
        """Fit to rows that are already checked, and that a worker may still have to read."""
        settings = self.settings()
        plan = make_plan(settings, Shape(len(source.labels), n_unlabelled, self.n_features_in_, len(classes)))
        folder = settings.checkpoints and Location.of(settings.checkpoints)
        with display(settings.verbose) as progress, float32_default(), torch.inference_mode(False):
            model, summary = execute(lambda on: pipeline.fit(on, source, plan, folder), settings.ray, progress)
        counts = {"labelled_rows": len(source.labels), "unlabelled_rows": n_unlabelled}
        return self.adopt(model, classes, summary | counts)

    def adopt(self, model: Model, classes: np.ndarray, summary: dict[str, Any]) -> Self:
        self.model_, self.classes_, self.summary_ = model, classes, summary
        self.table_: dict[str, Any] | None = None
        return self

    def settings(self) -> Any:
        """The parameters, validated."""
        values = self.get_params(deep=False)
        if isinstance(values["random_state"], np.random.RandomState):
            values["random_state"] = check_random_state(values["random_state"]).randint(2**31)
        return self.settings_type.checked(values)

    def encode(self, X: Any) -> np.ndarray:
        """The rows' latents (n, latent_size), standardised on the training rows and not mapped."""
        return self._apply(Model.encode, X)

    def novelty(self, X: Any) -> np.ndarray:
        """One score a row. Rows like the training rows score about 1; higher is less like any known class."""
        return self._apply(Model.novelty, X)

    def class_probabilities(self, X: Any) -> np.ndarray:
        """Calibrated probabilities (n, classes), in the order of `classes_`."""
        probabilities = self._apply(Model.probabilities, X)
        if not len(self.classes_):
            raise InputError("This model was fitted without labels, so it knows no classes.")
        return probabilities

    def _apply(self, method: Any, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = as_rows(self, X)
        on_gpu = rows.shape[0] >= GPU_ROWS and self.device != "cpu" and torch.cuda.is_available()
        return method(self.model_.to(torch.device("cuda")) if on_gpu else self.model_, rows)

    def _latent_names(self) -> np.ndarray:
        return np.array([f"latent{i}" for i in range(self.model_.latent_size)], object)

    def save(self, path: str | os.PathLike[str] | Location) -> None:
        """Write the model to one safetensors file, at a path or a URI. The file appears whole or not at all."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        plain = self.classes_.dtype.kind in "biufU"
        description = {
            "estimator": type(self).__name__,
            "parameters": self.settings().model_dump(exclude=set(ABOUT_THE_RUN)),
            "n_columns": self.n_features_in_,
            "columns": None if names is None else names.tolist(),
            "classes": self.classes_.tolist() if plain else [_plain(name) for name in self.classes_],
            "classes_dtype": self.classes_.dtype.str,
            "summary": {key: self.summary_[key] for key in KEPT_SUMMARY if key in self.summary_},
            "table": self.table_,
        }
        write_model(Location.of(path), self.model_.weights, description)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _plain(label: Any) -> Any:
    """A label as JSON holds it."""
    if isinstance(label, np.number | np.bool_):
        return label.item()
    if isinstance(label, bytes):
        return label.decode()
    return label if isinstance(label, str | int | float) else str(label)


def load(path: str | os.PathLike[str] | Location) -> Any:
    """Open a saved model, given its file or the folder that holds it. Loading runs no code from the file."""
    from classpull.estimators.centroid import CentroidTransformer
    from classpull.estimators.mahalanobis import MahalanobisAutoencoder

    weights, saved = read_model(Location.of(path))
    kinds = {kind.__name__: kind for kind in (CentroidTransformer, MahalanobisAutoencoder)}
    try:
        kind = kinds[saved["estimator"]]
        estimator = kind(**kind.settings_type.checked(saved["parameters"]).model_dump())
        estimator.adopt(Model(weights), np.array(saved["classes"], saved["classes_dtype"]), saved["summary"])
        estimator.n_features_in_, estimator.table_ = saved["n_columns"], saved["table"]
        estimator.transform(np.zeros((1, len(weights["scaler.mean"]))))  # finds missing or misshapen tensors
        if saved["columns"] is not None:
            estimator.feature_names_in_ = np.array(saved["columns"], object)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The model at {path} is damaged: {error!r}") from None
    return estimator
