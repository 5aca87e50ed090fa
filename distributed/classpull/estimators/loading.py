"""From a model file back to a fitted estimator."""

import os
from typing import Any

import numpy as np

from classpull.data.layout import Layout
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.mahalanobis import MahalanobisAutoencoder
from classpull.io.location import Location
from classpull.io.model_file import read_model
from classpull.model import Model


def load(path: str | os.PathLike[str] | Location) -> Any:
    """Open a saved model, given its file or the folder that holds it. Loading runs no code from the file."""
    model, saved = read_model(Location.of(path))
    kinds = {kind.__name__: kind for kind in (CentroidTransformer, MahalanobisAutoencoder)}
    try:
        kind = kinds[saved["estimator"]]
        estimator = kind(**kind.settings_type.checked(saved["parameters"]).model_dump())
        estimator.model_, estimator.summary_ = model, saved["summary"]
        estimator.classes_ = np.array(saved["classes"], saved["classes_dtype"])
        if saved["format_version"] == 1:  # it has no checksum, so misshapen tensors show only in use
            model.apply(Model.transform, np.zeros((1, model.width)))
        estimator.n_features_in_, estimator.layout_ = saved["n_columns"], None
        if saved["columns"] is not None:
            estimator.feature_names_in_ = np.array([name.strip() for name in saved["columns"]], object)
            estimator.layout_ = Layout(**saved["table"] or {"numeric": estimator.feature_names_in_.tolist()})
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The model at {path} is damaged: {error!r}") from None
    return estimator
