"""The second paper's m-AE as a scikit-learn transformer."""

from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from classpull.config import MahalanobisSettings, RayConfig
from classpull.engines import is_dataset
from classpull.errors import InputError
from classpull.estimators.base import Transformer
from classpull.model import Model


class MahalanobisAutoencoder(Transformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An autoencoder whose loss adds a K-L divergence and a distance under a learned metric A = M M^T.

    Its output is the code. By default the labels shape it too, so that classes are linearly separable.

    Parameters
    ----------
    depth : int or "auto", default=None
        Hidden layers in all, the code among them. "auto" picks from 1, 2, 3, 4, 5, 7, 10, 15 and 20 on a
        validation split, then fits on all rows. None means 4, or "auto" under the preset.
    hidden_size : int, default="auto"
        The width of every hidden layer but the code.
    n_components : int, default="auto"
        The code's width.
    metric_rank : int, default="auto"
        M's columns, the paper's d0.
    metric_weight : float, default=1.0
        The weight of the paper's Equation 3.
    label_weight : float, default="auto"
        1 unless the preset is used. 0 is the paper's m-AE, which needs no labels. With both weights 0 it
        is the paper's AE-BK.
    preset : "paper", default=None
        The paper's Algorithm 1: plain Adam, no labels in the loss, and the most accurate epoch kept.

    The other parameters are those of `CentroidTransformer`.

    Attributes
    ----------
    metric_factor_ : ndarray of shape (n_features, rank)
        M, with det(M^T M) = 1. It applies to the columns as scaled by `summary_["scaling"]`.
    depth_ : int
    classes_, summary_ :
        As in `CentroidTransformer`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_wine(return_X_y=True)
    >>> code = MahalanobisAutoencoder(n_components=2).fit(X[::2], y[::2]).transform(X)
    >>> LogisticRegression().fit(code[::2], y[::2]).score(code[1::2], y[1::2]) > 0.9
    True
    """

    settings_type = MahalanobisSettings

    def __init__(
        self,
        depth: int | str | None = None,
        hidden_size: int | str = "auto",
        *,
        n_components: int | str = "auto",
        metric_rank: int | str = "auto",
        metric_weight: float = 1.0,
        label_weight: float | str = "auto",
        preset: str | None = None,
        epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        noise: float | str = "auto",
        scaling: str = "auto",
        signal_shape: tuple[int, ...] | str | None = "auto",
        column_roles: dict[Any, str] | None = None,
        unlabeled_value: Any = "auto",
        device: str = "auto",
        precision: str = "auto",
        ray: RayConfig | str | None = None,
        checkpoints: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def depth_(self) -> int:
        return len(self.summary_["layers"])

    @property
    def metric_factor_(self) -> np.ndarray:
        if (factor := self.model_.autoencoder.metric) is None:
            raise AttributeError("There is no metric_factor_, because the model was fitted with metric_weight=0.")
        return factor.numpy().copy()

    def transform(self, X: Any) -> Any:
        """Rows (n, d) -> their codes (n, n_components), standardised on the training rows."""
        return self._transformed_dataset(X) if is_dataset(X) else self._latents_out(self.encode(X), X)

    def unmapped(self, X: Any) -> np.ndarray:
        """The code again: this method has no mapping step."""
        return self.encode(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Codes (n, n_components) -> rows (n, d) in the input's units."""
        check_is_fitted(self)
        codes = check_array(X, dtype=[np.float64, np.float32])
        if codes.shape[1] != self.model_.autoencoder.latent_size:
            raise InputError(f"X has {codes.shape[1]} columns, but the code has {self.model_.autoencoder.latent_size}.")
        return self.model_.apply(Model.decode, codes)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        return self._latent_names()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        unsupervised = self.label_weight == 0 or (self.preset is not None and self.label_weight == "auto")
        tags.target_tags.required = not unsupervised
        return tags
