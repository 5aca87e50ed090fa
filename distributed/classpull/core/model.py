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
        return _by_chunk(rows, lambda part: view(part).where(~view(part).isnan(), self.scaler.mean.cpu()))

    def encode(self, rows: Any) -> np.ndarray:
        return _by_chunk(rows, self._encode)

    def mapped_latents(self, rows: Any) -> np.ndarray:
        return _by_chunk(rows, lambda part: self._map(self._encode(part)))

    def transform(self, rows: Any) -> np.ndarray:
        return _by_chunk(rows, lambda part: self._decode(self._map(self._encode(part)), part))

    def decode(self, latents: np.ndarray) -> np.ndarray:
        device = self.scaler.mean.device
        return _by_chunk(latents, lambda part: self._decode(torch.tensor(part, device=device).float(), part))

    def probabilities(self, rows: Any) -> np.ndarray:
        return _by_chunk(rows, lambda part: network.run(self.weights, "head", self._encode(part)).softmax(1))

    def novelty(self, rows: Any) -> np.ndarray:
        def score(part: np.ndarray) -> Tensor:
            return novelty.score(self.weights, self.scaler.features(self.scaler.units(part), clip=False))

        return _by_chunk(rows, score)

    def _encode(self, part: np.ndarray) -> Tensor:
        return network.encode(self.weights, self.scaler.features(self.scaler.units(part)))

    def _map(self, latents: Tensor) -> Tensor:
        mapped = regressors.predict(self.weights, latents)
        bounds = self.weights.get("regressors.bounds")
        return mapped if bounds is None else mapped.clamp_(bounds[0], bounds[1])

    def _decode(self, latents: Tensor, like: np.ndarray) -> Tensor:
        dtype = torch.float32 if like.dtype == np.float32 else torch.float64
        return self.scaler.restore(network.run(self.weights, "decoder", latents), dtype)


def _by_chunk(rows: Any, compute: Callable[[np.ndarray], Tensor]) -> np.ndarray:
    with float32_default():
        return by_chunk(rows, compute, rows.dtype)
