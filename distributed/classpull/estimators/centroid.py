"""The first paper's method as a scikit-learn transformer."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from classpull.config import CentroidSettings, RayConfig
from classpull.engines import is_dataset
from classpull.errors import InputError
from classpull.estimators.base import Transformer
from classpull.estimators.inputs import fitted_frame, is_shaped
from classpull.estimators.outputs import in_own_columns, named
from classpull.model import Model


class CentroidTransformer(Transformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Pulls each row toward the centre of its class, and returns it in the input's columns and units.

    A row is encoded, mapped by one small regressor a latent feature, and decoded. Settings left at "auto"
    take the preset's value, or adapt to the data. `docs/reference.md` lists those values.

    Parameters
    ----------
    hidden_sizes : tuple of int, default="auto"
        The encoder's hidden layers. The decoder mirrors them.
    latent_size : int, default="auto"
        The code's width, and so the number of regressors.
    image_shape : (height, width) or (height, width, channels), default=None
        Declares that rows are flattened images, which turns on edge filters and warps, or a backbone.
    backbone : str, path or None, default="auto"
        A pretrained vision model: its name on the Hugging Face hub, or a folder. "auto" is DINOv2-small for
        colour images of at least 32 pixels a side, and otherwise None: edge filters.
    signal_shape : (length,) or (length, channels), "auto" or None, default="auto"
        Declares that rows are spectra or series. "auto" tries signal features where neighbouring columns go
        together, and None never does. X may be flat, or have the shape of the signals or the images.
    preset : str, default=None
        "paper-mnist", "paper-fashion-mnist", "paper-usps", "paper-mstar" or "paper-wdbc": the paper's
        method with its Table 2, and none of our additions.
    autoencoder : "plain" or "mahalanobis", default="plain"
        Whether the autoencoder's loss has the second paper's terms.
    output : "input" or "latent", default="input"
        "latent" leaves out the decoder: the paper's Option 2.
    partners : int, default=None
        Pair each row with this many others of its class, not with all.
    pairing : "auto", "stream" or "closed", default="auto"
        Whether all pairs are streamed or replaced by their closed form. The result is the same.
    regressor_steps : int, default="auto"
        Training steps of each regressor.
    regressors_per_task : int, default="auto"
        How many regressors train as one batched network. They are independent whatever this is.
    epochs, batch_size, learning_rate, weight_decay : default="auto"
        The autoencoder's training. An epoch is as many examples as there are rows.
    noise : float, default="auto"
        The deviation of the noise on the encoder's input, where a scaled column's is about 1.
    label_weight : float, default="auto"
        How much the labels shape the encoder: 1 unless a preset is used, and 0 for not at all.
    scaling : str, default="auto"
        The features, by one of the names in `docs/methods.md`. "auto" validates each that suits the data.
    column_roles : dict, default=None
        For a frame's columns whose role would be guessed wrongly: "keep", "drop", "use" or "categorical".
    unlabeled_value : default="auto"
        A label that marks unlabelled rows, such as -1. None says that -1 is a class.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
    precision : "auto" or "float32", default="auto"
        "auto" trains with bfloat16 products where the hardware has them. Transforms are always float32.
    ray : None, "local", "auto", an address or RayConfig, default=None
        None fits in this process, "local" on a private Ray, and the others on a cluster.
    checkpoints : path or URI, default=None
        A folder for unfinished work, from which the same fit resumes.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_pairs_ : int
        The ordered same-class pairs that the fit stands for.
    summary_ : dict
        Seconds by stage, devices, loss curves, and the choices that the fit made.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.neighbors import NearestCentroid
    >>> X, y = load_digits(return_X_y=True)
    >>> t = CentroidTransformer().fit(X[::2], y[::2])
    >>> NearestCentroid().fit(X[::2], y[::2]).score(t.transform(X[1::2]), y[1::2]) > 0.95
    True
    """

    settings_type = CentroidSettings

    def __init__(
        self,
        hidden_sizes: tuple[int, ...] | str = "auto",
        latent_size: int | str = "auto",
        *,
        image_shape: tuple[int, ...] | None = None,
        backbone: Any = "auto",
        preset: str | None = None,
        autoencoder: str = "plain",
        output: str = "input",
        partners: int | None = None,
        pairing: str = "auto",
        regressor_steps: int | str = "auto",
        regressors_per_task: int | str = "auto",
        epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        noise: float | str = "auto",
        label_weight: float | str = "auto",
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
    def n_pairs_(self) -> int:
        return self.summary_["n_pairs"]

    def transform(self, X: Any, output: str | None = None) -> Any:
        """Map rows (n, d), each on its own. `output` overrides the parameter of that name.

        A frame with text or dates comes back as a frame, in which only the numeric features have changed.
        A Ray Dataset comes back as one, which is computed when it is read.
        """
        output = output or self.output
        if output not in ("input", "latent"):
            raise InputError(f"output={output!r} should be 'input' or 'latent'.")
        if is_dataset(X):
            return copy(self).set_params(output=output)._transformed_dataset(X)
        if output == "latent":
            return self._latents_out(self.mapped_latents(X), X)
        mapped, container = self._apply(Model.transform, X), self._container()
        if self.layout_ and (frame := fitted_frame(self, X)) is not None:
            return in_own_columns(mapped, frame, self.layout_, container)
        if container == "default":
            return mapped.reshape(np.shape(X)) if is_shaped(self, X) else mapped
        return named(
            mapped, self.layout_.features if self.layout_ else [f"x{i}" for i in range(mapped.shape[1])], X, container
        )

    def unmapped(self, X: Any) -> np.ndarray:
        """The rows as they are, in the space of `transform`'s output, and with missing cells filled."""
        return self._apply(Model.filled if self.output == "input" else Model.encode, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = names[~np.isin(names, self.layout_.dropped)] if self.layout_ and self.layout_.dropped else names
        return names if self.output == "input" else self._latent_names()
