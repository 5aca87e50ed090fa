"""A fitted model: scale, encode, map by the regressors, decode. Each row is treated on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from classpull.core import network, novelty, regressors
from classpull.core.numerics import Weights, by_chunk, float32_default, moved, view
from classpull.core.scaling import Scaler


@dataclass(frozen=True)
class Model:
    """Methods take rows (n, d) as a float array or a sparse matrix, and answer in the same precision."""

    weights: Weights

    @cached_property
    def scaler(self) -> Scaler:
        prefix = "scaler."
        return Scaler(**{k.removeprefix(prefix): v for k, v in self.weights.items() if k.startswith(prefix)})

    @property
    def latent_size(self) -> int:
        return self.weights["decoder.0.weight"].shape[1]

    def to(self, device: torch.device) -> "Model":
        return Model(moved(self.weights, device))

    def filled(self, rows: Any) -> np.ndarray:
        """The rows themselves, dense, with the training mean in each missing cell."""
        return self._apply(rows, lambda _, part: view(part).where(~view(part).isnan(), self.scaler.mean.cpu()))

    def encode(self, rows: Any) -> np.ndarray:
        return self._apply(rows, Model._encode)

    def mapped_latents(self, rows: Any) -> np.ndarray:
        return self._apply(rows, Model._map)

    def transform(self, rows: Any) -> np.ndarray:
        return self._apply(rows, lambda model, part: model._decode(model._map(part), part))

    def decode(self, latents: np.ndarray) -> np.ndarray:
        return self._apply(latents, lambda model, part: model._decode(view(part).to(model.scaler.gain), part))

    def probabilities(self, rows: Any) -> np.ndarray:
        return self._apply(rows, lambda model, part: network.run(model.weights, "head", model._encode(part)).softmax(1))

    def novelty(self, rows: Any) -> np.ndarray:
        return self._apply(rows, Model._novelty)

    def _apply(self, rows: Any, compute: Callable[["Model", np.ndarray], Tensor]) -> np.ndarray:
        """A few float64 rows cost no more in float64, and then a row alone equals the row in a batch closely."""
        few = rows.dtype == np.float64 and rows.shape[0] <= 64 and rows.shape[1] <= 1024
        model = self._in_float64 if few else self
        with float32_default():
            return by_chunk(rows, lambda part: compute(model, part), rows.dtype)

    @cached_property
    def _in_float64(self) -> "Model":
        return Model({k: v.double() if v.is_floating_point() else v for k, v in self.weights.items()})

    def _encode(self, part: np.ndarray) -> Tensor:
        return network.encode(self.weights, self.scaler.features(self.scaler.units(part)))

    def _map(self, part: np.ndarray) -> Tensor:
        mapped = regressors.predict(self.weights, network.regressor_inputs(self.weights, self._encode(part)))
        bounds = self.weights.get("regressors.bounds")
        return mapped if bounds is None else mapped.clamp_(bounds[0], bounds[1])

    def _decode(self, latents: Tensor, like: np.ndarray) -> Tensor:
        dtype = torch.float32 if like.dtype == np.float32 else torch.float64
        return self.scaler.restore(network.run(self.weights, "decoder", latents), dtype)

    def _novelty(self, part: np.ndarray) -> Tensor:
        return novelty.score(self.weights, self.scaler.features(self.scaler.units(part), clip=False))

    def __getstate__(self) -> dict[str, Any]:
        return {"weights": self.weights}
