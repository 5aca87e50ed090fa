"""What the two transformers share: fitting through the pipeline, judging rows, and saving."""

import os
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from classpull import pipeline
from classpull.config import ABOUT_THE_RUN, Settings
from classpull.data.account import account
from classpull.data.gathering import gather
from classpull.data.labels import Labels, encode_labels, number_labels
from classpull.data.rows import Rows
from classpull.data.survey import Survey
from classpull.engines import execute
from classpull.engines.checkpoints import forget
from classpull.errors import InputError
from classpull.estimators.inputs import flat, read, read_for_fit
from classpull.estimators.outputs import CONTAINERS, named
from classpull.io.location import Location
from classpull.io.model_file import write_model
from classpull.model import Model
from classpull.numerics.devices import pick_device, plain_torch
from classpull.planning import Shape, make_recipe
from classpull.progress import display

KEPT_SUMMARY = ("n_pairs", "layers", "scaling", "seed", "image_shape", "class_counts")
GPU_ROWS = 4096


@dataclass(frozen=True)
class Prepared:
    """A fit's arguments, checked and as arrays."""

    X: Any  # a float array or a CSR matrix
    labels: Labels
    unlabelled: Any
    groups: Any
    account: dict[str, Any]

    def rows(self) -> Rows:
        with plain_torch():
            return gather(self.X, self.labels, self.unlabelled, self.groups)


class Transformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """It builds its own output frames, since their columns depend on the call and need not all be numbers."""

    settings_type: ClassVar[type[Settings]]
    __metadata_request__fit: ClassVar = {"X_unlabeled": True, "groups": True}

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Fit to rows X (n, d), an array or a frame, with labels y (n,) of any type.

        A row whose label is None, NaN or "" is unlabelled, as are all of `X_unlabeled` (u, d).
        Validation inside the fit keeps the rows of each of `groups` (n,) on one side.
        """
        self.fit_prepared(self.prepare(X, y, X_unlabeled, groups)).clear_checkpoints()
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return self.fit(X, y, **fit_params).transform(X)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` return a "pandas" or "polars" frame, or its "default"."""
        if transform not in (None, *CONTAINERS):
            raise InputError(f"The output config must be in {list(CONTAINERS)}, got {transform!r}.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # the name that `clone` copies
        return self

    def _container(self) -> str:
        return getattr(self, "_sklearn_output_config", {}).get("transform") or get_config()["transform_output"]

    def clear_checkpoints(self) -> None:
        """Remove this fit's own unfinished work, once its model is safe."""
        if self.checkpoints and (name := self.summary_.get("checkpoint")):
            forget(Location.of(self.checkpoints), name)

    def prepare(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Prepared:
        """Check the settings and the data as `fit` does, and remember the columns."""
        settings = self.settings()
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None: no labels.")
        codes = None if y is None else number_labels(y, settings.unlabeled_value).codes
        from_files = isinstance(X, Survey)  # then the unlabelled rows are features already
        found, names = read_for_fit(flat(self, X), codes, settings.column_roles, grouped=groups is not None)
        self.remember_columns(found, names)
        if (n_rows := found.X.shape[0]) < 2:
            raise InputError("X has 1 sample, and a fit takes at least 2 rows.")
        unlabelled, more = None, 0 if X_unlabeled is None else _count(X_unlabeled)
        labels = Labels.absent(n_rows) if y is None else encode_labels(y, settings.unlabeled_value, more)
        if len(labels.codes) != n_rows:
            raise InputError(f"y has {len(labels.codes)} labels, but X has {n_rows} rows.")
        if more:
            unlabelled = X_unlabeled if from_files else read(self, X_unlabeled)
        return Prepared(found.X, labels, unlabelled, groups, account(found, labels, more))

    def remember_columns(self, found: Survey, names: list[str] | None) -> None:
        for stale in ("model_", "feature_names_in_"):  # a refit that fails must not leave the old model under them
            self.__dict__.pop(stale, None)
        self.layout_, self.n_features_in_ = found.layout, found.n_features if names is None else len(names)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def fit_prepared(self, prepared: Prepared) -> Self:
        return self.fit_source(pipeline.Source.of(prepared.rows()), prepared.labels.classes, prepared.account)

    def fit_source(self, source: pipeline.Source, classes: np.ndarray, read: dict[str, Any]) -> Self:
        """Fit to rows that are already checked, and that a worker may still have to read."""
        settings = self.settings()
        shape = Shape(len(source.labels), read["unlabelled_rows"], read["n_features"], len(classes))
        recipe, folder = make_recipe(settings, shape), settings.checkpoints and Location.of(settings.checkpoints)
        with display(settings.verbose) as progress, plain_torch():
            model, summary = execute(lambda on: pipeline.fit(on, source, recipe, folder), settings.ray, progress)
        self.model_, self.classes_, self.summary_ = model, classes, read | summary
        return self

    def settings(self) -> Any:
        """The parameters, validated."""
        values = self.get_params(deep=False)
        if isinstance(values["random_state"], np.random.RandomState):
            values["random_state"] = check_random_state(values["random_state"]).randint(2**31)
        return self.settings_type.checked(values)

    def mapped(self, X: Any) -> np.ndarray:
        """What `transform` gives, as numbers only: without carried columns, and with a column for each level."""
        return self._apply(Model.transform if getattr(self, "output", None) == "input" else Model.mapped_latents, X)

    def mapped_latents(self, X: Any) -> np.ndarray:
        """The rows' latents after the regressors, if the method has any, as an array."""
        return self._apply(Model.mapped_latents, X)

    def encode(self, X: Any) -> np.ndarray:
        """The rows' latents (n, latent_size), standardised on the training rows and not mapped."""
        return self._apply(Model.encode, X)

    def novelty(self, X: Any) -> np.ndarray:
        """One score a row. Rows like the training rows score about 1; higher is less like any known class."""
        return self._apply(Model.novelty_of, X)

    def class_probabilities(self, X: Any) -> np.ndarray:
        """Calibrated probabilities (n, classes), in the order of `classes_`."""
        probabilities = self._apply(Model.probabilities, X)
        if not len(self.classes_):
            raise InputError("This model was fitted without labels, so it knows no classes.")
        return probabilities

    def _apply(self, method: Any, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = read(self, X)
        on_gpu = rows.shape[0] >= GPU_ROWS and torch.cuda.is_available()
        return (self.model_.to(pick_device(self.device)) if on_gpu else self.model_).apply(method, rows)

    def _latents_out(self, latents: np.ndarray, X: Any) -> Any:
        return named(latents, self._latent_names(), X, self._container())

    def _latent_names(self) -> np.ndarray:
        return np.array([f"latent{i}" for i in range(self.model_.autoencoder.latent_size)], object)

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
            "table": self.layout_ and asdict(self.layout_),
        }
        write_model(Location.of(path), self.model_, description)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _count(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def _plain(label: Any) -> Any:
    """A label as JSON holds it."""
    if isinstance(label, np.number | np.bool_):
        return label.item()
    if isinstance(label, bytes):
        return label.decode()
    return label if isinstance(label, str | int | float) else str(label)
