"""What the two transformers share: fitting through the pipeline, judging rows, and saving."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from classpull.config import ABOUT_THE_RUN, RayConfig, Settings
from classpull.data.account import account
from classpull.data.frames import as_vector
from classpull.data.gathering import gather
from classpull.data.labels import Labels, checked_weights, encode_labels, number_labels
from classpull.data.rows import Rows
from classpull.data.survey import CATEGORICAL, DROP, KEEP, USE, Survey
from classpull.engines import execute, is_dataset
from classpull.engines.checkpoints import forget
from classpull.errors import InputError
from classpull.estimators.advice import Advising
from classpull.estimators.converter import transformed_dataset
from classpull.estimators.fitting import Found, Reader, fit_on, given_source
from classpull.estimators.inputs import flat, read, read_for_fit
from classpull.estimators.outputs import CONTAINERS, named
from classpull.estimators.streaming import read_source
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.model_file import write_model
from classpull.model import Model
from classpull.numerics.devices import pick_device, plain_torch
from classpull.planning import make_recipe, uses_backbone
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
    weights: np.ndarray | None = None

    def rows(self) -> Rows:
        with plain_torch():
            return gather(self.X, self.labels, self.unlabelled, self.groups, self.weights)


class Transformer(Advising, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """It builds its own output frames, since their columns depend on the call and need not all be numbers."""

    settings_type: ClassVar[type[Settings]]
    __metadata_request__fit: ClassVar = {"X_unlabeled": True, "groups": True}

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def fit(
        self, X: Any, y: Any = None, X_unlabeled: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit to rows X (n, d), an array or a frame, with labels y (n,) of any type.

        A row whose label is None, NaN or "" is unlabelled, as are all of `X_unlabeled` (u, d).
        Validation inside the fit keeps the rows of each of `groups` (n,) on one side.
        `sample_weight` (n,) says how much each labelled row counts. A row of weight 0 is left out altogether.
        X and `X_unlabeled` may be Ray Datasets of any size. If X is one, `y` and `groups` name its columns.
        """
        if is_dataset(X) or is_dataset(X_unlabeled):
            if sample_weight is not None:
                raise InputError("sample_weight does not go with a Ray Dataset. Give the rows as an array or a frame.")
            self.fit_streamed(*self._for_cluster(X, y, X_unlabeled, groups)).clear_checkpoints()
            return self
        self.fit_prepared(self.prepare(X, y, X_unlabeled, groups, sample_weight)).clear_checkpoints()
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

    def prepare(
        self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Prepared:
        """Check the settings and the data as `fit` does, and remember the columns."""
        settings = self.settings()
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None: no labels.")
        codes = None if y is None else number_labels(y, settings.unlabeled_value).codes
        from_files = isinstance(X, Survey)  # then the unlabelled rows are features already
        found, names = read_for_fit(flat(self, X), codes, settings.column_roles, grouped=groups is not None)
        self.remember_columns(found, names)
        weights = None if sample_weight is None else checked_weights(sample_weight, found.X.shape[0])
        if weights is not None and not weights.all():
            y, groups = (_weighty(values, name, weights) for name, values in (("y", y), ("groups", groups)))
            found, weights = replace(found, X=found.X[weights > 0]), weights[weights > 0]
        if (n_rows := found.X.shape[0]) < 2:
            raise InputError("X has 1 sample, and a fit takes at least 2 rows.")
        unlabelled, more = None, 0 if X_unlabeled is None else _count(X_unlabeled)
        labels = Labels.absent(n_rows) if y is None else encode_labels(y, settings.unlabeled_value, more)
        if len(labels.codes) != n_rows:
            raise InputError(f"y has {len(labels.codes)} labels, but X has {n_rows} rows.")
        if more:
            unlabelled = X_unlabeled if from_files else read(self, X_unlabeled)
        return Prepared(found.X, labels, unlabelled, groups, account(found, labels, more), weights)

    def _for_cluster(self, X: Any, y: Any, more: Any, groups: Any) -> tuple[Any, Any, Request, RayConfig]:
        settings = self.settings()
        ray = RayConfig(settings.ray) if isinstance(settings.ray, str) else settings.ray or RayConfig()
        if ray.address == "local":
            raise InputError("A Ray Dataset belongs to its own cluster, so ray='local' cannot read it. Use ray='auto'.")
        roles: Any = {role: [] for role in (KEEP, DROP, USE, CATEGORICAL)}
        for name, role in (settings.column_roles or {}).items():
            roles[role].append(name)
        request = Request("X", unlabeled_value=settings.unlabeled_value, **roles)
        if not is_dataset(X):
            prepared = self.prepare(X, y, None, groups)
            X = Dataset(prepared.X, None if y is None else as_vector(y), groups, layout=self.layout_)
        elif all(name is None or isinstance(name, str) for name in (y, groups)) and (more is None or is_dataset(more)):
            request = replace(request, label=y, group=groups)
        else:
            raise InputError("X is a Ray Dataset, so y and groups should name its columns, and X_unlabeled be one too.")
        return X, more, request, ray.model_copy(update={"address": ray.address or "auto"})

    def remember_columns(self, found: Survey, names: list[str] | None) -> None:
        for stale in ("model_", "feature_names_in_"):  # a refit that fails must not leave the old model under them
            self.__dict__.pop(stale, None)
        self.layout_, self.n_features_in_ = found.layout, found.n_features if names is None else len(names)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def fit_prepared(self, prepared: Prepared, rows: Rows | None = None) -> Self:
        """`rows` are the prepared ones, if the caller has them already."""
        given, found = rows or prepared.rows(), Found(prepared.labels.classes, prepared.account)
        make_recipe(self.settings(), found.shape)  # refuses bad settings before any Ray starts
        return self._fit(partial(given_source, given, found), self.settings().ray)

    def fit_streamed(self, data: Any, more: Any, request: Request, ray: Any) -> Self:
        """Fit to `data` and `more` unlabelled rows, of which one or both are for a cluster's workers to read."""
        if not isinstance(data, Dataset) and not request.label and self.__sklearn_tags__().target_tags.required:
            raise InputError("The data has no labels. Name their column with --label, or in Python with y.")
        return self._fit(partial(read_source, data, more, request, uses_backbone(self.settings())), ray)

    def _fit(self, read: Reader, ray: Any) -> Self:
        settings = self.settings()
        folder = Location.of(settings.checkpoints) if settings.checkpoints else None
        with display(settings.verbose) as progress, plain_torch():
            model, found, summary = execute(partial(fit_on, read, settings, folder), ray, progress)
        if found.survey:
            self.remember_columns(found.survey, found.survey.layout.used if found.survey.layout else None)
        self.model_, self.classes_, self.summary_ = model, found.classes, found.account | summary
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

    def _apply(self, method: Any, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = read(self, X)
        on_gpu = rows.shape[0] >= GPU_ROWS and torch.cuda.is_available()
        return (self.model_.to(pick_device(self.device)) if on_gpu else self.model_).apply(method, rows)

    def _transformed_dataset(self, X: Any) -> Any:
        check_is_fitted(self)
        return transformed_dataset(self, X)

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


def _weighty(values: Any, name: str, weights: np.ndarray) -> np.ndarray | None:
    """Those of the rows whose weight is not 0."""
    if values is not None and len(values := as_vector(values, name)) != len(weights):
        raise InputError(f"{name} has {len(values)} values, but X has {len(weights)} rows.")
    return None if values is None else values[weights > 0]


def _count(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def _plain(label: Any) -> Any:
    """A label as JSON holds it."""
    if isinstance(label, np.number | np.bool_):
        return label.item()
    if isinstance(label, bytes):
        return label.decode()
    return label if isinstance(label, str | int | float) else str(label)
