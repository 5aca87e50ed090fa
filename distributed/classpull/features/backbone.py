"""Photographs, seen through a pretrained network. The rest of a fit treats its embeddings as a table."""

import hashlib
import json
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.errors import InputError, needs_extra
from classpull.features.image import as_images
from classpull.numerics.devices import on
from classpull.numerics.parts import Part, Tensors

SIDE = 224
BATCH_IMAGES = 16
PATCH_WEIGHT = 0.7
REMEMBERED = 50_000
"""Embeddings, of about 3 kB each. No fit has as many photographs, so within a job none is embedded twice."""

_embeddings: dict[bytes, np.ndarray] = {}
_networks: dict[tuple[str, torch.device], Any] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Backbone(Part):
    """A vision model of the `transformers` library, whole, so that a saved model needs no download."""

    digest: str
    config: str  # JSON
    names: tuple[str, ...]
    weights: tuple[Tensor, ...]  # in half precision
    mean: tuple[float, ...]  # of each colour, as the model was trained
    std: tuple[float, ...]

    def __call__(self, images: Tensor) -> Tensor:
        """Images (n, 1 to 4, h, w) in [0, 1] -> (n, width): the class token and the mean patch, at unit length."""
        colours = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
        sized = F.interpolate(colours.float(), (SIDE, SIDE), mode="bicubic", antialias=True).clamp_(0, 1)
        mean, std = (on(np.array(values, np.float32), sized)[:, None, None] for values in (self.mean, self.std))
        with torch.no_grad():
            found = self._network(images.device)(pixel_values=(sized - mean) / std).last_hidden_state
        if found.ndim == 4:  # a convolutional network's maps
            return F.normalize(found.mean((2, 3)))
        return torch.cat([F.normalize(found[:, 0]), PATCH_WEIGHT * F.normalize(found[:, 1:].mean(1))], 1)

    def _network(self, device: torch.device) -> Any:
        with _lock:
            if (self.digest, device) not in _networks:
                _networks.clear()
                weights = dict(zip(self.names, self.weights, strict=True))
                _networks[self.digest, device] = _built(json.loads(self.config), weights).to(device)
            return _networks[self.digest, device]


def _built(config: dict[str, Any], weights: Tensors) -> Any:
    """One of the library's own architectures. No setting may name code to fetch.

    The weights keep the names that they were published under, which each version of the library knows how to read.
    """
    with needs_extra("photos"):
        import transformers

    plain = {
        key: value
        for key, value in config.items()
        if "implementation" not in key and not key.startswith(("_", "auto_"))
    }
    if (kind := plain.get("model_type", "")) not in transformers.CONFIG_MAPPING or kind.startswith("timm"):
        raise InputError(f"The backbone is of type {kind!r}, which is not built into the transformers library.")
    settings = transformers.AutoConfig.for_model(**plain)
    architecture: Any = transformers.MODEL_MAPPING[type(settings)]
    if architecture.main_input_name != "pixel_values":
        raise InputError(f"The backbone is of type {kind!r}, which does not take images alone.")
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        return architecture.from_pretrained(None, config=settings, state_dict=weights, dtype=torch.float32).eval()
    finally:
        if bars:
            transformers.logging.enable_progress_bar()


@dataclass(frozen=True)
class Embedder(Part):
    """Rows of pixels -> their embeddings. It remembers them by their pixels, so each passes the backbone once."""

    backbone: Backbone
    shape: tuple[int, ...]  # height, width, channels
    black: float
    white: float

    def keys(self, rows: Tensor) -> list[bytes]:
        own = repr((self.backbone.digest, self.shape, self.black, self.white)).encode()
        return [hashlib.sha256(own + row.tobytes()).digest() for row in rows.float().cpu().numpy()]

    def __call__(self, rows: Tensor) -> Tensor:
        keys = self.keys(rows)
        found = {key: _embeddings.get(key) for key in keys}
        new = list({key: place for place, key in enumerate(keys) if found[key] is None}.values())
        for start in range(0, len(new), BATCH_IMAGES):
            places = new[start : start + BATCH_IMAGES]
            pixels = (rows[on(np.array(places), rows)] - self.black) / (self.white - self.black)
            vectors = self.backbone(as_images(pixels.nan_to_num(0.5), self.shape)).cpu().numpy()
            found |= remember([keys[place] for place in places], vectors)
        return on(np.array([found[key] for key in keys]), rows).to(rows.dtype)


def remember(keys: list[bytes], vectors: np.ndarray) -> dict[bytes, np.ndarray]:
    given = dict(zip(keys, vectors, strict=True))
    with _lock:
        _embeddings.update(given)
        for oldest in list(_embeddings)[: max(0, len(_embeddings) - REMEMBERED)]:
            del _embeddings[oldest]
    return given


def pixel_range(low: float, high: float) -> tuple[float, float]:
    """Black and white, given the darkest and the brightest value."""
    return next(((b, w) for b, w in [(0, 1), (-1, 1), (0, 255), (0, 65535)] if b <= low and high <= w), (low, high))
